#include "recorder/commands/gate/environment.h"

#include <stdio.h>
#include <string.h>

#define PADDING_NAME "LREC_GATE_PADDING"
#define PADDING_STEP (16 * KIB)

/* Each is more than a CI job has, so that nearly all jobs round up to the same. */
#define VARIABLES_STEP 256
#define NAMES_STEP (8 * KIB)
#define VALUES_STEP (32 * KIB)
#define FILLER_FORMAT "LREC_%03zu"
#define FILLER_NAME_LEAST 8

static const char *const pinned_variables[] = { "LC_ALL=C.UTF-8", "TZ=UTC0", "PYTHONHASHSEED=0",
						"PERL_HASH_SEED=0", "PERL_PERTURB_KEYS=0" };

/* These change with the shell that started lrec, or would bring another locale's messages back. */
static const char *const dropped_variables[] = { "_", "OLDPWD", "SHLVL", "LANGUAGE" };

/* Holds glibc to the routines that every x86-64 runner has, and to fixed sizes for choosing among
 * them. Before 2.33 some features had other names. It ignores those that it does not know.
 * Without the last comma, 2.36 reads on past the list, as far as the kernel's random bytes. */
#ifdef __x86_64__
#define TUNABLES                                                                            \
	"glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-AVX512VL,-FMA,-FMA4,-BMI2,-ERMS,-FSRM,-RTM," \
	"-XSAVEC,-AVX_Usable,-AVX2_Usable,-FMA_Usable,-AVX_Fast_Unaligned_Load,"            \
	":glibc.cpu.x86_data_cache_size=0x8000:glibc.cpu.x86_shared_cache_size=0x100000"    \
	":glibc.cpu.x86_non_temporal_threshold=0xc0000"
#else
#define TUNABLES "glibc.cpu.name=generic"
#endif

void environment_done(struct environment *environment)
{
	for (size_t i = 0; i < environment->count; i++)
		free(environment->items[i]);
	free(environment->items);
	buf_done(&environment->pinned);
	*environment = (struct environment){ 0 };
}

static size_t name_length(const char *variable)
{
	return strcspn(variable, "=");
}

/* `name` may have its value after it. */
static void drop(struct environment *environment, const char *name)
{
	size_t length = name_length(name), kept = 0;

	for (size_t i = 0; i < environment->count; i++) {
		char *item = TAKE(environment->items[i]);

		if (name_length(item) == length && !strncmp(item, name, length))
			free(item);
		else
			environment->items[kept++] = item;
	}
	environment->count = kept;
}

/* Takes over `variable`, which is NULL if memory ran out. */
static void append(struct environment *environment, char *variable)
{
	if (!variable ||
	    ARRAY_RESERVE(environment->items, environment->capacity, environment->count + 2) < 0) {
		environment->failed = true;
		free(variable);
		return;
	}
	environment->items[environment->count++] = variable;
}

static void set(struct environment *environment, const char *variable)
{
	drop(environment, variable);
	append(environment, strdup(variable));
}

/* A NULL value drops it. */
static void set_to(struct environment *environment, const char *name, const char *value)
{
	char *variable;

	drop(environment, name);
	if (value)
		append(environment,
		       asprintf(&variable, "%s=%s", name, value) < 0 ? NULL : variable);
}

static void pin_behaviour(struct environment *environment)
{
	for (size_t i = 0; i < ARRAY_SIZE(dropped_variables); i++)
		drop(environment, dropped_variables[i]);
	for (size_t i = 0; i < ARRAY_SIZE(pinned_variables); i++) {
		set(environment, pinned_variables[i]);
		buf_printf(&environment->pinned, "%s ", pinned_variables[i]);
	}
}

/* The user's own tunables come last, and so win. */
static void pin_routines(struct environment *environment)
{
	static const char prefix[] = "GLIBC_TUNABLES=";
	AUTO(buf_done) struct buf tunables = { 0 };

	buf_printf(&tunables, "%s" TUNABLES, prefix);
	for (size_t i = 0; i < environment->count; i++)
		if (!strncmp(environment->items[i], prefix, strlen(prefix)))
			buf_printf(&tunables, ":%s", environment->items[i] + strlen(prefix));
	set(environment, buf_text(&tunables));
	buf_printf(&environment->pinned, "%s ", buf_text(&tunables));
	environment->failed |= tunables.failed;
	/* Or Valgrind would fetch debug files over the network, for each process. */
	drop(environment, "DEBUGINFOD_URLS");
}

