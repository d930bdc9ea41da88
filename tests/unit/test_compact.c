/* The compact stage, fed from memory: random histories, and what this machine cannot record. */
#include <string.h>
#include <sys/mman.h>

#include "history.h"
#include "recorder/compact/compact.h"
#include "recorder/compact/emit.h"
#include "recorder/sideband/prune.h"
#include "unit.h"

#define SEEDS 300

struct rig {
	struct stage sink;
	struct schema schema;
	struct stage *compactor;
	const struct schema *written;
	struct buf in, out;
	uint64_t horizon;
	struct error err;
};

static int collect(struct stage *stage, const void *data, size_t size, struct error *err UNUSED)
{
	struct rig *rig = CONTAINER_OF(stage, struct rig, sink);

	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(rig->written, record);
		uint64_t time = record_time(event, record);

		assert_true(record->type == PERF_RECORD_SAMPLE ||
			    record_has_exact_size(event, record));
		assert_true(!time || time >= rig->horizon);
	}
	buf_add(&rig->out, data, size);
	return 0;
}

static int note_round(struct stage *stage, uint64_t horizon, struct error *err UNUSED)
{
	CONTAINER_OF(stage, struct rig, sink)->horizon = horizon;
	return 0;
}

static void rig_start(struct rig *rig, uint64_t interval_ns, size_t stacks_cap)
{
	static const struct stage_ops ops = { collect, note_round };
	struct compact_setup setup = { &rig->schema, .interval_ns = interval_ns,
				       .stacks_cap = stacks_cap };

	rig->schema.events[0]->attr.perf.mmap2 = 1;
	rig->sink.ops = &ops;
	assert_int_equal(compact_stage_new(&setup, &rig->compactor, &rig->err), 0);
	rig->compactor->next = &rig->sink;
	rig->written = compact_stage_schema(rig->compactor);
}

static void rig_done(struct rig *rig)
{
	stage_free_chain(rig->compactor);
	schema_done(&rig->schema);
	buf_done(&rig->in);
	buf_done(&rig->out);
}

/* As from two rings: each round gives every other record first. */
static void feed_in_rounds(struct rig *rig, struct stage *first, uint64_t *seed)
{
	AUTO(buf_done) struct buf late = { 0 };

	record_for_each(record, rig->in.data, rig->in.size) {
		uint64_t time = record_time(rig->schema.events[0], record);

		if (!random_below(seed, 30)) {
			assert_int_equal(
				late.size ? stage_records(first, late.data, late.size, &rig->err)
					  : 0,
				0);
			assert_int_equal(stage_round(first, time, &rig->err), 0);
			buf_clear(&late);
		}
		if (time && random_below(seed, 2))
			buf_add(&late, record, record->size);
		else
			assert_int_equal(stage_records(first, record, record->size, &rig->err), 0);
	}
	assert_int_equal(late.size ? stage_records(first, late.data, late.size, &rig->err) : 0, 0);
	assert_int_equal(stage_flush(first, &rig->err), 0);
}

/* Sums the periods by the task's name, the leaf, and the callers that lie in a mapping. */
static void weigh(const struct schema *schema, const struct buf *records, enum model_reader reader,
		  struct key_table *weights)
{
	AUTO(buf_done) struct buf frames = { 0 };
	AUTO(buf_done) struct buf stack = { 0 };

	model_read(schema, records, reader, &frames);

	const struct attribution *all = (const void *)frames.data;
	size_t count = frames.size / sizeof(*all);

	for (size_t i = 0; i < count; i++) {
		struct attribution frame = all[i];

		frame.time = frame.period = 0;
		if (!stack.size || *frame.file)
			buf_add(&stack, &frame, sizeof(frame));
		if (i + 1 < count && all[i + 1].time == all[i].time)
			continue;
		key_table_get(weights, stack.data, stack.size)->value += all[i].period;
		buf_clear(&stack);
	}
}

