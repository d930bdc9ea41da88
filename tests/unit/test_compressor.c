/* COMPRESSED records, decoded the way perf does it, whichever thread made them. */
#include <string.h>
#include <zstd.h>

#include "common/hashmap.h"
#include "common/record.h"
#include "unit.h"
#include "writer/compressor.h"
#include "writer/sample_order.h"

#define LARGEST_WORDS (RECORD_SIZE_MAX / 8)
#define MARK 7

struct rig {
	uint64_t seed;
	struct schema schema;
	struct loop *loop;
	struct compressor *compressor;
	ZSTD_DCtx *decoder;
	struct buf handed, output;
	size_t checked, decoded; /* of `output` and `handed` */
	size_t next_record;      /* in `handed`: the first boundary from `decoded` on */
	unsigned marks, continued;
	struct error err;
};

static void collect(void *context, const void *data, size_t size, int mark, int failure)
{
	struct rig *rig = context;

	assert_int_equal(failure, 0);
	buf_add(&rig->output, data, size);
	rig->marks += mark == MARK;
}

static void rig_open(struct rig *rig, uint64_t seed, struct compressor_options options)
{
	union attr attr = { .perf = { .size = ATTR_SIZE_PORTABLE,
				      .sample_type = PERF_SAMPLE_RAW } };

	*rig = (struct rig){ .seed = seed, .decoder = ZSTD_createDCtx() };
	options.output = collect;
	options.context = rig;
	assert_non_null(schema_add(&rig->schema, &attr, "made-up"));
	assert_int_equal(loop_new(LOOP_SYNC, &rig->loop, &rig->err), 0);
	assert_int_equal(
		compressor_new(rig->loop, &rig->schema, &options, &rig->compressor, &rig->err), 0);
}

static void rig_close(struct rig *rig)
{
	compressor_free(rig->compressor);
	loop_free(rig->loop);
	ZSTD_freeDCtx(rig->decoder);
	buf_done(&rig->handed);
	buf_done(&rig->output);
	schema_done(&rig->schema);
}

/* Each word has `bits` random ones. A record of one word is a marker, which stays plain. */
static void make_record(struct rig *rig, size_t words, unsigned bits)
{
	struct perf_event_header header = { words > 1 ? PERF_RECORD_SAMPLE : RECORD_FINISHED_ROUND,
					    0, (uint16_t)(8 * words) };
	uint64_t *record = buf_extend(&rig->handed, header.size);

	memcpy(record, &header, sizeof(header));
	for (size_t i = 1; i < words; i++)
		record[i] = hash_mix(rig->handed.size + 8 * i) >> (64 - bits);
}

static void hand_over(struct rig *rig, size_t from, bool in_pieces)
{
	uint8_t *data = rig->handed.data + from;
	size_t size = rig->handed.size - from;
	struct iovec whole = { data, size };
	struct iovec pieces[] = { { data, 8 }, { data + 8, size - 16 }, { data + size - 8, 8 } };

	assert_int_equal(in_pieces ? compressor_add(rig->compressor, pieces, ARRAY_SIZE(pieces))
				   : compressor_add(rig->compressor, &whole, 1),
			 0);
}

static void expect(struct rig *rig, const void *data, size_t size)
{
	assert_in_range(size, 1, rig->handed.size - rig->decoded);
	assert_true(memcmp(data, rig->handed.data + rig->decoded, size) == 0);
	rig->decoded += size;
	while (rig->next_record < rig->decoded)
		rig->next_record += record_at(rig->handed.data, rig->next_record)->size;
}

static void expect_payload(struct rig *rig, const uint8_t *payload, size_t size)
{
	static uint8_t room[ENCODER_LARGEST_OUTPUT];
	ZSTD_inBuffer in = { payload, size, 0 };
	ZSTD_outBuffer out = { room, sizeof(room), 0 };

	/* One call stops at the end of a frame, so this also shows that no second one follows. */
	assert_false(ZSTD_isError(ZSTD_decompressStream(rig->decoder, &out, &in)));
	assert_int_equal(in.pos, size);
	expect(rig, room, out.pos);
}

static void check_output(struct rig *rig)
{
	struct perf_event_header header;

	for (; rig->checked < rig->output.size; rig->checked += header.size) {
		const uint8_t *record = rig->output.data + rig->checked;

		memcpy(&header, record, sizeof(header));
		if (header.type == RECORD_COMPRESSED) {
			expect_payload(rig, record + sizeof(header), header.size - sizeof(header));
		} else {
			assert_int_equal(header.type, RECORD_FINISHED_ROUND);
			expect(rig, record, header.size);
		}
		rig->continued += encoder_may_continue(&header);
		if (!encoder_may_continue(&header))
			assert_int_equal(rig->decoded, rig->next_record);
	}
	assert_int_equal(rig->decoded + compressor_backlog(rig->compressor), rig->handed.size);
	assert_true(rig->output.size <= encoder_bound(rig->decoded));
}

