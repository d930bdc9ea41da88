#include <string.h>

#include "common/sideband_kinds.h"
#include "planning.h"
#include "recorder/events/bit_names.h"
#include "unit.h"

#define BASIC (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

static struct perf_event_attr shown(struct planning *host, const char *line, size_t index)
{
	planned(host, line);
	assert_true(index < plan_file_count(&host->plan));
	return plan_file_attr(&host->plan, index).perf;
}

static struct perf_event_attr first(const char *line)
{
	return shown(planning_on(HOST_PLAIN), line, 0);
}

UNIT(a_command_has_its_tracking_folded_into_the_first_event)
{
	struct planning *host = planning_on(HOST_PLAIN);
	struct perf_event_attr attr = shown(host, "", 0);
	const struct event *events = host->plan.events;

	assert_true(host->plan.count == 2 && plan_file_count(&host->plan) == 1);
	assert_true(events[0].implied && events[0].most_precise && events[1].tracking);
	assert_true(attr.size == 128 && attr.freq && attr.sample_freq == 4000);
	assert_int_equal(attr.sample_type, 0x107);
	assert_int_equal(attr.read_format, PERF_FORMAT_ID | PERF_FORMAT_LOST);
	assert_true(attr.mmap && attr.mmap2 && attr.comm && attr.comm_exec && attr.task);
	assert_false(events[0].attr.perf.mmap || events[0].attr.perf.task);
	assert_int_equal(events[1].attr.perf.sample_type, BASIC);
	assert_true(events[1].attr.perf.enable_on_exec && events[1].attr.perf.inherit);
}

UNIT(samples_without_sideband_take_48_bytes)
{
	struct planning *host = planning_on(HOST_PLAIN);

	host->target.kind = TARGET_CPUS;
	host->scope.sideband_asked = host->scope.sideband_written = 0;
	assert_int_equal(shown(host, "-e major-faults", 0).sample_type,
			 BASIC | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD);
	assert_int_equal(host->plan.count, 1);
	assert_true(shown(host, "-e major-faults --switch-events", 1).context_switch);
	assert_false(host->plan.events[1].attr.perf.mmap);
}

static unsigned kinds_of(struct perf_event_attr attr)
{
	assert_true(attr.mmap == attr.mmap2 && attr.mmap == attr.mmap_data &&
		    attr.mmap == attr.ksymbol && attr.mmap == attr.bpf_event);
	assert_true(attr.comm == attr.comm_exec);
	return attr.mmap * SIDEBAND_MMAP | attr.comm * SIDEBAND_COMM | attr.task * SIDEBAND_TASK;
}

UNIT(the_kernel_gets_what_is_asked_and_the_file_shows_what_is_written)
{
	for (unsigned asked = 0; asked <= SIDEBAND_ALL; asked++) {
		for (unsigned written = 0; written <= asked; written++) {
			struct planning *host = planning_on(HOST_PLAIN);

			host->scope.sideband_asked = asked;
			host->scope.sideband_written = written & asked;
			assert_int_equal(kinds_of(shown(host, "--call-graph dwarf", 0)),
					 written & asked);
			assert_int_equal(
				kinds_of(host->plan.events[host->plan.count - 1].attr.perf), asked);
		}
	}
}

UNIT(several_events_share_one_trailer)
{
	struct planning *host = planning_on(HOST_PLAIN);
	const uint64_t trailer = BASIC | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
	const struct event *events = planned(host, "-c 1 -e cs/time=0/,sched:sched_switch");

	assert_int_equal(events[0].attr.perf.sample_type, trailer);
	assert_int_equal(events[1].attr.perf.sample_type,
			 trailer | PERF_SAMPLE_RAW | PERF_SAMPLE_PERIOD);
	assert_int_equal(events[2].attr.perf.sample_type, trailer);
	host->scope.pipe = true;
	assert_int_equal(shown(host, "-c 1", 0).sample_type, BASIC | PERF_SAMPLE_ID);
}

UNIT(targets_decide_how_events_start_and_spread)
{
	struct planning *host = planning_on(HOST_PLAIN);

	host->scope.delayed = true;
	assert_false(shown(host, "", 0).enable_on_exec);
	assert_true(shown(host, "", 1).enable_on_exec);

	host = planning_on(HOST_PLAIN);
	host->target.kind = TARGET_CPUS;
	assert_true(shown(host, "", 0).disabled && !shown(host, "", 0).enable_on_exec);
	assert_false(shown(host, "", 1).disabled);
	assert_true(shown(host, "-g", 1).sample_type & PERF_SAMPLE_CALLCHAIN);
	assert_false(host->plan.events[1].attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN);

	host->target = (struct target){ .kind = TARGET_TASKS };
	assert_false(shown(host, "", 0).inherit || host->plan.events[1].attr.perf.inherit);
	assert_true(host->plan.tracking_folded);

	host->target = (struct target){ .kind = TARGET_COMMAND, .per_thread = true };
	assert_false(shown(host, "", 0).sample_type & PERF_SAMPLE_TIME);
	assert_true(shown(host, "-T", 0).sample_type & PERF_SAMPLE_TIME);
	host->scope.needs_time = true;
	assert_true(shown(host, "", 0).sample_type & PERF_SAMPLE_TIME);
	assert_refused(host, "--no-timestamp", "time order");
}

