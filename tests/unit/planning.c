#include "planning.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/sideband_kinds.h"
#include "recorder/cli/say.h"
#include "recorder/options/groups.h"
#include "unit.h"

#define PLAIN "plain/bus/event_source/devices/"
#define HYBRID "hybrid/bus/event_source/devices/"

static const char *const files[][2] = {
	{ PLAIN "software/type", "1" },
	{ PLAIN "cpu/type", "4" },
	{ PLAIN "cpu/caps/branches", "32" },
	{ PLAIN "cpu/format/event", "config:0-7,32-35" },
	{ PLAIN "cpu/format/umask", "config:8-15" },
	{ PLAIN "cpu/format/inv", "config:23" },
	{ PLAIN "cpu/format/cmask", "config:24-31" },
	{ PLAIN "cpu/format/ldlat", "config1:0-15" },
	{ PLAIN "cpu/format/wide", "config3:0-63" },
	{ PLAIN "cpu/format/future", "config9:0-3" },
	{ PLAIN "cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3" },
	{ PLAIN "cpu/events/slow", "event=0x11,period=2003" },
	{ PLAIN "cpu/events/open-ended", "event=0x12,umask=?" },
	{ PLAIN "cpu/events/broken", "event=0x12,nonsense=1" },
	{ PLAIN "uncore_imc_2/type", "21" },
	{ PLAIN "uncore_imc_2/cpumask", "0" },
	{ PLAIN "uncore_imc_2/format/event", "config:0-7" },
	{ PLAIN "uncore_imc_2/events/cas_count", "event=4" },
	{ PLAIN "uncore_imc_2/events/cas_count.scale", "6.1e-5" },
	{ PLAIN "uncore_imc_10/type", "22" },
	{ PLAIN "uncore_imc_10/cpumask", "2" },
	{ PLAIN "uncore_imc_10/format/event", "config:8-15" },
	{ PLAIN "uncore_imc_10/events/cas_count", "event=4" },
	{ HYBRID "cpu_core/type", "4" },
	{ HYBRID "cpu_core/cpus", "0-3" },
	{ HYBRID "cpu_core/caps/branches", "32" },
	{ HYBRID "cpu_core/format/event", "config:0-7" },
	{ HYBRID "cpu_core/events/slots", "event=0x44" },
	{ HYBRID "cpu_atom/type", "10" },
	{ HYBRID "cpu_atom/cpus", "4-7" },
	{ HYBRID "cpu_atom/format/event", "config:0-7" },
	{ HYBRID "cpu_offline/type", "11" },
	{ HYBRID "cpu_offline/cpus", "" },
	{ "tracing/available_events", "sched:sched_switch\nsched:sched_wakeup\n9p:9p_req" },
	{ "tracing/events/enable", "0" },
	{ "tracing/events/header_page", "P" },
	{ "tracing/events/header_event", "E" },
	{ "tracing/events/sched/enable", "0" },
	{ "tracing/events/sched/filter", "none" },
	{ "tracing/events/sched/sched_switch/id", "301" },
	{ "tracing/events/sched/sched_switch/format", "ID: 301" },
	{ "tracing/events/sched/sched_wakeup/id", "302" },
	{ "tracing/events/sched/sched_wakeup/format", "ID: 302" },
	{ "tracing/events/9p/9p_req/id", "400" },
	{ "tracing/events/9p/9p_req/format", "ID: 400" },
	{ "tracing/events/ftrace/function/id", "1" },
	{ "tracing/events/ftrace/function/format", "ID: 1" },
	{ "sysctl/perf_event_max_sample_rate", "50000" },
	{ "sysctl/perf_event_max_stack", "127" },
};

static struct planning current;

static void write_file(const char *name, const char *contents)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", scratch_folder(), name);
	for (char *slash = path + strlen(scratch_folder()); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	fprintf(file, "%s\n", contents);
	assert_int_equal(fclose(file), 0);
}

struct planning *planning_on(enum fixture_host host)
{
	static char sysfs[PATH_MAX], tracefs[PATH_MAX], sysctls[PATH_MAX];

	for (size_t i = 0; !sysfs[0] && i < ARRAY_SIZE(files); i++)
		write_file(files[i][0], files[i][1]);
	snprintf(sysfs, sizeof(sysfs), "%s/%s", scratch_folder(),
		 host == HOST_PLAIN ? "plain" : "hybrid");
	snprintf(tracefs, sizeof(tracefs), "%s/tracing", scratch_folder());
	snprintf(sysctls, sizeof(sysctls), "%s/sysctl", scratch_folder());
	say_set_level(SAY_QUIET);
	plan_done(&current.plan);
	current.target = (struct target){ .kind = TARGET_COMMAND, .inherit = true };
	current.scope = (struct plan_scope){
		.target = &current.target,
		.sideband_asked = SIDEBAND_ALL,
		.sideband_written = SIDEBAND_ALL,
		.sysfs = sysfs,
		.tracefs = tracefs,
		.sysctls = sysctls,
	};
	return &current;
}

int planning_try(struct planning *planning, const char *line)
{
	static const struct option_section sections[] = {
		{ &event_option_group },
		{ &sampling_option_group },
		{ &field_option_group },
	};
	static const struct option_table table = { "lrec", .sections = sections,
						   ARRAY_SIZE(sections) };
	AUTO(event_options_done) struct event_options options = { 0 };
	char words[1024], *argv[64] = { 0 };
	int argc = 0, first;

	snprintf(words, sizeof(words), "lrec%s%s", *line ? " " : "", line);
	for (char *rest = words; rest;)
		argv[argc++] = strsep(&rest, " ");
	plan_done(&planning->plan);
	TRY(options_parse(&table, &options, argc, argv, &first, &planning->err));
	assert_int_equal(first, argc);
	return plan_make(&options, &planning->scope, &planning->plan, &planning->err);
}

const struct event *planned(struct planning *planning, const char *line)
{
	if (planning_try(planning, line) < 0)
		fail_msg("%s: %s", line, planning->err.message);
	return planning->plan.events;
}

void assert_refused(struct planning *planning, const char *line, const char *part)
{
	if (planning_try(planning, line) >= 0)
		fail_msg("%s was taken", line);
	if (!strstr(planning->err.hint, part))
		assert_contains(planning->err.message, part);
}

const char *planned_names(struct planning *planning, const char *line)
{
	static struct buf names;
	const struct event *events = planned(planning, line);

	buf_clear(&names);
	for (size_t i = 0; i < planning->plan.count && !events[i].tracking; i++)
		buf_printf(&names, "%s%s", i ? " " : "", events[i].name);
	return buf_text(&names);
}
