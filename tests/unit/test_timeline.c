/* A timeline sorts as readers do, however its records were shuffled. */
#include "unit.h"

#include "recorder/tasks/timeline.h"

struct numbered {
	struct perf_event_header header;
	uint64_t time, number;
};

static uint64_t rank_of(const struct timeline *timeline, size_t index)
{
	const struct numbered *record = (const struct numbered *)timeline_record(timeline, index);

	assert_int_equal(record->time, timeline->entries[index].time);
	return record->time << 32 | (uint64_t)(record->header.type >= RECORD_USER_FIRST) << 31 |
	       record->number;
}

UNIT(any_number_of_runs_is_merged_and_equal_times_keep_their_order)
{
	uint64_t seed = 1;

	for (size_t count = 0; count < 300; count++) {
		AUTO(timeline_done) struct timeline timeline = { 0 };
		struct numbered record = { { .size = sizeof(record) } };
		uint64_t run = 1 + random_below(&seed, 40);

		for (; record.number < count; record.number++) {
			record.time = random_below(&seed, 3) +
				      (random_below(&seed, run) ? record.time : 0);
			record.header.type =
				random_below(&seed, 9) ? PERF_RECORD_SAMPLE : RECORD_USER_FIRST;
			assert_int_equal(timeline_add(&timeline, &record.header, record.time), 0);
		}
		assert_int_equal(timeline_sort(&timeline, UINT64_MAX), count);
		for (size_t i = 1; i < count; i++)
			assert_true(rank_of(&timeline, i - 1) < rank_of(&timeline, i));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_number_of_runs_is_merged_and_equal_times_keep_their_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
