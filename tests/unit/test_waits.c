/* The stages of derive/, fed from memory: random schedules, seen through two rings. */
#include <string.h>

#include "common/record.h"
#include "recorder/derive/deferred.h"
#include "recorder/derive/sleeper_sample.h"
#include "recorder/derive/waits.h"
#include "recorder/engine/drain.h"
#include "unit.h"

enum {
	SEEDS = 200,
	PID = 100,
	THREADS = 5,
	PLACES = 4, /* 0 is for no stack */
	ID = 10,    /* plus the kind of wait */
	WORDS_FIXED = 6,
};

#define COOKIE_MARK ((uint64_t)-640)

struct rig {
	struct stage sink;
	struct schema schema;
	struct stage *stage;
	struct buf rings[2], out;
	uint64_t horizon, seed;
	struct error err;
};

static int collect(struct stage *stage, const void *data, size_t size, struct error *err UNUSED)
{
	struct rig *rig = CONTAINER_OF(stage, struct rig, sink);

	record_for_each(record, data, size)
		assert_true(record_time(record_event(&rig->schema, record), record) >=
			    rig->horizon);
	buf_add(&rig->out, data, size);
	return 0;
}

static int note_round(struct stage *stage, uint64_t horizon, struct error *err UNUSED)
{
	struct rig *rig = CONTAINER_OF(stage, struct rig, sink);

	rig->horizon = MAX(rig->horizon, horizon);
	return 0;
}

static void rig_start(struct rig *rig, uint64_t seed)
{
	static const struct stage_ops ops = { collect, note_round };
	union attr attr = { .perf = { .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP |
						     PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
						     PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN,
				      .sample_id_all = 1 } };

	*rig = (struct rig){ { &ops }, .seed = seed };
	for (uint64_t kind = WAIT_BLOCKED; kind < WAIT_KINDS; kind++)
		assert_int_equal(schema_add_id(&rig->schema,
					       schema_add(&rig->schema, &attr, "wait"), ID + kind),
				 0);
}

static void rig_done(struct rig *rig)
{
	stage_free_chain(rig->stage);
	schema_done(&rig->schema);
	buf_done(&rig->rings[0]);
	buf_done(&rig->rings[1]);
	buf_done(&rig->out);
}

static void start_waits(struct rig *rig, uint64_t thresh_ns)
{
	struct waits_setup setup = { &rig->schema, 0, thresh_ns, .piece_ns = 2 * NS_PER_SEC,
				     .follows_forks = true };

	assert_int_equal(waits_stage_new(&setup, &rig->stage, &rig->err), 0);
	rig->stage->next = &rig->sink;
}

static struct buf *any_ring(struct rig *rig)
{
	return &rig->rings[random_below(&rig->seed, 2)];
}

static void add_sample(struct rig *rig, uint32_t tid, uint64_t time, const uint64_t *chain,
		       size_t length)
{
	struct buf *ring = any_ring(rig);
	struct perf_event_header header = { PERF_RECORD_SAMPLE, 0,
					    (uint16_t)(8 * (WORDS_FIXED + 1 + length)) };

	buf_add(ring, &header, sizeof(header));
	buf_add(ring,
		(uint64_t[]){ ID + WAIT_BLOCKED, 1, (uint64_t)tid << 32 | PID, time, 1, length },
		8 * (size_t)WORDS_FIXED);
	buf_add(ring, chain, 8 * length);
}

static void add_other(struct rig *rig, const void *fixed, size_t size, uint32_t tid, uint64_t time)
{
	record_add(any_ring(rig), rig->schema.events[1], fixed, size, NULL,
		   &(struct record_origin){ PID, tid, 0, time, ID + WAIT_RUNNABLE });
}

static void add_switch(struct rig *rig, uint32_t tid, uint64_t time, uint16_t misc)
{
	struct perf_event_header header = { PERF_RECORD_SWITCH, misc };

	add_other(rig, &header, sizeof(header), tid, time);
}

