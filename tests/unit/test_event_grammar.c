#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <string.h>

#include "planning.h"
#include "unit.h"

static struct perf_event_attr attr_of(const char *line)
{
	return planned(planning_on(HOST_PLAIN), line)->attr.perf;
}

UNIT(lists_and_repeats_keep_their_order)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_string_equal(
		planned_names(host, "-e cs,cpu/event=1,umask=2/u,faults:k -e {cycles,r1}"),
		"cs cpu/event=1,umask=2/u faults:k cycles r1");
	assert_string_equal(planned_names(host, "-e \t{\tcs\t,\tfaults\t}\t"), "cs faults");
	assert_string_equal(planned_names(host, "-e cs/name='a,b/c'/,cs/name=x:y=1/"),
			    "a,b/c x:y=1");
}

UNIT(an_error_points_at_its_place)
{
	/* The bar stands where the mark must be. */
	static const char *const cases[][2] = {
		{ "cs,|", "expected an event" },
		{ "cs,|,faults", "expected an event" },
		{ "cs,|nosuchthing", "unknown event" },
		{ "cs:u|x", "unknown modifier 'x'" },
		{ "cs:u|u", "given twice" },
		{ "cs:|", "expected modifiers" },
		{ "cs:|b", "perf stat" },
		{ "cs:ppp|p", "ppp" },
		{ "{cs:pp}:|pp", "more than ppp" },
		{ "{cs,|{faults}}", "do not nest" },
		{ "{cs|", "'}'" },
		{ "{|}", "expected an event" },
		{ "cs|}", "end of the list" },
		{ "cs/period=1|", "'/'" },
		{ "cs/period=|/", "expected a value" },
		{ "cs/period=|1x/", "not a whole number" },
		{ "cs/|period/", "needs a value" },
		{ "cs/name=|'a/", "not closed" },
		{ "cs/time=|2/", "0 or 1" },
		{ "cs/freq=1,|umask=1/", "unknown term" },
		{ "cs/|overwrite/", "--overwrite" },
		{ "cs/|aux-output/", "AUX" },
		{ "cs/|@sink/", "AUX" },
		{ "cs/call-graph=|dwraf/", "did you mean dwarf?" },
		{ "cpu/umask=|0x100/", "the most is 0xff" },
		{ "cpu/|umask/", "needs a value" },
		{ "cpu/|open-ended/", "needs a value for 'umask'" },
		{ "cpu/slow,|mem-loads/", "two events" },
		{ "cpu/|broken/", "cannot encode" },
		{ "cpu/future=|1/", "cannot encode" },
		{ "mem:|here", "not a whole number" },
		{ "mem:0x10/|9", "1 to 8" },
		{ "mem:0x10:r|r", "access" },
		{ "|4294967296:1", "32 bits" },
		{ "cs,|sched:nothing*", "no tracepoint matches" },
		{ "|sched:sched_switch/config=302/", "cannot be changed" },
	};
	struct planning *host = planning_on(HOST_PLAIN);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		int at = (int)strcspn(cases[i][0], "|");
		char line[64], marked[160];

		snprintf(line, sizeof(line), "-e %.*s%s", at, cases[i][0], cases[i][0] + at + 1);
		snprintf(marked, sizeof(marked), "\n  %s\n  %*s^", line + 3, at, "");
		assert_refused(host, line, cases[i][1]);
		assert_contains(host->err.message, marked);
	}
}

UNIT(the_mark_follows_a_long_list_and_odd_bytes_stay_inert)
{
	struct planning *host = planning_on(HOST_PLAIN);
	AUTO(buf_done) struct buf line = { 0 };

	buf_printf(&line, "-e ");
	for (int i = 0; i < 200; i++)
		buf_printf(&line, "cs,");
	buf_printf(&line, "\033[2J");
	assert_refused(host, buf_text(&line), "cs,?[2J\n");

	const char *shown = strstr(host->err.message, "\n  ..."), *mark = strrchr(shown, '\n');

	assert_int_equal(shown[strchr(mark, '^') - mark], '?');
}

