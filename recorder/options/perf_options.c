#include "recorder/options/perf_options.h"

#include <string.h>

#include "common/notice.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/cli/option.h"

/* The values are checked, so that a line which lrec takes is one that perf takes too. */
static int accept_number(void *field, const struct option_use *use, struct error *err)
{
	uint64_t number;

	TRY(option_flag(field, use, err));
	return use->text ? parse_number(use->text, &number, err) : 0;
}

static int accept_size(void *field, const struct option_use *use, struct error *err)
{
	uint64_t size;

	TRY(option_flag(field, use, err));
	return use->text ? parse_size(use->text, &size, err) : 0;
}

static int accept_affinity(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "node", "cpu" };

	TRY(option_flag(field, use, err));
	return use->text ? text_pick(use->text, names, ARRAY_SIZE(names), err) : 0;
}

#define FIELD(member) offsetof(struct perf_options, member)

static const struct option_spec accepted_specs[] = {
	{ 0, "aio", "[N]", accept_number, FIELD(aio), "writes are always asynchronous",
	  OPTION_NEGATABLE },
	{ 0, "affinity", "node|cpu", accept_affinity, FIELD(affinity),
	  "--threads keeps each ring's reader on its CPU or node", OPTION_NEGATABLE },
	{ 0, "mmap-flush", "SIZE", accept_size, FIELD(mmap_flush),
	  "each drain empties the rings, and writes are batched after it", OPTION_NEGATABLE },
	{ 0, "num-thread-synthesize", "N", accept_number, FIELD(synthesis_threads),
	  "one thread reads /proc", OPTION_NEGATABLE },
	{ 0, "proc-map-timeout", "MS", accept_number, FIELD(map_timeout),
	  "a process's mappings are always read to their end", OPTION_NEGATABLE },
};

const struct option_group accepted_option_group = { "Accepted, for perf's callers", accepted_specs,
						    ARRAY_SIZE(accepted_specs) };

void perf_options_say(const struct perf_options *options)
{
	for (size_t i = 0; i < ARRAY_SIZE(accepted_specs); i++) {
		const struct option_spec *spec = &accepted_specs[i];

		if (*((const bool *)options + spec->offset))
			notice("--%s changes nothing: %s", spec->name, spec->help);
	}
}

/* The help is the reason, a newline, and what to use instead. */
static int refuse(void *field UNUSED, const struct option_use *use, struct error *err)
{
	const char *reason = use->spec->help;
	int length = (int)strcspn(reason, "\n");

	/* Turning off what is never on asks for nothing. */
	if (use->negated)
		return 0;

	int rc = error_usage(err, "%.*s", length, reason);

	error_hint(err, "%s", reason + length + 1);
	return rc;
}

#define NO_AUX "lrec does no AUX tracing, such as Intel PT or CoreSight\n"
#define NO_BPF "it needs a BPF program, and lrec loads none\n"
#define TOO_NEW "only a perf newer than 6.12 has it\n"
#define USE_PERF "use the real perf record"
#define USE_FILTER "use --filter on a tracepoint, or the real perf record"
#define REFUSED(letter, name, value, text)                                             \
	{                                                                              \
		letter, name, value, refuse, 0, text, OPTION_NEGATABLE | OPTION_HIDDEN \
	}

static const struct option_spec refused_specs[] = {
	REFUSED('S', "snapshot", "[OPTIONS]",
		NO_AUX "use --overwrite for snapshots of samples, or the real perf record"),
	REFUSED(0, "aux-sample", "[OPTIONS]", NO_AUX USE_PERF),
	REFUSED(0, "kcore", NULL,
		NO_AUX "use --vmlinux to annotate the kernel, or the real perf record"),
	REFUSED(0, "setup-filter", "ACTION", NO_BPF USE_FILTER),
	REFUSED(0, "clang-path", "FILE", NO_BPF USE_FILTER),
	REFUSED(0, "clang-opt", "OPTIONS", NO_BPF USE_FILTER),
	REFUSED(0, "debuginfod", "[URLS]",
		"lrec makes no network requests\n"
		"set DEBUGINFOD_URLS for the reader: the capture holds the build ids"),
	REFUSED(0, "sample-mem-info", NULL, TOO_NEW "use -d, which records the address too"),
	/* Its negation is a request too: to take the data mappings out of -d. */
	{ 0, "data-mmap", NULL, refuse, 0, TOO_NEW "use -d, which records data mappings",
	  OPTION_HIDDEN },
	{ 0, "no-data-mmap", NULL, refuse, 0, TOO_NEW "leave it out, or use --sideband=comm,task",
	  OPTION_HIDDEN },
};

const struct option_group refused_option_group = { "Refused", refused_specs,
						   ARRAY_SIZE(refused_specs) };

bool perf_has_option(const char *name)
{
	/* clang-format off */
	static const char *const names[] = {
		"affinity", "aio", "all-cgroups", "all-cpus", "all-kernel", "all-user",
		"aux-sample", "branch-any", "branch-filter", "buildid-all", "buildid-mmap",
		"call-graph", "cgroup", "clockid", "code-page-size", "compression-level",
		"control", "count", "cpu", "data", "data-page-size", "debuginfod", "delay",
		"dry-run", "event", "exclude-perf", "filter", "freq", "intr-regs", "kcore",
		"kernel-callchains", "max-size", "mmap-flush", "mmap-pages", "namespaces",
		"no-bpf-event", "no-buffering", "no-buildid", "no-buildid-cache", "no-inherit",
		"no-samples", "num-thread-synthesize", "off-cpu", "output", "overwrite",
		"per-thread", "period", "phys-data", "pid", "proc-map-timeout", "quiet",
		"raw-samples", "realtime", "running-time", "sample-cpu", "sample-identifier",
		"snapshot", "stat", "strict-freq", "switch-events", "switch-max-files",
		"switch-output", "switch-output-event", "synth", "tail-synthesize", "threads",
		"tid", "timestamp", "timestamp-boundary", "timestamp-filename", "transaction",
		"uid", "user-callchains", "user-regs", "verbose", "vmlinux", "weight",
	};
	/* clang-format on */

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}
