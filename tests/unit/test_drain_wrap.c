/* Records of every size class, cut by the ring's end at every place, reach the stages whole. */
#include "unit.h"

#include <string.h>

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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(small_records_wrap_whole),
		cmocka_unit_test(the_largest_record_wraps_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
