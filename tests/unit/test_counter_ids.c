/* The id stage, on sites that are made up: no event is opened. */
#include <string.h>

#include "common/record.h"
#include "common/sideband_kinds.h"
#include "recorder/counters/ids.h"
#include "unit.h"

enum {
	SAMPLED,
	TRACKING,
};

/* The first id of each site. Its tracking event has the next. */
enum {
	EARLY = 10,
	EARLY_ON_CPU_1 = 20,
	OTHER_EARLY = 30,
	LATE = 40,
	REOPENED = 50,
};

struct rig {
	struct stage sink;
	struct buf out;
	struct target target;
	struct plan plan;
	struct sources sources;
	struct sites sites;
	struct ids *ids;
	struct error err;
	uint64_t time;
};

static int keep(struct stage *stage, const void *data, size_t size, struct error *err UNUSED)
{
	buf_add(&CONTAINER_OF(stage, struct rig, sink)->out, data, size);
	return 0;
}

static const struct stage_ops sink_ops = { .records = keep };

static void set_ids(struct site *site, uint64_t id)
{
	for (int i = SAMPLED; i <= TRACKING; i++) {
		site->counters[i].fd = dup(STDERR_FILENO);
		site->counters[i].id = id + (uint64_t)i;
	}
}

static void add_site(struct rig *rig, int cpu, uint64_t id)
{
	struct site *site = sites_add(&rig->sites, 1, cpu);

	assert_non_null(site);
	site->late = id == LATE;
	set_ids(site, id);
}

static int set_up(void **state)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	rig->sink.ops = &sink_ops;
	rig->target = (struct target){ .kind = TARGET_TASKS, .inherit = true, .every_cpu = true };

	struct plan_scope scope = { .target = &rig->target,
				    .sideband_asked = SIDEBAND_TASK,
				    .sideband_written = SIDEBAND_TASK };

	assert_int_equal(plan_make_one("page-faults/period=1/", &scope, &rig->plan, &rig->err), 0);
	assert_int_equal(sources_init(&rig->sources, &rig->plan, &rig->target, false, &rig->err),
			 0);
	rig->sites = (struct sites){ &rig->sources, .any_late = true };
	add_site(rig, 0, EARLY);
	add_site(rig, 1, EARLY_ON_CPU_1);
	add_site(rig, 0, OTHER_EARLY);
	add_site(rig, 0, LATE);
	assert_int_equal(ids_new(&rig->sites, &rig->ids, &rig->err), 0);
	ids_stage(rig->ids)->next = &rig->sink;
	*state = rig;
	return 0;
}

static int tear_down(void **state)
{
	struct rig *rig = *state;

	ids_free(rig->ids);
	sites_done(&rig->sites);
	sources_done(&rig->sources);
	plan_done(&rig->plan);
	buf_done(&rig->out);
	free(rig);
	return 0;
}

static bool passes(struct rig *rig, const void *data, size_t size)
{
	buf_clear(&rig->out);
	assert_int_equal(stage_records(ids_stage(rig->ids), data, size, &rig->err), 0);
	return rig->out.size == size;
}

static bool sample_passes(struct rig *rig, uint32_t tid, uint64_t id)
{
	const struct schema_event *event = ids_schema(rig->ids)->events[0];
	uint64_t words[8] = { 0 };
	struct perf_event_header header = { PERF_RECORD_SAMPLE, 0, event->fixed_size };

	memcpy(words, &header, sizeof(header));
	words[event->id_at / 8] = id;
	words[event->tid_at / 8] = (uint64_t)tid << 32 | 1;
	words[event->time_at / 8] = ++rig->time;
	assert_int_equal(ids_record_time(rig->ids, record_at(words, 0)), rig->time);
	return passes(rig, words, header.size);
}

static bool task_passes(struct rig *rig, uint32_t type, uint32_t writer, uint32_t tid, uint64_t id)
{
	AUTO(buf_done) struct buf record = { 0 };
	struct task_record task = { { type }, 1, 1, tid, writer, ++rig->time };

	record_add(&record, ids_schema(rig->ids)->events[0], &task, sizeof(task), NULL,
		   &(struct record_origin){ 1, writer, 0, rig->time, id + TRACKING });
	return passes(rig, record.data, record.size);
}