static void end_round(struct rig *rig, uint64_t horizon)
{
	for (struct buf *ring = rig->rings; ring < rig->rings + 2; ring++)
		assert_int_equal(stage_pass(rig->stage, ring, &rig->err), 0);
	assert_int_equal(stage_round(rig->stage, horizon, &rig->err), 0);
}

static void mark(struct rig *rig, enum waits_mark what, uint64_t time, uint32_t tid)
{
	assert_int_equal(waits_stage_mark(rig->stage, what, time,
					  &(struct thread_id){ PID, (pid_t)tid }, &rig->err),
			 0);
}

struct sums {
	uint64_t ns[THREADS][PLACES][WAIT_KINDS];
	size_t samples;
};

static struct sums sum_output(const struct rig *rig)
{
	struct sums sums = { 0 };

	record_for_each(record, rig->out.data, rig->out.size) {
		struct sample sample;

		if (record->type != PERF_RECORD_SAMPLE)
			continue;
		assert_int_equal(sample_parse(record_event(&rig->schema, record), record, &sample),
				 0);
		assert_in_range(sample.ip, 0, PLACES - 1);
		sums.ns[sample.origin.tid - PID][sample.ip][sample.origin.id - ID] += sample.period;
		sums.samples++;
	}
	return sums;
}

/* What really happens, whether or not the rings tell it. */
struct schedule {
	struct {
		enum wait_kind kind;
		uint64_t place;
	} threads[THREADS];
	struct sums truth;
	uint64_t now;
	bool in_gap;
};

static void pass_time(struct schedule *schedule, uint64_t ns)
{
	schedule->now += ns;
	for (size_t i = 0; i < THREADS; i++)
		if (schedule->threads[i].kind)
			schedule->truth
				.ns[i][schedule->threads[i].place][schedule->threads[i].kind] += ns;
}

static void switch_any(struct rig *rig, struct schedule *schedule)
{
	uint32_t index = (uint32_t)random_below(&rig->seed, THREADS);
	__auto_type thread = &schedule->threads[index];
	bool seen = !schedule->in_gap || random_below(&rig->seed, 2);
	uint16_t misc = 0;

	thread->kind = thread->kind ? WAIT_NONE : WAIT_BLOCKED + random_below(&rig->seed, 2);
	thread->place = random_below(&rig->seed, PLACES);
	if (thread->kind)
		misc = PERF_RECORD_MISC_SWITCH_OUT |
		       (thread->kind == WAIT_RUNNABLE ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0);
	/* A sample alone can be lost, which is no gap. */
	if (seen && thread->kind && thread->place)
		add_sample(rig, PID + index, schedule->now - 1,
			   (uint64_t[]){ PERF_CONTEXT_USER, thread->place }, 2);
	if (seen)
		add_switch(rig, PID + index, schedule->now, misc);
}

static void check_sums(const struct rig *rig, const struct schedule *schedule, bool exact)
{
	struct sums sums = sum_output(rig);
	const uint64_t *got = (const void *)sums.ns, *truth = (const void *)schedule->truth.ns;

	for (size_t i = 0; i < sizeof(sums.ns) / 8; i++)
		assert_in_range(got[i], exact ? truth[i] : 0, truth[i]);
}

/* Ends with a cut at the schedule's last moment. */
static void run_schedule(struct rig *rig, struct schedule *schedule, bool with_gaps)
{
	schedule->now = NS_PER_SEC;
	for (int step = 0; step < 400; step++) {
		pass_time(schedule,
			  10 + random_below(&rig->seed,
					    random_below(&rig->seed, 50) ? NS_PER_MS : NS_PER_SEC));
		if (with_gaps && !random_below(&rig->seed, schedule->in_gap ? 5 : 60)) {
			schedule->in_gap = !schedule->in_gap;
			mark(rig, schedule->in_gap ? WAITS_GAP_BEGINS : WAITS_GAP_ENDS,
			     schedule->now, 0);
		} else if (!random_below(&rig->seed, 80) || step == 399) {
			end_round(rig, schedule->now + 1);
			assert_int_equal(waits_stage_cut(rig->stage, &rig->err), 0);
			assert_true(rig->horizon > schedule->now);
			check_sums(rig, schedule, !with_gaps);
		} else {
			switch_any(rig, schedule);
			if (!random_below(&rig->seed, 10))
				end_round(rig, schedule->now - random_below(&rig->seed, NS_PER_MS));
		}
	}
}