static size_t stack_bytes(char *const *words)
{
	size_t bytes = 0;

	for (; words && *words; words++)
		bytes += strlen(*words) + 1 + sizeof(*words);
	return bytes;
}

static void add_filler(struct environment *environment, const char *stem, size_t name, size_t value)
{
	char *variable = calloc(name + value + 2, 1);

	if (variable) {
		memset(variable, 'x', name + 1 + value);
		memcpy(variable, stem, strnlen(stem, name));
		variable[name] = '=';
	}
	append(environment, variable);
}

/* The arguments and the environment decide where the stack starts, and so how many pages it
 * touches. CI's variables change length with every job; padding them keeps the start in place. */
static void pad_bytes(struct environment *environment, char *const *argv)
{
	size_t step = MAX((size_t)PADDING_STEP, (size_t)sysconf(_SC_PAGESIZE));
	size_t used = stack_bytes(argv) + stack_bytes(environment->items) +
		      sizeof(PADDING_NAME "=") + sizeof(char *);

	add_filler(environment, PADDING_NAME, strlen(PADDING_NAME), align_up(used, step) - used);
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

/* The loader, shells and interpreters spend instructions on each variable, on each byte of its name
 * and on each byte of its value, so all three are rounded up. */
static void pad_variables(struct environment *environment, char *const *argv)
{
	size_t count = align_up(environment->count + 1, VARIABLES_STEP);
	size_t fillers = count - environment->count, names = 0, values = stack_bytes(argv);

	for (size_t i = 0; i < environment->count; i++) {
		names += name_length(environment->items[i]);
		values += strlen(environment->items[i]) - name_length(environment->items[i]) - 1;
	}

	size_t all_names = align_up(names + fillers * FILLER_NAME_LEAST, NAMES_STEP);
	size_t all_values = align_up(values, VALUES_STEP);

	if (environment->count)
		qsort(environment->items, environment->count, sizeof(char *), compare_texts);
	for (; fillers; fillers--) {
		size_t name = (all_names - names) / fillers,
		       value = (all_values - values) / fillers;
		char stem[32];

		(void)snprintf(stem, sizeof(stem), FILLER_FORMAT, fillers);
		add_filler(environment, stem, name, value);
		names += name;
		values += value;
	}
	buf_printf(&environment->pinned, "in %zu variables of %zu bytes", count,
		   all_names + all_values);
}

int environment_make(struct environment *environment, const struct gate_options *options,
		     enum side side, enum pinning pinning, const struct markers *markers,
		     struct error *err)
{
	const struct gate_command *command = &options->commands[side];
	AUTO_FREE char *folder = command->directory ? realpath(command->directory, NULL) : NULL;

	environment_done(environment);
	for (char **variable = environ; *variable && !options->clear_env; variable++)
		append(environment, strdup(*variable));
	if (options->clear_env)
		set_to(environment, "PATH", getenv("PATH"));
	else if (folder)
		set_to(environment, "PWD", folder);
	drop(environment, PADDING_NAME);
	if (pinning >= PIN_BEHAVIOUR)
		pin_behaviour(environment);
	for (size_t i = 0; i < options->variables.count; i++) {
		const char *given = options->variables.items[i];

		if (strchr(given, '='))
			set(environment, given);
		else
			set_to(environment, given, getenv(given));
	}
	for (enum marker marker = 0; markers && marker < MARKER_COUNT; marker++)
		set_to(environment, marker_variables[marker], marker_path(markers, marker).text);
	if (pinning == PIN_INSTRUCTIONS)
		pin_routines(environment);
	if (pinning >= PIN_BEHAVIOUR)
		pad_variables(environment, command->argv);
	else if (pinning == PIN_STACK)
		pad_bytes(environment, command->argv);
	if (environment->failed || environment->pinned.failed ||
	    ARRAY_RESERVE(environment->items, environment->capacity, environment->count + 1) < 0)
		return error_no_memory(err);
	return 0;
}