static void test_the_first_copy_seen_wins_for_each_thread_and_cpu(void **state)
{
	assert_true(sample_passes(*state, 7, EARLY));
	assert_false(sample_passes(*state, 7, LATE));
	assert_true(sample_passes(*state, 7, EARLY));
	assert_true(sample_passes(*state, 7, EARLY_ON_CPU_1));
	assert_true(sample_passes(*state, 8, LATE));
	assert_false(sample_passes(*state, 8, EARLY));
}

static void test_sideband_is_chosen_apart_from_samples(void **state)
{
	assert_true(sample_passes(*state, 7, EARLY));
	assert_true(task_passes(*state, PERF_RECORD_FORK, 7, 8, LATE));
	assert_false(task_passes(*state, PERF_RECORD_FORK, 7, 8, EARLY));
}

static void test_a_reused_tid_chooses_afresh(void **state)
{
	assert_true(sample_passes(*state, 7, LATE));
	assert_true(task_passes(*state, PERF_RECORD_FORK, 2, 7, EARLY));
	assert_true(sample_passes(*state, 7, EARLY));
}

static void test_a_fork_drained_after_its_child_keeps_the_choice(void **state)
{
	struct rig *rig = *state;

	rig->time = 100;
	assert_true(sample_passes(rig, 7, LATE));
	rig->time = 50;
	assert_true(task_passes(rig, PERF_RECORD_FORK, 2, 7, EARLY));
	assert_false(sample_passes(rig, 7, EARLY));
}

static void test_a_thread_is_forgotten_a_round_after_its_exit(void **state)
{
	struct rig *rig = *state;

	assert_true(sample_passes(rig, 7, LATE));
	assert_true(task_passes(rig, PERF_RECORD_EXIT, 7, 7, LATE));
	stage_round(ids_stage(rig->ids), 0, &rig->err);
	assert_false(task_passes(rig, PERF_RECORD_EXIT, 7, 7, EARLY));
	assert_false(sample_passes(rig, 7, EARLY));
	stage_round(ids_stage(rig->ids), 0, &rig->err);
	assert_true(sample_passes(rig, 7, EARLY));
}

static void test_two_early_copies_are_never_repeats(void **state)
{
	assert_true(sample_passes(*state, 7, EARLY));
	assert_true(sample_passes(*state, 7, OTHER_EARLY));
}

static void test_a_reopened_site_keeps_its_declared_id(void **state)
{
	struct rig *rig = *state;
	const struct schema_event *event = ids_schema(rig->ids)->events[0];
	struct site *site = rig->sites.items[1];

	fd_close(&site->counters[SAMPLED].fd);
	fd_close(&site->counters[TRACKING].fd);
	set_ids(site, REOPENED);
	assert_int_equal(ids_add_site(rig->ids, site, &rig->err), 0);
	assert_true(sample_passes(rig, 7, REOPENED));
	assert_int_equal(record_origin(event, record_at(rig->out.data, 0)).id, EARLY_ON_CPU_1);
	assert_true(task_passes(rig, PERF_RECORD_EXIT, 7, 7, REOPENED));
	assert_int_equal(record_origin(event, record_at(rig->out.data, 0)).id,
			 EARLY_ON_CPU_1 + TRACKING);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIGGED(test_the_first_copy_seen_wins_for_each_thread_and_cpu),
		RIGGED(test_sideband_is_chosen_apart_from_samples),
		RIGGED(test_a_reused_tid_chooses_afresh),
		RIGGED(test_a_fork_drained_after_its_child_keeps_the_choice),
		RIGGED(test_a_thread_is_forgotten_a_round_after_its_exit),
		RIGGED(test_two_early_copies_are_never_repeats),
		RIGGED(test_a_reopened_site_keeps_its_declared_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