UNIT(totals_are_exact_at_every_cut)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct schedule schedule = { 0 };
		struct rig rig;

		rig_start(&rig, seed);
		start_waits(&rig, (uint64_t[]){ 0, NS_PER_MS, 500 * NS_PER_MS }[seed % 3]);
		run_schedule(&rig, &schedule, false);
		assert_int_equal(waits_stage_stats(rig.stage)->dropped, 0);
		rig_done(&rig);
	}
}

UNIT(loss_invents_no_wait)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct schedule schedule = { 0 };
		struct rig rig;

		rig_start(&rig, seed);
		start_waits(&rig, seed % 2 * NS_PER_SEC);
		run_schedule(&rig, &schedule, true);

		const struct waits_stats *stats = waits_stage_stats(rig.stage);

		assert_true(stats->waits && (stats->gap_ns < NS_PER_SEC || stats->dropped));
		rig_done(&rig);
	}
}

UNIT(the_output_does_not_grow_with_the_switches)
{
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, NS_PER_MS);
	for (uint64_t time = 100; time <= 1000000; time += 100) {
		add_sample(&rig, PID, time, (uint64_t[]){ PERF_CONTEXT_USER, 1 }, 2);
		add_switch(&rig, PID, time + 1, PERF_RECORD_MISC_SWITCH_OUT);
		add_switch(&rig, PID, time + 31, 0);
	}
	end_round(&rig, NS_PER_SEC + 1);
	assert_int_equal(sum_output(&rig).samples, 1);
	assert_int_equal(sum_output(&rig).ns[0][1][WAIT_BLOCKED], 30 * 10000);
	rig_done(&rig);
}

static void add_sleeper(struct rig *rig, uint32_t tid, uint64_t time)
{
	sleeper_add_sample(any_ring(rig), rig->schema.events[0],
			   &(struct sleeper){ PID, tid, time, .pc = 2 });
}

UNIT(a_sleeper_counts_only_if_it_has_not_switched)
{
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, 0);
	mark(&rig, WAITS_PAUSE, 1, 0);
	mark(&rig, WAITS_RESUME, 100, 0);
	add_switch(&rig, PID + 1, 150, PERF_RECORD_MISC_SWITCH_OUT);
	for (uint32_t tid = PID; tid < PID + 4; tid++)
		add_sleeper(&rig, tid, 200);
	add_switch(&rig, PID + 2, 201,
		   PERF_RECORD_MISC_SWITCH_OUT); /* it was only about to sleep */
	mark(&rig, WAITS_THREAD_LEFT, 900, PID + 3);
	mark(&rig, WAITS_PAUSE, 1000, 0);
	end_round(&rig, 5000);
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);

	struct sums sums = sum_output(&rig);

	assert_int_equal(sums.ns[0][2][WAIT_BLOCKED], 900);
	assert_int_equal(sums.ns[1][0][WAIT_BLOCKED], 850);
	assert_int_equal(sums.ns[2][0][WAIT_BLOCKED] + sums.ns[2][2][WAIT_BLOCKED], 799);
	assert_int_equal(sums.samples, 3);
	assert_int_equal(waits_stage_stats(rig.stage)->dropped, 1);
	rig_done(&rig);
}

UNIT(a_wait_from_before_counts_though_no_sleeper_was_found)
{
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, 0);
	mark(&rig, WAITS_PAUSE, 1, 0);
	mark(&rig, WAITS_RESUME, 100, 0);
	add_switch(&rig, PID, 150, 0);
	mark(&rig, WAITS_THREAD_RUNNABLE, 200, PID);
	mark(&rig, WAITS_THREAD_RUNNABLE, 200, PID + 1);
	mark(&rig, WAITS_THREAD_RUNNABLE, 200, PID + 2);
	mark(&rig, WAITS_SEARCH_ENDS, 300, 0);
	add_switch(&rig, PID + 1, 400, 0);
	add_switch(&rig, PID + 3, 400, 0); /* it was not there to be found */
	end_round(&rig, 5000);
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);

	struct sums sums = sum_output(&rig);

	assert_int_equal(sums.ns[0][0][WAIT_BLOCKED], 50);
	assert_int_equal(sums.ns[1][0][WAIT_RUNNABLE], 300);
	assert_int_equal(sums.samples, 2);
	rig_done(&rig);
}