static void flush_and_check(struct rig *rig)
{
	unsigned marks = rig->marks;

	assert_int_equal(compressor_flush(rig->compressor, MARK), 0);
	compressor_wait(rig->compressor);
	check_output(rig);
	assert_int_equal(rig->marks, marks + 1);
	assert_int_equal(rig->decoded, rig->handed.size);
}

static void hand_over_some(struct rig *rig)
{
	static const size_t most_words[] = { 20, 20, 1100, LARGEST_WORDS };
	size_t from = rig->handed.size;
	size_t most = most_words[random_below(&rig->seed, ARRAY_SIZE(most_words))];
	unsigned bits = random_below(&rig->seed, 2) ? 64 : 2;

	if (random_below(&rig->seed, 2)) {
		make_record(rig, most - random_below(&rig->seed, 16), bits);
		hand_over(rig, from, true);
		return;
	}
	for (uint64_t count = 1 + random_below(&rig->seed, 6); count; count--)
		make_record(rig,
			    random_below(&rig->seed, 20) ? 4 + random_below(&rig->seed, most - 3)
							 : 1,
			    bits);
	hand_over(rig, from, false);
}

UNIT(each_record_decodes_to_something_and_none_to_too_much)
{
	static const struct compressor_options cases[] = {
		{ .level = 1 }, { .level = 1, .workers_only = true }, { .level = 1, .workers = 3 },
		{ .level = 6 }, { .level = ENCODER_LEVEL_AUTO },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rig rig;

		rig_open(&rig, i, cases[i]);
		for (int step = 0; step < 300; step++) {
			hand_over_some(&rig);
			check_output(&rig);
			if (step % 50 == 49)
				flush_and_check(&rig);
		}
		/* The largest record, which does not compress, cannot fit in one. */
		size_t from = rig.handed.size;

		make_record(&rig, LARGEST_WORDS, 64);
		hand_over(&rig, from, false);
		flush_and_check(&rig);
		assert_true(rig.continued > 0);
		rig_close(&rig);
	}
}

static bool worker_has_taken_over(const struct rig *rig)
{
	return compressor_backlog(rig->compressor) > ENCODER_LARGEST_OUTPUT;
}

/* Only the caller's own thread outputs a mark before the flush returns. */
static bool flushes_at_once(struct rig *rig)
{
	size_t from = rig->handed.size;

	compressor_wait(rig->compressor);

	unsigned marks = rig->marks;

	make_record(rig, 10, 10);
	hand_over(rig, from, false);
	assert_int_equal(compressor_flush(rig->compressor, MARK), 0);
	return rig->marks > marks;
}

UNIT(a_worker_takes_over_under_load_and_hands_back_after_it)
{
	struct rig rig;

	rig_open(&rig, 0, (struct compressor_options){ .level = 3 });
	while (rig.handed.size < 40 * MIB)
		make_record(&rig, 1024, 10);
	for (size_t at = 0; at < rig.handed.size; at += 8 * KIB)
		assert_int_equal(compressor_add(rig.compressor,
						&(struct iovec){ rig.handed.data + at, 8 * KIB },
						1),
				 0);
	assert_true(worker_has_taken_over(&rig));
	flush_and_check(&rig);

	while (!flushes_at_once(&rig))
		usleep(10000);
	flush_and_check(&rig);
	rig_close(&rig);
}

static size_t size_at_level(int level, bool hurried)
{
	struct rig rig;

	rig_open(&rig, 0, (struct compressor_options){ .level = level, .workers_only = true });
	if (hurried)
		compressor_hurry(rig.compressor);
	while (rig.handed.size < 2 * MIB) {
		size_t from = rig.handed.size;

		make_record(&rig, 1024, 3);
		hand_over(&rig, from, false);
	}
	flush_and_check(&rig);

	size_t size = rig.output.size;

	rig_close(&rig);
	return size;
}

UNIT(a_hurry_leaves_only_the_first_unit_at_the_slow_level)
{
	size_t fast = size_at_level(1, false), slow = size_at_level(9, false);
	size_t margin = (MAX(fast, slow) - MIN(fast, slow)) / 4;

	assert_true(margin > 1000);
	assert_in_range(size_at_level(9, true), fast - margin, fast + margin);
}

