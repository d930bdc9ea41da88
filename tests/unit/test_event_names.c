/* The encodings here are literal, from the kernel's ABI, and share nothing with the tables. */
#include <stdio.h>
#include <string.h>

#include "planning.h"
#include "recorder/events/catalog.h"
#include "unit.h"

struct encoding {
	const char *name;
	uint64_t config;
};

static void assert_encodings(uint32_t type, const struct encoding *encodings, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char line[128];

		snprintf(line, sizeof(line), "-e %s", encodings[i].name);

		const struct event *event = planned(planning_on(HOST_PLAIN), line);

		assert_string_equal(event->name, encodings[i].name);
		if (event->attr.perf.type != type || event->attr.perf.config != encodings[i].config)
			fail_msg("%s is %u:%#llx", event->name, event->attr.perf.type,
				 event->attr.perf.config);
	}
}

UNIT(hardware_events)
{
	static const struct encoding encodings[] = {
		{ "cycles", 0 },
		{ "cpu-cycles", 0 },
		{ "instructions", 1 },
		{ "cache-references", 2 },
		{ "cache-misses", 3 },
		{ "branches", 4 },
		{ "branch-instructions", 4 },
		{ "branch-misses", 5 },
		{ "bus-cycles", 6 },
		{ "stalled-cycles-frontend", 7 },
		{ "idle-cycles-frontend", 7 },
		{ "stalled-cycles-backend", 8 },
		{ "idle-cycles-backend", 8 },
		{ "ref-cycles", 9 },
	};

	assert_encodings(0, encodings, ARRAY_SIZE(encodings));
}

UNIT(software_events)
{
	static const struct encoding encodings[] = {
		{ "cpu-clock", 0 },      { "task-clock", 1 },       { "page-faults", 2 },
		{ "faults", 2 },         { "context-switches", 3 }, { "cs", 3 },
		{ "cpu-migrations", 4 }, { "migrations", 4 },       { "minor-faults", 5 },
		{ "major-faults", 6 },   { "alignment-faults", 7 }, { "emulation-faults", 8 },
		{ "dummy", 9 },          { "bpf-output", 10 },      { "cgroup-switches", 11 },
	};

	assert_encodings(1, encodings, ARRAY_SIZE(encodings));
}

UNIT(cache_events)
{
	static const struct encoding encodings[] = {
		{ "L1-dcache-loads", 0x0 },
		{ "L1-dcache-load-misses", 0x10000 },
		{ "L1-dcache-stores", 0x100 },
		{ "L1-dcache-store-misses", 0x10100 },
		{ "L1-dcache-prefetches", 0x200 },
		{ "L1-dcache-prefetch-misses", 0x10200 },
		{ "L1-icache-loads", 0x1 },
		{ "L1-icache-load-misses", 0x10001 },
		{ "L1-icache-prefetches", 0x201 },
		{ "L1-icache-prefetch-misses", 0x10201 },
		{ "LLC-loads", 0x2 },
		{ "LLC-load-misses", 0x10002 },
		{ "LLC-stores", 0x102 },
		{ "LLC-store-misses", 0x10102 },
		{ "LLC-prefetches", 0x202 },
		{ "LLC-prefetch-misses", 0x10202 },
		{ "dTLB-loads", 0x3 },
		{ "dTLB-load-misses", 0x10003 },
		{ "dTLB-stores", 0x103 },
		{ "dTLB-store-misses", 0x10103 },
		{ "dTLB-prefetches", 0x203 },
		{ "dTLB-prefetch-misses", 0x10203 },
		{ "iTLB-loads", 0x4 },
		{ "iTLB-load-misses", 0x10004 },
		{ "branch-loads", 0x5 },
		{ "branch-load-misses", 0x10005 },
		{ "node-loads", 0x6 },
		{ "node-load-misses", 0x10006 },
		{ "node-stores", 0x106 },
		{ "node-store-misses", 0x10106 },
		{ "node-prefetches", 0x206 },
		{ "node-prefetch-misses", 0x10206 },
	};

	assert_encodings(3, encodings, ARRAY_SIZE(encodings));
}

UNIT(every_spelling_of_a_cache_event)
{
	static const struct encoding encodings[] = {
		{ "L1-dcache", 0x0 },
		{ "l1-d-read", 0x0 },
		{ "l1d-write", 0x100 },
		{ "L1-data-speculative-read", 0x200 },
		{ "l1-i-speculative-load-miss", 0x10201 },
		{ "l1i-refs", 0x1 },
		{ "L1-instruction-Reference", 0x1 },
		{ "L2-ops", 0x2 },
		{ "d-tlb-store-access", 0x103 },
		{ "Data-TLB-misses-store", 0x10103 },
		{ "i-tlb-misses", 0x10004 },
		{ "Instruction-TLB", 0x4 },
		{ "branch", 0x5 },
		{ "branches-loads", 0x5 },
		{ "bpu-miss", 0x10005 },
		{ "btb-load", 0x5 },
		{ "bpc", 0x5 },
		{ "llc-load-misses", 0x10002 },
	};

	assert_encodings(3, encodings, ARRAY_SIZE(encodings));
}