UNIT(modifiers_choose_levels_and_guests)
{
	/* The excluded ones: user, kernel, hypervisor, Guest and Host. */
	static const char *const cases[][2] = {
		{ "-e cycles", "G" },
		{ "-e cycles:u", "khG" },
		{ "-e cycles:k", "uh" },
		{ "-e cycles:h", "uk" },
		{ "-e cycles:uk", "hG" },
		{ "-e cycles:G", "H" },
		{ "-e cycles:H", "G" },
		{ "-e cycles:uGH", "kh" },
		{ "-e cycles:p", "G" },
		{ "-e cpu/event=1/k", "uh" },
		{ "-e cpu/event=1/:k", "uh" },
		{ "-e {cycles}:k", "uhG" },
		{ "-e {cycles:k}:u", "hG" },
		{ "-e cycles:k --all-user", "kh" },
		{ "-e cycles --all-kernel", "uG" },
		{ "", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct perf_event_attr attr = attr_of(cases[i][0]);
		char excluded[8];

		snprintf(excluded, sizeof(excluded), "%s%s%s%s%s", attr.exclude_user ? "u" : "",
			 attr.exclude_kernel ? "k" : "", attr.exclude_hv ? "h" : "",
			 attr.exclude_guest ? "G" : "", attr.exclude_host ? "H" : "");
		assert_string_equal(excluded, cases[i][1]);
	}
}

UNIT(other_modifiers)
{
	struct planning *host = planning_on(HOST_PLAIN);
	const struct event *events = planned(host, "-e {cycles:p,instructions}:pDeWI,cycles:P");

	assert_int_equal(events[0].attr.perf.precise_ip, 2);
	assert_int_equal(events[1].attr.perf.precise_ip, 1);
	assert_true(events[0].attr.perf.pinned && events[0].attr.perf.exclusive);
	assert_false(events[1].attr.perf.pinned || events[1].attr.perf.exclusive);
	assert_true(events[1].weak_group && events[1].attr.perf.exclude_idle);
	assert_true(events[2].most_precise && !events[2].levels_given);
	assert_int_equal(events[2].attr.perf.precise_ip, 3);
}

UNIT(a_group_starts_with_its_leader)
{
	const struct event *events = planned(planning_on(HOST_PLAIN), "-e cs,mine{cycles,faults}");

	assert_int_equal(events[1].leader, 1);
	assert_int_equal(events[2].leader, 1);
	assert_string_equal(events[1].group_name, "mine");
	assert_true(events[1].attr.perf.disabled && events[1].attr.perf.enable_on_exec);
	assert_false(events[2].attr.perf.disabled || events[2].attr.perf.enable_on_exec);

	events = planned(planning_on(HOST_PLAIN), "-e cs,{cycles,faults} --group");
	assert_int_equal(events[2].leader, 0);
	assert_true(events[3].tracking && events[3].leader == 3);
}

UNIT(only_the_leader_of_a_read_group_samples)
{
	const struct event *events = planned(planning_on(HOST_PLAIN), "-e {cycles,cs}:S");

	assert_int_equal(events[0].attr.perf.sample_freq, 4000);
	assert_int_equal(events[1].attr.perf.sample_period, 0);
	assert_int_equal(events[1].attr.perf.sample_type, events[0].attr.perf.sample_type);
	assert_true(events[0].attr.perf.sample_type & PERF_SAMPLE_READ);
	assert_int_equal(events[0].attr.perf.read_format,
			 PERF_FORMAT_ID | PERF_FORMAT_GROUP | PERF_FORMAT_LOST);
	assert_false(events[0].attr.perf.inherit || events[1].attr.perf.inherit);
}

UNIT(terms_override_the_options)
{
	struct perf_event_attr attr = attr_of("-F 99 -g -e cs/period=7,call-graph=no,no-inherit/");

	assert_true(!attr.freq && attr.sample_period == 7 && !attr.inherit);
	assert_int_equal(attr.sample_type, PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME);

	attr = attr_of("-c 5 -e cs/freq=9,time=0,call-graph=dwarf,stack-size=100/");
	assert_true(attr.freq && attr.sample_freq == 9 && attr.sample_stack_user == 104);
	assert_int_equal(attr.sample_type & (PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD),
			 PERF_SAMPLE_PERIOD);

	attr = attr_of("-e cs/max-stack=5,branch_type=any_ret,config1=3,config2=0x4/");
	assert_true(attr.sample_type & PERF_SAMPLE_CALLCHAIN && attr.sample_max_stack == 5);
	assert_int_equal(attr.branch_sample_type, PERF_SAMPLE_BRANCH_ANY_RETURN);
	assert_true(attr.config1 == 3 && attr.config2 == 4);
	assert_int_equal(attr_of("-b -e cs/branch_type=no/").branch_sample_type, 0);
	assert_refused(planning_on(HOST_PLAIN), "-e cs/stack-size=64/", "needs call-graph=dwarf");
}

UNIT(fields_fill_their_bits_from_low_to_high)
{
	assert_int_equal(attr_of("-e cpu/event=0xabc,umask=0x12,inv,cmask=1/").config, 0xa018012bc);
	assert_int_equal(attr_of("-e cpu/config=0xffff,umask=0/").config, 0xff);
	assert_int_equal(attr_of("-e software/config=6/").type, 1);
	assert_int_equal(attr_of("-e cpu//").type, 4);
}

UNIT(config3_widens_every_attr)
{
	const struct event *events =
		planned(planning_on(HOST_PLAIN), "-e cs,cpu/wide=0xffffffffffffffff/");

	assert_int_equal(ATTR_CONFIG3(&events[1].attr), UINT64_MAX);
	for (int i = 0; i < 3; i++)
		assert_int_equal(events[i].attr.perf.size, 136);
	assert_int_equal(attr_of("-e cpu/wide=0/").size, 128);
}

UNIT(aliases_yield_to_what_is_typed)
{
	struct perf_event_attr attr = attr_of("-e mem-loads");

	assert_true(attr.type == 4 && attr.config == 0x1cd && attr.config1 == 3);
	assert_int_equal(attr_of("-e cpu/ldlat=30,MEM-LOADS/P").config1, 30);
	assert_int_equal(attr_of("-e mem-loads/ldlat=31/").config1, 31);
	assert_int_equal(attr_of("-e cpu/event=mem-loads/").config, 0x1cd);
	assert_int_equal(attr_of("-e cpu/open-ended,umask=5/").config, 0x512);
	assert_int_equal(attr_of("-e slow").sample_period, 2003);
	assert_int_equal(attr_of("-e slow -c 9").sample_period, 9);
	assert_int_equal(attr_of("-e slow/period=8/ -c 9").sample_period, 8);
}

UNIT(a_name_covers_every_pmu_that_has_it)
{
	struct planning *host = planning_on(HOST_PLAIN);
	const char *both = "uncore_imc_2/cas_count/ uncore_imc_10/cas_count/";

	assert_string_equal(planned_names(host, "-e cas_count"), both);
	assert_string_equal(planned_names(host, "-e imc/cas_count/"), both);
	assert_string_equal(planned_names(host, "-e uncore_i*/cas_count/"), both);

	const struct event *events = host->plan.events;

	assert_true(events[0].attr.perf.type == 21 && events[0].attr.perf.config == 0x4);
	assert_true(events[1].attr.perf.type == 22 && events[1].attr.perf.config == 0x400);
	assert_int_equal(events[1].cpus.words[0], 1 << 2);
	assert_string_equal(planned_names(host, "-e imc_2/event=1/"), "imc_2/event=1/");
}

UNIT(a_hybrid_cpu_gets_an_event_for_each_core_pmu)
{
	struct planning *host = planning_on(HOST_HYBRID);

	assert_string_equal(planned_names(host, "-e instructions:u,LLC-loads/period=5/,r1a,cs"),
			    "cpu_atom/instructions/u cpu_core/instructions/u "
			    "cpu_atom/LLC-loads,period=5/ cpu_core/LLC-loads,period=5/ "
			    "cpu_atom/r1a/ cpu_core/r1a/ cs");

	static const uint64_t expected[][3] = {
		{ 0, 0xa00000001, 0xf0 },
		{ 0, 0x400000001, 0x0f },
		{ 3, 0xa00000002, 0xf0 },
		{ 3, 0x400000002, 0x0f },
		{ 10, 0x1a, 0xf0 },
		{ 4, 0x1a, 0x0f },
		{ 1, 3, 0 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		assert_int_equal(host->plan.events[i].attr.perf.type, expected[i][0]);
		assert_int_equal(host->plan.events[i].attr.perf.config, expected[i][1]);
		assert_int_equal(host->plan.events[i].cpus.words[0], expected[i][2]);
	}
	assert_false(host->plan.tracking_folded);
	assert_string_equal(planned_names(host, ""), "cpu_atom/cycles/ cpu_core/cycles/");
	assert_int_equal(planned(host, "-e cpu_atom/branches/")->attr.perf.config, 0xa00000004);
	assert_int_equal(planned(host, "-e slots")->cpus.words[0], 0x0f);
}

UNIT(a_hybrid_group_is_split_and_counts_software_events_once)
{
	struct planning *host = planning_on(HOST_HYBRID);

	assert_string_equal(planned_names(host, "-e {cycles,cs,slots}"),
			    "cpu_atom/cycles/ cs cpu_core/cycles/ cs slots");

	const struct event *events = host->plan.events;

	assert_true(events[1].leader == 0 && events[3].leader == 2 && events[4].leader == 2);
	assert_true(events[1].cpus.words[0] == 0xf0 && events[3].cpus.words[0] == 0x0f);
}

UNIT(breakpoints)
{
	struct perf_event_attr attr = attr_of("-e mem:0x1000");

	assert_true(attr.type == 5 && attr.bp_addr == 0x1000 && attr.bp_len == 4);
	assert_true(attr.bp_type == HW_BREAKPOINT_RW && attr.sample_period == 1 && !attr.freq);

	attr = attr_of("-e mem:4096/2:w/period=3/u");
	assert_true(attr.bp_addr == 4096 && attr.bp_len == 2 && attr.bp_type == HW_BREAKPOINT_W);
	assert_true(attr.sample_period == 3 && attr.exclude_kernel);
	assert_true(attr_of("-e mem:0x10:u").exclude_kernel);
	assert_int_equal(attr_of("-e mem:0x10:x:k").bp_type, HW_BREAKPOINT_X);
}

UNIT(tracepoints_take_wildcards_and_filters)
{
	struct planning *host = planning_on(HOST_PLAIN);
	char filter[64];

	assert_string_equal(
		planned_names(host, "-e 9p:9p_req -e s?hed:* --filter a==1 --exclude-perf"),
		"9p:9p_req sched:sched_switch sched:sched_wakeup");

	const struct event *events = host->plan.events;

	snprintf(filter, sizeof(filter), "(a==1) && (common_pid != %d)", getpid());
	assert_null(events[0].filter);
	assert_string_equal(events[1].filter, filter);
	assert_string_equal(events[2].filter, filter);
	assert_true(events[2].attr.perf.type == 2 && events[2].attr.perf.config == 302);
	assert_string_equal(planned_names(host, "-e *:*_[r]eq:k"), "9p:9p_req");
	assert_string_equal(planned(host, "-e 2:301")->tracepoint, "sched:sched_switch");
	assert_refused(host, "-e 2:7", "no tracepoint has the id 7");
	assert_refused(host, "-e sched:enable", "no tracepoint matches");
	assert_refused(host, "--filter a -e 9p:*", "after the -e");
	assert_refused(host, "-e 9p:*,cs --filter a", "not to cs");
}

UNIT(a_missing_tracefs_is_no_syntax_error)
{
	struct planning *host = planning_on(HOST_PLAIN);

	host->scope.tracefs = scratch_folder();
	assert_refused(host, "-e sched:sched_switch", "mount -t tracefs");
	assert_false(host->err.usage);
}

UNIT(cgroups_go_to_the_events_before_them)
{
	struct planning *host = planning_on(HOST_HYBRID);

	assert_refused(host, "-e cs -G a", "needs -a or -C");
	host->target.kind = TARGET_CPUS;

	const struct event *events = planned(host, "-e cs,faults -G a -e cs");

	assert_string_equal(events[0].cgroup, "a");
	assert_string_equal(events[1].cgroup, "a");
	assert_true(!events[2].cgroup && !events[3].cgroup);

	events = planned(host, "-e cycles,cs,faults -G a,,b -e cs -G c");
	assert_string_equal(events[0].cgroup, "a");
	assert_string_equal(events[1].cgroup, "a");
	assert_null(events[2].cgroup);
	assert_string_equal(events[3].cgroup, "b");
	assert_string_equal(events[4].cgroup, "c");
	assert_refused(host, "-e cs -G a,b", "more cgroups than");
	assert_refused(host, "-G a -e cs", "after the -e");

	events = planned(host, "-G a,b");
	assert_int_equal(host->plan.count, 5);
	assert_true(events[3].implied);
	assert_string_equal(events[1].cgroup, "a");
	assert_string_equal(events[2].cgroup, "b");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lists_and_repeats_keep_their_order),
		cmocka_unit_test(an_error_points_at_its_place),
		cmocka_unit_test(the_mark_follows_a_long_list_and_odd_bytes_stay_inert),
		cmocka_unit_test(modifiers_choose_levels_and_guests),
		cmocka_unit_test(other_modifiers),
		cmocka_unit_test(a_group_starts_with_its_leader),
		cmocka_unit_test(only_the_leader_of_a_read_group_samples),
		cmocka_unit_test(terms_override_the_options),
		cmocka_unit_test(fields_fill_their_bits_from_low_to_high),
		cmocka_unit_test(config3_widens_every_attr),
		cmocka_unit_test(aliases_yield_to_what_is_typed),
		cmocka_unit_test(a_name_covers_every_pmu_that_has_it),
		cmocka_unit_test(a_hybrid_cpu_gets_an_event_for_each_core_pmu),
		cmocka_unit_test(a_hybrid_group_is_split_and_counts_software_events_once),
		cmocka_unit_test(breakpoints),
		cmocka_unit_test(tracepoints_take_wildcards_and_filters),
		cmocka_unit_test(a_missing_tracefs_is_no_syntax_error),
		cmocka_unit_test(cgroups_go_to_the_events_before_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