static void check_weights(const struct rig *rig, uint64_t seed)
{
	AUTO(key_table_done) struct key_table full = { 0 };

	weigh(&rig->schema, &rig->in, FORGETS_NOTHING, &full);
	for (enum model_reader reader = 0; reader <= FORGETS_ON_EXEC; reader++) {
		AUTO(key_table_done) struct key_table folded = { 0 };

		weigh(rig->written, &rig->out, reader, &folded);
		assert_int_equal(folded.places.count, full.places.count);
		key_table_for_each(
			entry, &full) if (key_table_get(&folded, entry->key, entry->size)->value !=
					  entry->value)
			fail_msg("seed %llu, reader %d", (unsigned long long)seed, reader);
	}
}

static uint64_t count_merged(const struct rig *rig)
{
	uint64_t merged = 0;

	record_for_each(record, rig->out.data, rig->out.size)
		merged += record->type == PERF_RECORD_SAMPLE &&
			  id_is_merged(record_origin(rig->written->events[0], record).tid);
	return merged;
}

UNIT(every_stack_keeps_its_names_and_its_weight)
{
	uint64_t merged = 0, folded = 0, early = 0;

	for (uint64_t number = 0; number < SEEDS; number++) {
		uint64_t seed = number;
		struct history_rules rules = { .steps = 100 + random_below(&seed, 900),
					       .reuse_ids = random_below(&seed, 2),
					       .odd_exits = random_below(&seed, 2),
					       .old_frames = random_below(&seed, 4),
					       .slow = random_below(&seed, 2) };
		AUTO(rig_done) struct rig rig = { 0 };
		struct stage *pruner = NULL;

		rules.strays = rules.old_frames && !random_below(&seed, 3);
		history_schema(&rig.schema, &rules);
		history_make(&seed, &rig.schema, &rules, &rig.in);
		rig_start(&rig, (rules.slow ? HISTORY_SLOW_NS : 1) << (4 + random_below(&seed, 10)),
			  random_below(&seed, 4) ? COMPACT_STACKS_CAP : 4 * KIB);
		if (random_below(&seed, 2))
			assert_int_equal(
				prune_stage_new(&rig.schema, rig.compactor, &pruner, &rig.err), 0);
		feed_in_rounds(&rig, pruner ?: rig.compactor, &seed);
		if (pruner)
			pruner->ops->free(pruner);
		check_weights(&rig, number);

		const struct compact_stats *stats = compact_stage_stats(rig.compactor);

		merged += count_merged(&rig);
		folded += stats->samples_in - stats->samples_out;
		early += stats->ended_early;
	}
	assert_true(merged > SEEDS && folded > SEEDS && early > 0);
}

#define PID 100
#define FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD)

static void begin(struct rig *rig, struct perf_event_attr attr)
{
	attr.sample_type |= FIELDS;
	attr.sample_id_all = 1;
	assert_non_null(schema_add(&rig->schema, &(union attr){ .perf = attr }, "made-up"));
	rig_start(rig, NS_PER_SEC, COMPACT_STACKS_CAP);
}

static void put(struct rig *rig, uint64_t time, const void *fixed, size_t size, const char *text)
{
	record_add(&rig->in, rig->schema.events[0], fixed, size, text,
		   &(struct record_origin){ PID, PID, .time = time });
}