UNIT(raw_codes)
{
	static const struct encoding encodings[] = {
		{ "r1a8", 0x1a8 },
		{ "r0", 0 },
		{ "rFFFFFFFFFFFFFFFF", UINT64_MAX },
		{ "cpu/r1a8/", 0x1a8 },
		{ "cpu/r0x1a8/", 0x1a8 },
		{ "4:0x1a8", 0x1a8 },
	};

	assert_encodings(4, encodings, ARRAY_SIZE(encodings));
	assert_refused(planning_on(HOST_PLAIN), "-e r11112222333344445", "unknown event");
}

UNIT(an_operation_that_a_cache_lacks_is_refused)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_refused(host, "-e L1-icache-stores", "L1-icache has no stores");
	assert_refused(host, "-e iTLB-store-misses", "iTLB has no stores");
	assert_refused(host, "-e iTLB-prefetches", "iTLB has no prefetches");
	assert_refused(host, "-e branch-stores", "branch has no stores");
	assert_refused(host, "-e branch-prefetch-misses", "branch has no prefetches");
	assert_refused(host, "-e LLC-loads-stores", "unknown event");
	assert_refused(host, "-e LLC-", "unknown event");
}

UNIT(a_typo_gets_the_nearest_name)
{
	struct planning *host = planning_on(HOST_PLAIN);

	assert_refused(host, "-e major-fault", "did you mean major-faults?");
	assert_true(host->err.usage);
	assert_refused(host, "-e cyclse:u", "did you mean cycles?");
	assert_refused(host, "-e L1-dcache-lod-misses", "did you mean L1-dcache-load-misses?");
	assert_refused(host, "-e mem-lods", "did you mean cpu/mem-loads/?");
	assert_refused(host, "-e cpv/event=1/", "did you mean cpu?");
	assert_refused(host, "-e cpu/umaks=1/", "did you mean umask?");
	assert_refused(host, "-e cs/perod=1/", "did you mean period?");
	assert_refused(host, "-e sched:sched_swich", "did you mean sched:sched_switch?");
	assert_refused(host, "-e sched_switch", "did you mean sched:sched_switch?");
	assert_refused(host, "-e zzzzzzzz", "'lrec events'");
	assert_refused(host, "-e duration_time", "cpu-clock");
}

static int list_entry(void *context, const struct catalog_entry *entry)
{
	buf_printf(context, "%s ", entry->name);
	return 0;
}

UNIT(the_catalog_lists_each_kind)
{
	struct planning *host = planning_on(HOST_PLAIN);
	AUTO(buf_done) struct buf names = { 0 };

	assert_int_equal(catalog_for_each(&host->scope, CATALOG_PMU | CATALOG_TRACEPOINT,
					  list_entry, &names, &host->err),
			 0);
	assert_string_equal(buf_text(&names),
			    "cpu/broken/ cpu/mem-loads/ cpu/open-ended/ cpu/slow/ "
			    "uncore_imc_2/cas_count/ uncore_imc_10/cas_count/ 9p:9p_req "
			    "ftrace:function sched:sched_switch sched:sched_wakeup ");
}

static int plan_entry(void *context, const struct catalog_entry *entry)
{
	struct planning *host = planning_on(HOST_PLAIN);

	++*(int *)context;
	return plan_make_one(entry->name, &host->scope, &host->plan, &host->err);
}

UNIT(every_generic_name_in_the_catalog_can_be_planned)
{
	struct planning *host = planning_on(HOST_PLAIN);
	int count = 0;

	assert_int_equal(catalog_for_each(&host->scope,
					  CATALOG_HARDWARE | CATALOG_SOFTWARE | CATALOG_CACHE,
					  plan_entry, &count, &host->err),
			 0);
	assert_int_equal(count, 10 + 12 + 32);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hardware_events),
		cmocka_unit_test(software_events),
		cmocka_unit_test(cache_events),
		cmocka_unit_test(every_spelling_of_a_cache_event),
		cmocka_unit_test(raw_codes),
		cmocka_unit_test(an_operation_that_a_cache_lacks_is_refused),
		cmocka_unit_test(a_typo_gets_the_nearest_name),
		cmocka_unit_test(the_catalog_lists_each_kind),
		cmocka_unit_test(every_generic_name_in_the_catalog_can_be_planned),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
