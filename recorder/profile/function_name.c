#include "recorder/profile/function_name.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "recorder/profile/labels.h"

#define HASH_DIGITS 16

/* In these, # stands for a number and % for a hash. Not among them are the suffixes of code that is
 * apart in the source too: ._omp_fn.N, Go's .funcN, and the .avx2 of a target clone. */
static const char *const suffixes[] = {
	/* GCC and LLVM */
	".constprop.#", ".isra.#", ".part.#", ".cold", ".cold.#", ".clone.#", ".lto_priv.#",
	".localalias", ".localalias.#", ".llvm.#", ".__uniq.#", ".specialized.#", ".argprom",
	".argelim",
	/* lrec's own */
	INLINED_MARK,
	/* Rust, demangled by another tool or not at all */
	"::h%", "17h%E",
	/* WebAssembly in V8 */
	"-#-liftoff", "-#-turbofan",
	/* .NET */
	"[QuickJitted]", "[MinOptJitted]", "[Optimized]", "[OptimizedTier1]", "[OptimizedTier1OSR]",
	"[InstrumentedTier]", "[InstrumentedTierOptimized]", "[PreJIT]"
};

static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Moves `*end` back over a pattern, if the text ends with it. */
static bool cut(const char *start, const char **end, const char *pattern)
{
	const char *at = *end;

	for (size_t i = strlen(pattern); i--;) {
		const char *from = at;

		if (pattern[i] == '#')
			while (at > start && isdigit((unsigned char)at[-1]))
				at--;
		else if (pattern[i] == '%')
			while (at > start && isxdigit((unsigned char)at[-1]))
				at--;
		else if (at > start && at[-1] == pattern[i])
			at--;
		if (at == from || (pattern[i] == '%' && from - at != HASH_DIGITS))
			return false;
	}
	*end = at;
	return true;
}

static bool cut_suffix(const char *start, const char **end)
{
	const char *at = *end;

	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++)
		if (cut(start, end, suffixes[i]))
			return true;
	/* A number that keeps local symbols apart. In Go's pkg.init.0 it is part of the name. */
	if (!cut(start, &at, ".#") || memchr(start, '.', (size_t)(at - start)))
		return false;
	*end = at;
	return true;
}

/* A demangler writes a suffix as " [clone .cold]". */
static bool cut_clone(const char *start, const char **end)
{
	const char *open = memrchr(start, '[', (size_t)(*end - start)), *at = *end;
	const char *inside = open ? after(open, "[clone ") : NULL;

	if (!inside || !cut(inside, &at, "]") || !cut_suffix(inside, &at) || at != inside ||
	    !cut(start, &open, " "))
		return false;
	*end = open;
	return true;
}

static void split_symbol(struct function_name *parts, const char *name)
{
	const char *version = strchr(name, '@'), *tag = after(name, "bpf_prog_");
	const char *end = name + strlen(name);

	/* A symbol's version shows only where there are debug symbols. @plt stays. */
	if (version && isupper((unsigned char)version[strspn(version, "@")]) &&
	    !strpbrk(version, " :/"))
		end = version;
	for (const char *at = end; (cut_clone(name, &at) || cut_suffix(name, &at)) && at > name;)
		end = at;
	if (tag && strspn(tag, "0123456789abcdef") == HASH_DIGITS && end > tag + HASH_DIGITS) {
		buf_printf(&parts->stem, "bpf_prog");
		name = tag + HASH_DIGITS;
	}
	buf_printf(&parts->stem, "%.*s", (int)(end - name), name);
	buf_printf(&parts->plain, "%s", buf_text(&parts->stem));
}

/* A number that is too long is no position, and counts as 0. */
static int64_t number_at(const char *digits)
{
	return strspn(digits, "0123456789") < 10 ? strtol(digits, NULL, 10) : 0;
}

/* FILE, FILE:LINE or FILE:LINE:COLUMN. */
static void split_place(struct function_name *parts, const char *place)
{
	const char *end = place + strlen(place);

	if (cut(place, &end, ":#:#"))
		parts->column = number_at(strchr(end + 1, ':') + 1);
	else
		cut(place, &end, ":#");
	parts->line = *end ? number_at(end + 1) : 0;
	buf_printf(&parts->file, "%.*s", (int)(end - place), place);
}