UNIT(a_missed_exit_starts_no_wait_and_a_missed_fork_hides_no_thread)
{
	struct task_record ending = { { PERF_RECORD_EXIT }, PID, 1, PID + 1, 1, 50 };
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, 0);
	add_other(&rig, &ending, sizeof(ending), PID + 1, 50);
	mark(&rig, WAITS_GAP_BEGINS, 100, 0);
	mark(&rig, WAITS_GAP_ENDS, 200, 0);
	add_switch(&rig, PID, 300, PERF_RECORD_MISC_SWITCH_OUT);
	mark(&rig, WAITS_THREAD_GONE, 400, PID);
	for (uint64_t time = NS_PER_SEC; time <= 20 * NS_PER_SEC; time += NS_PER_SEC) {
		add_switch(&rig, PID + 1, time, PERF_RECORD_MISC_SWITCH_OUT);
		add_switch(&rig, PID + 1, time + 1, 0);
		end_round(&rig, time + 100);
	}
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);
	assert_int_equal(sum_output(&rig).ns[0][0][WAIT_BLOCKED], 0);
	assert_int_equal(sum_output(&rig).ns[1][0][WAIT_BLOCKED], 10);
	rig_done(&rig);
}

UNIT(each_living_thread_is_listed_once)
{
	struct task_record ending = { { PERF_RECORD_EXIT }, PID, 1, PID, 1, 50 };
	struct task_record birth = { { PERF_RECORD_FORK }, PID, PID, PID + 2, PID + 1, 1000 };
	AUTO(thread_list_done) struct thread_list threads = { 0 };
	uint64_t from = 0;
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, 0);
	for (pid_t tid = PID; tid < PID + 2; tid++)
		assert_int_equal(waits_stage_add_thread(rig.stage, (struct thread_id){ PID, tid }),
				 0);
	add_other(&rig, &ending, sizeof(ending), PID, 50);
	add_other(&rig, &birth, sizeof(birth), PID + 1, 1000);
	for (size_t round = 1; round <= 2; round++) {
		end_round(&rig, 1000 * round);
		assert_int_equal(waits_stage_list_born(rig.stage, &from, &threads), 0);
		assert_int_equal(threads.count, round);
		assert_int_equal(threads.items[round - 1].tid, PID + round);
	}
	rig_done(&rig);
}

UNIT(sums_come_before_the_exit_and_nothing_after_it)
{
	struct task_record ending = { { PERF_RECORD_EXIT }, PID, 1, PID, 1, 50 };
	struct rig rig;

	rig_start(&rig, 0);
	start_waits(&rig, NS_PER_SEC);
	add_switch(&rig, PID, 10, PERF_RECORD_MISC_SWITCH_OUT);
	add_switch(&rig, PID, 30, 0);
	add_other(&rig, &ending, sizeof(ending), PID, 50);
	add_switch(&rig, PID, 60, PERF_RECORD_MISC_SWITCH_OUT);
	end_round(&rig, 1000);
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);
	assert_int_equal(sum_output(&rig).samples, 1);
	assert_int_equal(sum_output(&rig).ns[0][0][WAIT_BLOCKED], 20);
	record_for_each(record, rig.out.data, rig.out.size)
		if (record->type == PERF_RECORD_SAMPLE)
			assert_int_equal(record_time(rig.schema.events[0], record), 49);
	rig_done(&rig);
}

/* Each stay in the kernel has samples before and after its chain, which says what its cookie is.
 * Every seventh chain is lost. */