UNIT(counting_asks_for_totals_only)
{
	struct planning *host = planning_on(HOST_PLAIN);

	host->scope.counting = true;

	struct perf_event_attr attr = shown(host, "-e sched:sched_switch,slow", 1);

	assert_int_equal(host->plan.count, 2);
	assert_true(!attr.sample_type && !attr.sample_period && attr.inherit &&
		    attr.enable_on_exec);
	assert_int_equal(attr.read_format,
			 PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
}

UNIT(rates)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_int_equal(first("-F 99").sample_freq, 99);
	assert_int_equal(first("-F max --strict-freq").sample_freq, 50000);
	assert_int_equal(first("-F 50001").sample_freq, 50000);
	assert_int_equal(first("-e cs/freq=60000/").sample_freq, 50000);
	assert_int_equal(first("-n").sample_freq, 0);
	assert_true(first("-F 9 -e sched:sched_switch").freq);
	assert_refused(host, "-F 50001 --strict-freq", "limit of 50000 Hz");
	assert_refused(host, "-F 0", "-F: ");
	assert_refused(host, "-c 0", "-c: ");
	assert_refused(host, "-c 1 -F 1", "-F and -c");
	assert_refused(host, "-c 0x8000000000000000", "2^63");
}

UNIT(the_period_field_never_defeats_a_fixed_period_unasked)
{
	assert_true(first("-e sched:sched_switch").sample_type & PERF_SAMPLE_PERIOD);
	assert_false(first("-e sched:sched_switch -c 10").sample_type & PERF_SAMPLE_PERIOD);
	assert_false(first("-e faults -c 10").sample_type & PERF_SAMPLE_PERIOD);
	assert_true(first("-e faults -c 10 -P").sample_type & PERF_SAMPLE_PERIOD);
	assert_false(first("-e faults --no-period").sample_type & PERF_SAMPLE_PERIOD);
}

UNIT(call_graphs)
{
	struct planning *host = planning_on(HOST_PLAIN);
	struct perf_event_attr attr = first("--call-graph dwarf,64000 -g");

	assert_true(attr.sample_stack_user == 64000 && attr.exclude_callchain_user);
	assert_int_equal(attr.sample_regs_user, REGISTERS_ALL);
	assert_int_equal(first("--call-graph dwarf").sample_stack_user, 8192);
	assert_int_equal(first("--call-graph dwarf,1").sample_stack_user, 8);
	assert_int_equal(first("--call-graph dwarf --call-graph fp").sample_stack_user, 0);
	assert_int_equal(first("--call-graph dwarf --user-regs=sp").sample_regs_user,
			 REGISTERS_UNWIND);
	assert_int_equal(first("--call-graph fp,9").sample_max_stack, 9);
	assert_int_equal(first("--call-graph fp,128").sample_max_stack, 0);
	assert_int_equal(first("--call-graph lbr").branch_sample_type, 0x2c801);
	assert_int_equal(first("--call-graph lbr -b").branch_sample_type, 0x8);
	assert_true(first("-g --user-callchains").exclude_callchain_kernel);
	assert_true(first("-g --kernel-callchains").exclude_callchain_user);
	assert_refused(host, "--call-graph dwarf,65529", "65528");
	assert_refused(host, "--call-graph dwarf,0", "from 1");
	assert_int_equal(first("--call-graph fp,9,defer").sample_max_stack, 9);
	assert_refused(host, "--call-graph fp,later", "later");
}

UNIT(branch_filters_and_registers)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_int_equal(first("-j ANY,u").branch_sample_type, 0x9);
	assert_int_equal(first("-j k").branch_sample_type, 0xa);
	assert_int_equal(first("-j cond,call,priv,counter").branch_sample_type, 0xc2400);
	assert_int_equal(first("-I").sample_regs_intr, REGISTERS_ALL);
	assert_refused(host, "-b -j any", "only once");
	assert_refused(host, "-j any_cal", "did you mean any_call?");
	assert_refused(host, "-I?", " sp");
}

UNIT(clocks)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_false(first("").use_clockid);
	assert_int_equal(first("-k CLOCK_MONOTONIC").clockid, CLOCK_MONOTONIC);
	assert_int_equal(first("-k raw").clockid, CLOCK_MONOTONIC_RAW);
	assert_int_equal(first("-k 7").clockid, CLOCK_BOOTTIME);
	assert_int_equal(first("-k tai").clockid, CLOCK_TAI);
	assert_true(first("-k real").use_clockid);
	assert_refused(host, "-k 2", "not one of");
	host->scope.wall_clock = true;
	assert_int_equal(planned(host, "")[1].attr.perf.clockid, CLOCK_MONOTONIC);
	assert_int_equal(planned(host, "-k boot")[1].attr.perf.clockid, CLOCK_BOOTTIME);
}