static void hand_over_until(struct rig *rig, size_t size)
{
	while (rig->handed.size < size) {
		size_t from = rig->handed.size;

		make_record(rig, 1024, 1);
		hand_over(rig, from, false);
	}
	flush_and_check(rig);
}

UNIT(only_a_level_that_was_not_given_falls_under_load)
{
	static const int cases[][3] = { { ENCODER_LEVEL_AUTO, 5, 1 }, { 1, 1, 1 }, { 5, 5, 5 } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct rig rig;

		rig_open(&rig, 0, (struct compressor_options){ .level = cases[i][0] });
		hand_over_until(&rig, 100 * KIB);
		assert_int_equal(compressor_level(rig.compressor), cases[i][1]);
		hand_over_until(&rig, 8 * MIB);
		assert_int_equal(compressor_level(rig.compressor), cases[i][2]);
		rig_close(&rig);
	}
}

/* The log of the second frame's window, which is in the sixth byte of its header. */
static unsigned second_window(int level, unsigned bits)
{
	union attr attr = { .perf = { .sample_type = PERF_SAMPLE_STACK_USER,
				      .sample_stack_user = 8192 } };
	struct zstd_encoder *encoder;
	unsigned frames = 0, window = 0;
	struct rig rig;

	rig_open(&rig, 0, (struct compressor_options){ .level = 1 });
	schema_done(&rig.schema);
	assert_non_null(schema_add(&rig.schema, &attr, "made-up"));
	assert_int_equal(
		encoder_new(&rig.schema, &(struct encoder_options){ level }, &encoder, &rig.err),
		0);
	while (frames < 2) {
		size_t from = rig.handed.size;

		make_record(&rig, 4000, bits ?: 1);
		if (!bits)
			memset(rig.handed.data + from + 8, 0, rig.handed.size - from - 8);
		assert_int_equal(encoder_add(encoder, rig.handed.data + from,
					     rig.handed.size - from, true, &rig.output),
				 0);

		const uint8_t *payload = rig.output.data + rig.checked + 8;

		if (!memcmp(payload, &(uint32_t){ ZSTD_MAGICNUMBER }, 4)) {
			frames++;
			window = 10U + (payload[5] >> 3);
		}
		check_output(&rig);
	}
	encoder_free(encoder);
	rig_close(&rig);
	return window;
}

UNIT(only_repetitive_stacks_at_no_given_level_get_less_effort)
{
	assert_int_equal(second_window(ENCODER_LEVEL_AUTO, 0), 20);
	assert_int_equal(second_window(ENCODER_LEVEL_AUTO, 64), 21);
	assert_int_equal(second_window(1, 0), 21);
}

/* Gives the times of the records as they come out. Each row is a time, then a caller, or 0 for a
 * record that is no sample. */
static void expect_order(const uint64_t rows[static 4][2], const uint64_t *times)
{
	union attr attr = { .perf = { .sample_id_all = 1,
				      .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN } };
	AUTO(schema_done) struct schema schema = { 0 };
	AUTO(sample_order_done) struct sample_order order = { 0 };
	const struct schema_event *event = schema_add(&schema, &attr, "made-up");

	for (size_t i = 0; i < 4; i++) {
		struct perf_event_header header = { rows[i][1] ? PERF_RECORD_SAMPLE
							       : PERF_RECORD_LOST,
						    0, 32 };

		buf_add(&order.held, &header, sizeof(header));
		buf_add(&order.held, (uint64_t[]){ rows[i][0], 1, rows[i][1] ?: rows[i][0] }, 24);
	}

	const void *sorted = sample_order_take(&order, &schema);

	record_for_each(record, sorted, 4 * 32)
		assert_int_equal(record_time(event, record), *times++);
}

UNIT(samples_are_sorted_by_stack_unless_times_are_equal)
{
	expect_order((const uint64_t[][2]){ { 1, 9 }, { 2, 7 }, { 3, 0 }, { 4, 9 } },
		     (uint64_t[]){ 3, 2, 1, 4 });
	expect_order((const uint64_t[][2]){ { 1, 9 }, { 2, 7 }, { 2, 0 }, { 4, 8 } },
		     (uint64_t[]){ 1, 2, 2, 4 });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_record_decodes_to_something_and_none_to_too_much),
		cmocka_unit_test(a_worker_takes_over_under_load_and_hands_back_after_it),
		cmocka_unit_test(only_a_level_that_was_not_given_falls_under_load),
		cmocka_unit_test(only_repetitive_stacks_at_no_given_level_get_less_effort),
		cmocka_unit_test(samples_are_sorted_by_stack_unless_times_are_equal),
		cmocka_unit_test(a_hurry_leaves_only_the_first_unit_at_the_slow_level),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