static void put_mapping(struct rig *rig, uint64_t time, uint64_t start, uint64_t length,
			uint64_t offset, const char *path)
{
	struct mmap2_record record = { { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
				       PID,
				       PID,
				       start,
				       length,
				       offset,
				       .prot = PROT_EXEC };

	put(rig, time, &record, sizeof(record), path);
}

static void put_sample(struct rig *rig, uint64_t time, uint64_t ip, uint64_t period,
		       const uint64_t *rest, size_t count)
{
	struct perf_event_header header = { PERF_RECORD_SAMPLE,
					    ip >> 63 ? PERF_RECORD_MISC_KERNEL
						     : PERF_RECORD_MISC_USER,
					    (uint16_t)(40 + 8 * count) };

	buf_add(&rig->in, &header, sizeof(header));
	buf_add(&rig->in, (uint64_t[]){ ip, (uint64_t)PID << 32 | PID, time, period }, 32);
	if (count)
		buf_add(&rig->in, rest, 8 * count);
}

static void finish(struct rig *rig)
{
	assert_int_equal(stage_records(rig->compactor, rig->in.data, rig->in.size, &rig->err), 0);
	assert_int_equal(stage_flush(rig->compactor, &rig->err), 0);
}

static const void *nth_of(const struct rig *rig, uint32_t type, size_t index)
{
	record_for_each(record, rig->out.data, rig->out.size)
		if (record->type == type && !index--)
			return record;
	return NULL;
}

static struct sample nth_sample(const struct rig *rig, size_t index)
{
	const struct perf_event_header *record = nth_of(rig, PERF_RECORD_SAMPLE, index);
	struct sample sample = { 0 };

	assert_true(record && sample_parse(rig->written->events[0], record, &sample) == 0);
	return sample;
}

UNIT(the_link_register_of_arm64_moves_as_a_frame_does)
{
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ .sample_type = PERF_SAMPLE_REGS_USER,
					      .sample_regs_user = 1 << 30 });
	put_mapping(&rig, 1, 0x10000, 0x1000, 0x3000, "/app");
	put_sample(&rig, 2, 0x10010, 5, (uint64_t[]){ PERF_SAMPLE_REGS_ABI_64, 0x10020 }, 2);
	put_mapping(&rig, 3, 0x70000, 0x1000, 0x3000, "/app");
	put_sample(&rig, 4, 0x70010, 6, (uint64_t[]){ PERF_SAMPLE_REGS_ABI_64, 0x70020 }, 2);
	finish(&rig);

	struct sample sample = nth_sample(&rig, 0);

	assert_int_equal(sample.period, 11);
	assert_int_equal((uint32_t)sample.ip, 0x3010);
	assert_int_equal(sample.regs[0], sample.ip + 0x10);
}

/* As those of time spent waiting are, which are known only when it ends. */
UNIT(samples_of_any_event_fold_even_if_they_come_late)
{
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					      .config = PERF_COUNT_SW_BPF_OUTPUT });
	assert_int_equal(stage_round(rig.compactor, 1000, &rig.err), 0);
	put_sample(&rig, 2000, 0x10, 3 * NS_PER_SEC * 3600, NULL, 0);
	put_sample(&rig, 5, 0x10, 7, NULL, 0);
	finish(&rig);
	assert_int_equal(nth_sample(&rig, 0).period, 3 * NS_PER_SEC * 3600 + 7);
}

UNIT(only_the_lightest_stack_is_at_the_end_of_its_interval)
{
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ 0 });
	put_sample(&rig, 1000, 0x10, 50, NULL, 0);
	put_sample(&rig, 2000, 0x20, 1, NULL, 0);
	put_sample(&rig, 3000, 0x30, 900, NULL, 0);
	finish(&rig);
	assert_in_range(nth_sample(&rig, 1).origin.time, 1000, 1010);
	assert_int_equal(nth_sample(&rig, 2).origin.time, 3000);
	assert_int_equal(nth_sample(&rig, 2).period, 1);
}

UNIT(samples_in_a_bpf_program_come_before_its_end)
{
	const uint64_t program = 0xffffffffc0000000;
	struct ksymbol_record symbol = { { PERF_RECORD_KSYMBOL }, program, 0x100 };
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ .sample_period = 1 });
	put_sample(&rig, 100, program - 0x1000, 1, NULL, 0);
	put(&rig, 200, &symbol, sizeof(symbol), "program");
	put_sample(&rig, 300, program, 1, NULL, 0);
	symbol.flags = PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
	put(&rig, 400, &symbol, sizeof(symbol), "program");
	finish(&rig);

	const struct schema_event *event = rig.written->events[0];

	assert_int_equal(nth_sample(&rig, 1).ip, program);
	assert_in_range(nth_sample(&rig, 1).origin.time,
			record_time(event, nth_of(&rig, PERF_RECORD_KSYMBOL, 0)) + 1,
			record_time(event, nth_of(&rig, PERF_RECORD_KSYMBOL, 1)) - 1);
}

