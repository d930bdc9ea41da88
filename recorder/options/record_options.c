#include "recorder/options/record_options.h"

#include <string.h>
#include <sys/stat.h>

#include "recorder/cli/say.h"
#include "recorder/options/bare_root.h"
#include "recorder/options/groups.h"

#define FIELD(member) offsetof(struct general_options, member)

static const struct option_spec general_specs[] = {
	{ 'q', "quiet", NULL, option_flag, FIELD(quiet), "print errors only" },
	{ 'v', "verbose", NULL, option_counter, FIELD(verbose),
	  "say more; repeat it for more still", OPTION_NEGATABLE },
	{ 0, "dry-run", NULL, option_flag, FIELD(dry_run),
	  "check the command line, and record nothing" },
	{ 0, "timestamp-boundary", NULL, option_flag, FIELD(timestamp_boundary),
	  "store the times of the first and last samples, as lrec always does" },
	{ 0, "version", NULL, option_flag, FIELD(version), "print the version" },
};

static const struct option_group general_group = { "General", general_specs,
						   ARRAY_SIZE(general_specs) };

#define SECTION(group, member)                                    \
	{                                                         \
		&(group), offsetof(struct record_options, member) \
	}

static const struct option_section sections[] = {
	SECTION(event_option_group, settings.events),
	SECTION(sampling_option_group, settings.events),
	SECTION(field_option_group, settings.events),
	SECTION(stacks_option_group, settings.stacks),
	SECTION(target_option_group, settings.target),
	SECTION(fleet_option_group, settings.fleet),
	SECTION(sideband_option_group, settings.sideband),
	SECTION(output_option_group, settings.output),
	SECTION(rotation_option_group, settings.output),
	SECTION(control_option_group, settings.capture),
	SECTION(draining_option_group, settings.capture),
	SECTION(report_option_group, settings.capture),
	SECTION(general_group, general),
	SECTION(accepted_option_group, perf),
	SECTION(refused_option_group, perf),
};

const struct option_table record_option_table = {
	.command = "lrec",
	.synopsis = "[record] [OPTIONS] [--] [COMMAND...]",
	.about = "Records COMMAND, running tasks or the whole system into a perf.data file.\n"
		 "With no command and no target, it records the whole system until it is stopped.",
	.lists_subcommands = true,
	.notes = "'lrec help SUBCOMMAND' describes one. perf's other subcommands, such as report, "
		 "script and stat, go to the perf on PATH.\n"
		 "\n"
		 "Exit status: the command's own; 126 not executable; 127 not found; 129 usage;\n"
		 "255 the recording failed.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
	.takes_command = true,
	.prefers = perf_has_option,
};

/* This is perf's way to say "no cache". */
static void heed_null_cache(struct sideband_options *sideband)
{
	if (!sideband->buildid_dir || strcmp(sideband->buildid_dir, "/dev/null") != 0)
		return;
	sideband->buildid_dir = NULL;
	if (sideband->no_buildid_cache == CHOICE_DEFAULT)
		sideband->no_buildid_cache = CHOICE_YES;
}

static void take_config(struct record_options *options)
{
	struct capture_settings *settings = &options->settings;
	struct perfconfig *config = &options->config;

	perfconfig_load(config);
	settings->events.usual_call_graph = config->call_graph;
	if (config->build_id == PERFCONFIG_MMAP || config->build_id == PERFCONFIG_NO_MMAP)
		settings->events.buildid_mmap =
			config->build_id == PERFCONFIG_MMAP ? CHOICE_YES : CHOICE_NO;
	settings->sideband.no_buildid = config->build_id == PERFCONFIG_SKIP;
	if (config->cache_folder.size)
		settings->sideband.buildid_dir = buf_text(&config->cache_folder);
	if (config->build_id == PERFCONFIG_NO_CACHE)
		settings->sideband.no_buildid_cache = CHOICE_YES;
}

void record_options_defaults(struct record_options *options)
{
	take_config(options);
	heed_null_cache(&options->settings.sideband);
}

int record_options_parse(struct record_options *options, int argc, char **argv, int *ret_first,
			 struct error *err)
{
	take_config(options);

	int rc = options_parse(&record_option_table, options, argc, argv, ret_first, err);

	/* Last, so that an option overrides it. */
	heed_null_cache(&options->settings.sideband);
	return rc;
}

static void follow_piped_output(struct output_options *output)
{
	struct stat status;

	if (output->path || fstat(STDOUT_FILENO, &status) < 0 || !S_ISFIFO(status.st_mode))
		return;
	output->path = "-";
	notice("standard output is a pipe, so the capture goes there, as with perf record; "
	       "-o perf.data writes a file");
}

int record_options_settle(struct record_options *options, char **argv, int first, struct error *err)
{
	options->settings.command_line = argv + 1;
	options->settings.command = argv[first] ? argv + first : NULL;
	options->settings.output.triggers.on_event =
		event_steps_have(&options->settings.events.steps, STEP_SWITCH_EVENTS);
	options->settings.output.workers = thread_spec_workers(&options->settings.capture.threads);
	say_set_level(options->general.quiet ? SAY_QUIET : (int)options->general.verbose);
	say_release();
	bare_root_say();
	compression_follow_compact(&options->settings.output.compression,
				   options->settings.output.compact_ns);
	perf_options_say(&options->perf);
	if (argv[0] && strcmp(argv[0], "record") == 0)
		follow_piped_output(&options->settings.output);
	options->settings.output.measures_disk = options->settings.capture.metrics;
	return output_options_settle(&options->settings.output, err);
}

void record_options_done(struct record_options *options)
{
	capture_settings_done(&options->settings);
	perfconfig_done(&options->config);
}