UNIT(switching_events_come_last_and_fire_every_time)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_string_equal(planned_names(host, "-F 9 --switch-output-event 9p:* --filter a"),
			    "cycles 9p:9p_req");

	const struct event *events = host->plan.events;

	assert_true(!events[0].switches_output && events[1].switches_output && events[1].filter);
	assert_true(!events[1].attr.perf.freq && events[1].attr.perf.sample_period == 1);
}

static void assert_body(struct planning *host, const char *line, unsigned bit, struct buf *expected)
{
	AUTO(features_done) struct features features = { 0 };

	planned(host, line);
	assert_int_equal(plan_features(&host->plan, &features, &host->err), 0);
	assert_int_equal(features_has(&features, bit), expected != NULL);
	if (!expected)
		return;
	assert_int_equal(features.bodies[bit].size, expected->size);
	assert_memory_equal(features.bodies[bit].data, expected->data, expected->size);
	buf_done(expected);
}

static void add_sized(struct buf *out, const char *text)
{
	buf_add_u64(out, strlen(text));
	buf_add(out, text, strlen(text));
}

UNIT(tracing_data_describes_each_tracepoint_once)
{
	struct buf body = { 0 };

	buf_add(&body, "\027\010\104tracing0.6\0\0\010", 16);
	buf_add_u32(&body, (uint32_t)getpagesize());
	buf_add(&body, "header_page", 12);
	add_sized(&body, "P\n");
	buf_add(&body, "header_event", 13);
	add_sized(&body, "E\n");
	buf_add_u32(&body, 1);
	add_sized(&body, "ID: 1\n");
	buf_add_u32(&body, 2);
	buf_add(&body, "9p", 3);
	buf_add_u32(&body, 1);
	add_sized(&body, "ID: 400\n");
	buf_add(&body, "sched", 6);
	buf_add_u32(&body, 2);
	add_sized(&body, "ID: 301\n");
	add_sized(&body, "ID: 302\n");
	buf_add_zeros(&body, 16);
	assert_body(planning_on(HOST_PLAIN), "-e sched:sched_wakeup/name=x/,*:*",
		    FEATURE_TRACING_DATA, &body);
	assert_body(planning_on(HOST_PLAIN), "-e cs", FEATURE_TRACING_DATA, NULL);
}

UNIT(features_describe_groups_and_pmus)
{
	struct buf body = { 0 };

	buf_add_u32(&body, 1);
	feature_add_string(&body, "{anon_group}");
	buf_add_u32(&body, 1);
	buf_add_u32(&body, 2);
	assert_body(planning_on(HOST_PLAIN), "-e {cs},{cs,faults}", FEATURE_GROUP_DESC, &body);

	buf_add_u32(&body, 2);
	feature_add_string(&body, "cpu_atom");
	feature_add_string(&body, "4-7");
	feature_add_string(&body, "cpu_core");
	feature_add_string(&body, "0-3");
	assert_body(planning_on(HOST_HYBRID), "", FEATURE_HYBRID_TOPOLOGY, &body);
	assert_body(planning_on(HOST_PLAIN), "", FEATURE_HYBRID_TOPOLOGY, NULL);

	buf_add_u32(&body, 1);
	buf_add_u32(&body, 1);
	feature_add_string(&body, "branches");
	feature_add_string(&body, "32");
	feature_add_string(&body, "cpu_core");
	assert_body(planning_on(HOST_HYBRID), "", FEATURE_PMU_CAPS, &body);

	buf_add_u32(&body, 1);
	feature_add_string(&body, "branches");
	feature_add_string(&body, "32");
	assert_body(planning_on(HOST_PLAIN), "", FEATURE_CPU_PMU_CAPS, &body);
	assert_body(planning_on(HOST_PLAIN), "-b", FEATURE_BRANCH_STACK, &body);
	assert_body(planning_on(HOST_PLAIN), "--call-graph lbr", FEATURE_BRANCH_STACK, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_command_has_its_tracking_folded_into_the_first_event),
		cmocka_unit_test(samples_without_sideband_take_48_bytes),
		cmocka_unit_test(the_kernel_gets_what_is_asked_and_the_file_shows_what_is_written),
		cmocka_unit_test(several_events_share_one_trailer),
		cmocka_unit_test(targets_decide_how_events_start_and_spread),
		cmocka_unit_test(counting_asks_for_totals_only),
		cmocka_unit_test(rates),
		cmocka_unit_test(the_period_field_never_defeats_a_fixed_period_unasked),
		cmocka_unit_test(call_graphs),
		cmocka_unit_test(branch_filters_and_registers),
		cmocka_unit_test(clocks),
		cmocka_unit_test(switching_events_come_last_and_fire_every_time),
		cmocka_unit_test(tracing_data_describes_each_tracepoint_once),
		cmocka_unit_test(features_describe_groups_and_pmus),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