static size_t add_stay(struct rig *rig, uint64_t cookie, uint64_t *now)
{
	uint32_t tid = PID + (uint32_t)random_below(&rig->seed, THREADS);
	size_t count = 1 + random_below(&rig->seed, 3),
	       before = 1 + random_below(&rig->seed, count);
	uint64_t chain[] = { PERF_RECORD_CALLCHAIN_DEFERRED, cookie, 1, cookie };

	for (size_t i = 1; i <= count; i++) {
		add_sample(rig, tid, ++*now,
			   (uint64_t[]){ PERF_CONTEXT_KERNEL, cookie, COOKIE_MARK, cookie }, 4);
		if (i == before && cookie % 7)
			add_other(rig, chain, sizeof(chain), tid, ++*now);
		if (!random_below(&rig->seed, 5))
			end_round(rig, *now - random_below(&rig->seed, 3));
	}
	return count;
}

UNIT(deferred_chains_join_their_own_samples)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		uint64_t now = 10;
		size_t count = 0;
		struct rig rig;

		rig_start(&rig, seed);
		assert_int_equal(
			deferred_stage_new(&rig.schema, seed % 2 * 4, &rig.stage, &rig.err), 0);
		rig.stage->next = &rig.sink;
		for (uint64_t cookie = 1; cookie < 50; cookie++)
			count += add_stay(&rig, cookie, &now);
		end_round(&rig, now);
		assert_int_equal(stage_flush(rig.stage, &rig.err), 0);

		const struct deferred_stats *stats = deferred_stage_stats(rig.stage);

		assert_int_equal(stats->joined + stats->unjoined, count);
		assert_true(seed % 2 || !stats->late);
		record_for_each(record, rig.out.data, rig.out.size) {
			struct sample sample;

			assert_int_equal(sample_parse(rig.schema.events[0], record, &sample), 0);

			uint64_t cookie = sample.chain[1];
			uint64_t whole[] = { PERF_CONTEXT_KERNEL, cookie, PERF_CONTEXT_USER,
					     cookie };

			assert_int_equal(sample.chain_length, cookie % 7 ? 4 : 2);
			assert_memory_equal(sample.chain, whole, 8 * sample.chain_length);
			count--;
		}
		assert_int_equal(count, 0);
		rig_done(&rig);
	}
}

static uint64_t full_since(size_t switches, bool lends)
{
	static const struct stage_ops ops;
	static struct perf_event_mmap_page control;
	static struct drain drain;
	struct stage end = { &ops };
	struct rig rig;

	rig_start(&rig, 0);
	for (uint64_t time = 1; rig.rings[0].size < 32 * switches; time++)
		add_switch(&rig, PID, time, 0);
	buf_add_zeros(&rig.rings[0], 64 * KIB);
	control = (struct perf_event_mmap_page){ .data_head = 32 * switches };
	drain = (struct drain){ &rig.schema, &end, .lends = lends, .watches_room = true };

	struct ring ring = { &control, rig.rings[0].data, 64 * KIB };

	assert_int_equal(drain_round(&drain, &ring, 1, UINT64_MAX, &rig.err), 0);
	assert_in_range(drain.full_since, drain.full_since ? drain.newest_time * 3 / 4 : 0,
			drain.newest_time);
	rig_done(&rig);
	return drain.full_since;
}

UNIT(the_drain_tells_when_a_ring_was_full)
{
	for (int lends = 0; lends < 2; lends++) {
		assert_false(full_since(2000, lends));
		assert_true(full_since(2047, lends));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(totals_are_exact_at_every_cut),
		cmocka_unit_test(loss_invents_no_wait),
		cmocka_unit_test(the_output_does_not_grow_with_the_switches),
		cmocka_unit_test(a_sleeper_counts_only_if_it_has_not_switched),
		cmocka_unit_test(a_wait_from_before_counts_though_no_sleeper_was_found),
		cmocka_unit_test(a_missed_exit_starts_no_wait_and_a_missed_fork_hides_no_thread),
		cmocka_unit_test(each_living_thread_is_listed_once),
		cmocka_unit_test(sums_come_before_the_exit_and_nothing_after_it),
		cmocka_unit_test(deferred_chains_join_their_own_samples),
		cmocka_unit_test(the_drain_tells_when_a_ring_was_full),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