static const char *after_v8_function(const char *name)
{
	return after(name, "JS:")                  ?:
	       after(name, "LazyCompile:")         ?:
	       after(name, "InterpretedFunction:") ?:
						     after(name, "Function:");
}

static const char *after_v8_kind(const char *name)
{
	const char *rest = after_v8_function(name) ?: after(name, "Eval:") ?: after(name, "Script:");

	return rest && *rest != ':' ? rest : NULL; /* which would be C++ */
}

bool function_is_of_script(const char *name)
{
	const char *python = after(name, "py::"), *colon = python ? strchr(python, ':') : NULL;

	return after_v8_kind(name) || (colon && colon[1] != ':');
}

/* KIND:TIERname FILE:LINE:COLUMN, where both the name and the file may have spaces. */
static bool split_v8(struct function_name *parts, const char *name)
{
	const char *function = after_v8_function(name), *rest = after_v8_kind(name);
	const char *end = name + strlen(name);

	if (!rest || !strchr(rest, ' ') || !cut(rest, &end, ":#"))
		return false;

	const char *space = strstr(rest, " /") ?: strrchr(rest, ' ');
	size_t replaced = *rest == 'o'; /* on the stack */
	size_t tier = strspn(rest + replaced, "~^+*'");

	buf_printf(&parts->stem, "%.*s", function ? 3 : (int)(rest - name),
		   function ? "JS:" : name);
	rest += tier ? replaced + tier : 0;
	parts->anonymous = rest == space;
	buf_printf(&parts->stem, "%.*s", (int)(space - rest), rest);
	buf_printf(&parts->plain, "%s%s", buf_text(&parts->stem), space);
	split_place(parts, space + 1);
	return true;
}

/* py::NAME:FILE */
static bool split_python(struct function_name *parts, const char *name)
{
	const char *colon = strchr(after(name, "py::") ?: "", ':');

	if (!colon)
		return false;
	buf_printf(&parts->stem, "%.*s", (int)(colon - name), name);
	buf_printf(&parts->plain, "%s", name);
	split_place(parts, colon + 1);
	return true;
}

/* The JVM names a class that it makes by its address: App$$Lambda$7/0x00007f8318000a08.run(). The
 * class serves as a file, and a lambda's number as its line. JDK 21 dropped that, so there the
 * address, less its random part, serves as a column. */
static bool split_hidden_class(struct function_name *parts, const char *name)
{
	const char *address = strstr(name, "/0x") ?: strstr(name, ".0x"), *end = address;
	char *method;

	if (!address || !strchr(address, '('))
		return false;

	int64_t offset = (int64_t)(strtoull(address + 1, &method, 16) & 0xffffff);

	if (cut(name, &end, "$#"))
		parts->line = number_at(end + 1);
	else
		parts->column = offset;

	const char *space = memrchr(name, ' ', (size_t)(end - name)) ?: name;

	buf_printf(&parts->file, "%.*s", (int)(end - space), space);
	buf_printf(&parts->stem, "%.*s%s", (int)(end - name), name, method);
	buf_printf(&parts->plain, "%.*s", (int)(address - name), name);
	if (parts->column)
		buf_printf(&parts->plain, "/0x%" PRIx64, (uint64_t)offset);
	buf_printf(&parts->plain, "%s", method);
	return true;
}

int function_name_split(struct function_name *parts, const char *name)
{
	buf_clear(&parts->plain);
	buf_clear(&parts->stem);
	buf_clear(&parts->file);
	*parts = (struct function_name){ parts->plain, parts->stem, parts->file };
	if (!split_v8(parts, name) && !split_python(parts, name) &&
	    !split_hidden_class(parts, name))
		split_symbol(parts, name);
	return parts->plain.failed || parts->stem.failed || parts->file.failed ? -ENOMEM : 0;
}

void function_name_done(struct function_name *parts)
{
	buf_done(&parts->plain);
	buf_done(&parts->stem);
	buf_done(&parts->file);
}
