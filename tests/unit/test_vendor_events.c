/* libpfm4 is made to take this host for a Skylake, whose codes are in Intel's manual. */
#include "planning.h"
#include "unit.h"

static struct planning *skylake(void)
{
	struct planning *host = planning_on(HOST_PLAIN);

	setenv("LIBPFM_FORCE_PMU", "skl", 1);
#if defined(__x86_64__)
	if (planning_try(host, "--pfm-events inst_retired") != -ENOSYS)
		return host;
#endif
	print_message("needs libpfm4 with its x86 tables\n");
	skip();
	return host;
}

UNIT(a_vendor_name_takes_modifiers_and_terms)
{
	struct planning *host = skylake();
	const struct event *events =
		planned(host, "-e "
			      "BR_INST_RETIRED.NEAR_TAKEN:k,br_inst_retired.near_taken/cmask=2/"
			      ",cpu/br_inst_retired.near_taken,period=9/");

	assert_string_equal(events[0].name, "BR_INST_RETIRED.NEAR_TAKEN:k");
	assert_true(events[0].attr.perf.type == 4 && events[0].attr.perf.exclude_user);
	assert_int_equal(events[0].attr.perf.config, 0x20c4);
	assert_int_equal(events[1].attr.perf.config, 0x20020c4);
	assert_int_equal(events[2].attr.perf.config, 0x20c4);
	assert_int_equal(events[2].attr.perf.sample_period, 9);
	assert_refused(host, "-e br_inst_retired.nonsense", "libpfm4 refuses");
	assert_refused(host, "-e no_such.thing", "unknown event");
}

UNIT(pfm_events_have_their_own_syntax)
{
	struct planning *host = skylake();
	const struct event *events =
		planned(host, "-c 5 --pfm-events "
			      "{br_inst_retired:near_taken:u:period=7,inst_retired:any_p:precise=1}"
			      ",inst_retired:any_p:freq=11");

	assert_true(events[0].attr.perf.exclude_kernel && events[0].levels_given);
	assert_int_equal(events[0].attr.perf.sample_period, 7);
	assert_true(events[1].leader == 0 && events[1].attr.perf.config == 0xc0);
	assert_true(events[1].attr.perf.sample_period == 5 && events[1].attr.perf.precise_ip == 1);
	assert_true(events[2].leader == 2 && events[2].attr.perf.freq);
	assert_int_equal(events[2].attr.perf.size, 128);
	assert_refused(host, "--pfm-events inst_retired,nothing", "no event 'nothing'");
	assert_refused(host, "--pfm-events {inst_retired", "'}'");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_vendor_name_takes_modifiers_and_terms),
		cmocka_unit_test(pfm_events_have_their_own_syntax),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