UNIT(a_32_bit_vdso_stays_where_it_is_and_follows_a_file)
{
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ .sample_period = 1 });
	put_mapping(&rig, 1, 0x8048000, 0x1000, 0, "/app32");
	put_mapping(&rig, 2, 0xf7f00000, 0x2000, 0, "[vdso]");
	put_sample(&rig, 3, 0xf7f00500, 1, NULL, 0);
	finish(&rig);

	const struct mmap2_record *file = nth_of(&rig, PERF_RECORD_MMAP2, 0);
	const struct mmap2_record *vdso = nth_of(&rig, PERF_RECORD_MMAP2, 1);

	assert_string_equal(file->path, "/app32");
	assert_int_equal(vdso->start, 0xf7f00000);
	assert_int_equal(vdso->offset, 0);
	assert_int_equal(nth_sample(&rig, 0).ip, 0xf7f00500);
}

UNIT(mappings_larger_than_a_range_keep_their_offsets)
{
	AUTO(rig_done) struct rig rig = { 0 };

	begin(&rig, (struct perf_event_attr){ .sample_period = 1 });
	put_mapping(&rig, 1, 64 * GIB, 9 * GIB, 3 * GIB, "/huge");
	put_mapping(&rig, 2, 127 * GIB, 2 * GIB, 0, "//anon");
	for (uint64_t i = 0; i < 9; i++)
		put_sample(&rig, 10 + i, (64 + i) * GIB, 1, NULL, 0);
	put_sample(&rig, 20, 128 * GIB - 1, 1, NULL, 0);
	put_sample(&rig, 21, 128 * GIB, 1, NULL, 0);
	finish(&rig);
	check_weights(&rig, 0);
}

/* perf reads 127 frames, and must go on seeing the same ones. */
UNIT(stray_callers_become_one_unless_the_chain_is_too_long)
{
	AUTO(rig_done) struct rig rig = { 0 };
	uint64_t chain[200] = { 0, PERF_CONTEXT_USER };

	begin(&rig, (struct perf_event_attr){ .sample_type = PERF_SAMPLE_CALLCHAIN });
	for (size_t i = 2; i < ARRAY_SIZE(chain); i++)
		chain[i] = i;
	for (chain[0] = 128; chain[0] <= 129; chain[0]++)
		put_sample(&rig, chain[0], 2, 1, chain, 1 + chain[0]);
	finish(&rig);
	assert_int_equal(nth_sample(&rig, 0).chain_length, 3);
	assert_int_equal(nth_sample(&rig, 0).chain[1], 2);
	assert_int_equal(nth_sample(&rig, 0).chain[2], ADDRESS_UNKNOWN);
	assert_int_equal(nth_sample(&rig, 1).chain_length, 129);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_stack_keeps_its_names_and_its_weight),
		cmocka_unit_test(the_link_register_of_arm64_moves_as_a_frame_does),
		cmocka_unit_test(samples_of_any_event_fold_even_if_they_come_late),
		cmocka_unit_test(only_the_lightest_stack_is_at_the_end_of_its_interval),
		cmocka_unit_test(samples_in_a_bpf_program_come_before_its_end),
		cmocka_unit_test(a_32_bit_vdso_stays_where_it_is_and_follows_a_file),
		cmocka_unit_test(mappings_larger_than_a_range_keep_their_offsets),
		cmocka_unit_test(stray_callers_become_one_unless_the_chain_is_too_long),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
