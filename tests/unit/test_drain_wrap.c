/* Records of every size class, cut by the ring's end at every place, reach the stages whole. */
#include "unit.h"

#include <string.h>

#include "common/record.h"
#include "recorder/engine/drain.h"

enum {
	RING_SIZE = 128 << 10,
	LARGEST = 65528,
	SMALL = 16
};

/* A small sample, the one under test, and another small one. */
static uint64_t sent[(SMALL + LARGEST + SMALL) / 8];
static size_t received;

static int check_batch(struct stage *stage __attribute__((unused)), const void *data, size_t size,
		       struct error *err __attribute__((unused)))
{
	size_t at = 0;

	assert_in_range(received + size, 1, sizeof(sent));
	assert_true(memcmp(data, (const char *)sent + received, size) == 0);
	while (at < size)
		at += ((const struct perf_event_header *)((const char *)data + at))->size;
	assert_int_equal(at, size);
	received += size;
	return 0;
}

static size_t add_sample(size_t at, uint16_t size)
{
	static uint64_t seed;
	struct perf_event_header header = { .type = PERF_RECORD_SAMPLE, .size = size };

	memcpy(&sent[at / 8], &header, sizeof(header));
	for (size_t word = 1; word < size / 8u; word++)
		sent[at / 8 + word] = random_below(&seed, UINT64_MAX);
	return at + size;
}

static void drain_at_every_offset(uint16_t size)
{
	static const struct stage_ops ops = { .records = check_batch };
	static struct stage stage = { .ops = &ops };
	static struct perf_event_mmap_page control;
	static _Alignas(8) uint8_t data[RING_SIZE];
	static struct drain drain;
	struct ring ring = { .control = &control, .data = data, .size = RING_SIZE, .fd = -1 };
	union attr attr = { .perf = { .size = 128, .sample_type = PERF_SAMPLE_TIME } };
	size_t total = add_sample(add_sample(add_sample(0, SMALL), size), SMALL);
	struct schema schema = { 0 };
	struct error err;

	assert_non_null(schema_add(&schema, &attr, "event"));
	drain = (struct drain){ .schema = &schema, .first = &stage };
	for (size_t before_end = 0; before_end <= total; before_end += 8) {
		memcpy(data + RING_SIZE - before_end, sent, before_end);
		memcpy(data, (const char *)sent + before_end, total - before_end);
		/* The ring's end is also where a 32-bit position would overflow. */
		control.data_tail = (UINT64_C(1) << 32) - before_end;
		control.data_head = control.data_tail + total;
		received = 0;
		assert_int_equal(drain_round(&drain, &ring, 1, UINT64_MAX, &err), 0);
		assert_int_equal(received, total);
		assert_int_equal(control.data_tail, control.data_head);
	}
	schema_done(&schema);
}

UNIT(small_records_wrap_whole)
{
	for (int size = SMALL; size <= 256; size += 8)
		drain_at_every_offset((uint16_t)size);
}

UNIT(the_largest_record_wraps_whole)
{
	drain_at_every_offset(LARGEST);
}

static struct {
	const struct schema_event *event;
	const struct ring *ring;
	struct sample sent;
	uint64_t *spared;
} loan;

static int check_stack(struct stage *stage UNUSED, const void *data, size_t size,
		       struct error *err UNUSED)
{
	struct sample sample;

	assert_int_equal(sample_parse(loan.event, data, &sample), 0);
	assert_int_equal(sample.stack_copied, loan.sent.stack_copied);
	assert_true(memcmp(data, sent, sample.stack_at + 8 + sample.stack_copied) == 0);
	assert_int_equal(sample.data_source, loan.sent.data_source);
	received += size;
	return 0;
}

static int check_unreleased(struct stage *stage UNUSED, uint64_t horizon UNUSED,
			    struct error *err UNUSED)
{
	assert_int_equal(ring_head(loan.ring) - ring_tail(loan.ring), received);
	return 0;
}

UNIT(a_lent_sample_wraps_with_all_of_its_stack_and_is_released_after_the_round)
{
	static const struct stage_ops ops = { check_stack, check_unreleased };
	static struct stage stage = { &ops };
	static struct perf_event_mmap_page control;
	static _Alignas(8) uint8_t data[RING_SIZE];
	static struct drain drain;
	struct ring ring = { &control, data, RING_SIZE };
	union attr attr = { .perf = { .sample_type = PERF_SAMPLE_CALLCHAIN |
						     PERF_SAMPLE_STACK_USER |
						     PERF_SAMPLE_DATA_SRC } };
	struct schema schema = { 0 };
	struct error err;
	uint64_t seed = 1;

	loan.event = schema_add(&schema, &attr, "event");
	loan.ring = &ring;
	drain = (struct drain){ &schema, &stage, .lends = true };
	for (int i = 0; i < 2000; i++) {
		size_t chain = random_below(&seed, 400), room = 8 * (1 + random_below(&seed, 2000));
		size_t total = add_sample(0, (uint16_t)(8 * (5 + chain) + room));
		size_t before_end = 8 * random_below(&seed, total / 8);

		sent[1] = chain;
		sent[2 + chain] = room;
		sent[total / 8 - 2] = random_below(&seed, room + 1);
		assert_int_equal(sample_parse(loan.event, record_at(sent, 0), &loan.sent), 0);
		memcpy(data + RING_SIZE - before_end, sent, before_end);
		memcpy(data, (const char *)sent + before_end, total - before_end);
		control.data_tail = RING_SIZE - before_end;
		control.data_head = control.data_tail + total;
		received = 0;
		assert_int_equal(drain_round(&drain, &ring, 1, UINT64_MAX, &err), 0);
		assert_int_equal(received, total);
		assert_int_equal(control.data_tail, control.data_head);
	}
	schema_done(&schema);
}

static int spare_half(struct stage *stage UNUSED, const void *data UNUSED, size_t size,
		      struct error *err UNUSED)
{
	*loan.spared += size / 2;
	return 0;
}

UNIT(bytes_that_a_stage_spares_the_output_use_no_budget)
{
	static const struct stage_ops ops = { spare_half };
	static struct stage stage = { &ops };
	static struct perf_event_mmap_page control = { .data_head = RING_SIZE };
	static _Alignas(8) uint8_t data[RING_SIZE];
	static struct schema schema;
	static struct drain drain = { &schema, &stage };
	struct ring ring = { &control, data, RING_SIZE };
	struct error err;

	loan.spared = &drain.spared;
	for (size_t at = 0; at < RING_SIZE; at += RING_SIZE / 8)
		memcpy(data + at, sent, add_sample(0, RING_SIZE / 8));
	for (size_t round = 1; round <= 2; round++) {
		assert_int_equal(drain_round(&drain, &ring, 1, RING_SIZE / 8, &err), 0);
		assert_int_equal(control.data_tail, round * RING_SIZE / 4);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_records_wrap_whole),
		cmocka_unit_test(bytes_that_a_stage_spares_the_output_use_no_budget),
		cmocka_unit_test(
			a_lent_sample_wraps_with_all_of_its_stack_and_is_released_after_the_round),
		cmocka_unit_test(the_largest_record_wraps_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
