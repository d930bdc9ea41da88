/* version [--build-options] */
#include <stdio.h>

#include "common/format.h"
#include "recorder/cli/option.h"
#include "recorder/commands/perf/probes.h"
#include "recorder/events/pfm.h"
#include "recorder/images/libdw.h"
#include "recorder/profile/demangle.h"
#include "writer/version.h"

static const struct option_spec specs[] = {
	{ 0, "build-options", NULL, option_flag, 0, "also list what lrec can do, by perf's names" },
};

static const struct option_group group = { "Options", specs, ARRAY_SIZE(specs) };

static const struct option_table table = {
	.command = "lrec version",
	.synopsis = "[--build-options]",
	.about = "Prints lrec's version.",
	.sections = &(const struct option_section){ &group, 0 },
	.section_count = 1,
};

static bool has_libpfm(void)
{
	union attr attr = { 0 };
	struct error ignored;

	return pfm_encode("cycles", false, &attr, &ignored) != -ENOSYS;
}

static bool has_libdw(void)
{
	struct error ignored;

	return libdw_load(&ignored) == 0;
}

static bool has_libiberty(void)
{
	AUTO(buf_done) struct buf ignored = { 0 };

	return demangle(&ignored, "_Z1fv");
}

/* Callers read each name as the ability that it stands for in perf record. */
static void print_abilities(void)
{
	const struct {
		const char *name;
		bool on;
		const char *meaning;
	} abilities[] = {
		{ "dwarf", true, "--call-graph dwarf" },
		{ "libelf", true, "build ids" },
		{ "zstd", true, "-z" },
		{ "aio", true, "writes are always asynchronous" },
		{ "libtraceevent", true, "tracepoints are recorded, without the library" },
		{ "libpfm4", has_libpfm(), "vendor event names" },
		{ "libdw", has_libdw(), "--call-graph unwind" },
		{ "libiberty", has_libiberty(), "C++ and Rust names in lrec profile" },
		{ "bpf", false, "BPF filters" },
		{ "bpf_skeletons", false, "BPF programs, which --off-cpu does not need" },
		{ "auxtrace", false, "AUX tracing" },
		{ "debuginfod", false, "while recording; lrec profile has it" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(abilities); i++)
		printf("%22s: [ %s ]  # %s\n", abilities[i].name, abilities[i].on ? "on " : "OFF",
		       abilities[i].meaning);
}

static int answer(bool as_perf, int argc, char **argv, struct error *err)
{
	bool build_options = false;
	int first;
	int rc = options_parse(&table, &build_options, argc, argv, &first, err);

	if (rc)
		return MIN(rc, 0);
	if (first < argc)
		return error_usage(err, "version takes no argument, such as '%s'", argv[first]);
	if (as_perf)
		printf("perf version %s\n", FILE_VERSION_TEXT);
	else
		version_print();
	if (build_options)
		print_abilities();
	return 0;
}

int version_main(int argc, char **argv, struct error *err)
{
	return answer(false, argc, argv, err);
}

int perf_version_main(int argc, char **argv, struct error *err)
{
	return answer(true, argc, argv, err);
}
