#include "recorder/profile/demangle.h"

#include <string.h>

static bool looks_mangled(const char *name)
{
	return name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
}

#ifdef LREC_HAVE_LIBIBERTY
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>
#include <setjmp.h>

/* Back-references let a short name stand for gigabytes. */
#define DEMANGLED_MAX (16 * KIB)

struct sink {
	struct buf *out;
	size_t limit;
	jmp_buf too_long; /* the callback forms hold nothing but stack while they print */
};

typedef int demangler_fn(const char *name, int options, demangle_callbackref add, void *context);

static void add_piece(const char *piece, size_t size, void *context)
{
	struct sink *sink = context;

	if (sink->out->size + size > sink->limit || sink->out->failed)
		longjmp(sink->too_long, 1);
	buf_add(sink->out, piece, size);
}

static bool try_with(demangler_fn *demangler, struct buf *out, const char *name)
{
	struct sink sink = { out, out->size + DEMANGLED_MAX };

	/* Parameters tell overloads apart. */
	if (!setjmp(sink.too_long))
		if (demangler(name, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP, add_piece, &sink))
			return true;
	out->size = sink.limit - DEMANGLED_MAX;
	return false;
}

bool demangle(struct buf *out, const char *name)
{
	size_t length = strcspn(name, "@"); /* a version, or @plt */
	AUTO_FREE char *bare = looks_mangled(name) ? strndup(name, length) : NULL;
	/* Rust's older names are valid C++ names too. */
	bool done = bare && (try_with(rust_demangle_callback, out, bare) ||
			     try_with(cplus_demangle_v3_callback, out, bare));

	buf_printf(out, "%s", done ? name + length : name);
	return true;
}
#else
bool demangle(struct buf *out, const char *name)
{
	buf_printf(out, "%s", name);
	return !looks_mangled(name);
}
#endif
