/* The readers of --threads, on rings in ordinary memory, with the test in the kernel's place. */
#include "unit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/record.h"
#include "recorder/counters/readers.h"
#include "recorder/engine/drain.h"

enum {
	RINGS = 4,
	RING_SIZE = 4096,
	RECORDS = 30000
};

/* 24 bytes, so that some wrap. Times count all rings' records, and serials one ring's. */
struct numbered {
	struct perf_event_header header;
	uint64_t time;
	uint32_t ring, serial;
};

static struct machine {
	struct perf_event_mmap_page controls[RINGS];
	_Alignas(8) uint8_t data[RINGS][RING_SIZE];
	int bells[RINGS];
	uint32_t written[RINGS], received[RINGS];
	uint64_t time, total;
	atomic_bool done;

	struct ring rings[RINGS];
	struct ring_set set;
	struct readers *readers;
	struct schema schema;
	struct drain drain;
} machine;

/* Returns false if the ring is full. */
static bool write_record(uint32_t ring)
{
	struct perf_event_mmap_page *control = &machine.controls[ring];
	struct numbered record = { { PERF_RECORD_SAMPLE, 0, sizeof(record) },
				   (machine.time + 1) * NS_PER_MS,
				   ring,
				   machine.written[ring] };
	uint64_t head = control->data_head;

	if (head + sizeof(record) - __atomic_load_n(&control->data_tail, __ATOMIC_ACQUIRE) >
	    RING_SIZE)
		return false;
	for (size_t at = 0; at < sizeof(record); at += 8)
		memcpy(&machine.data[ring][(head + at) % RING_SIZE], (char *)&record + at, 8);
	__atomic_store_n(&control->data_head, head + sizeof(record), __ATOMIC_RELEASE);
	machine.written[ring]++;
	machine.time++;
	return true;
}

static int check_records(struct stage *stage UNUSED, const void *data, size_t size,
			 struct error *err UNUSED)
{
	record_for_each(header, data, size) {
		const struct numbered *record = (const void *)header;

		assert_int_equal(record->serial, machine.received[record->ring]++);
		assert_true(record->time > machine.drain.horizon);
		machine.total++;
	}
	return 0;
}

/* Rings 0 and 1 share a reader, 2 has its own, and 3 has none. */
static int start(void **state UNUSED)
{
	static const struct stage_ops ops = { .records = check_records };
	static struct stage stage = { .ops = &ops };
	static const struct target target;
	AUTO(thread_spec_done) struct thread_spec spec = { 0 };
	union attr attr = { .perf = { .size = 128, .sample_type = PERF_SAMPLE_TIME } };
	struct error err;

	memset(&machine, 0, sizeof(machine));
	for (int i = 0; i < RINGS; i++) {
		machine.bells[i] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		machine.rings[i] = (struct ring){ &machine.controls[i], machine.data[i], RING_SIZE,
						  machine.bells[i], i };
	}
	machine.set =
		(struct ring_set){ .target = &target, .items = machine.rings, .count = RINGS };
	assert_non_null(schema_add(&machine.schema, &attr, "event"));
	machine.drain = (struct drain){ .schema = &machine.schema, .first = &stage };
	assert_int_equal(thread_spec_parse("0-1/0-8191:2/0-8191", &spec, &err), 0);
	assert_int_equal(readers_new(&machine.set, &spec, 0, &machine.readers, &err), 0);
	assert_true(readers_start(machine.readers) >= 0);
	return 0;
}

static int stop(void **state UNUSED)
{
	readers_free(machine.readers);
	for (int i = 0; i < RINGS; i++) {
		assert_ptr_equal(machine.rings[i].data, machine.data[i]);
		close(machine.bells[i]);
	}
	schema_done(&machine.schema);
	return 0;
}

static void drain(uint64_t budget)
{
	struct error err;

	assert_int_equal(drain_round(&machine.drain, machine.rings, RINGS, budget, &err), 0);
}

UNIT(a_reader_holds_two_more_rings_and_one_round_takes_all)
{
	const size_t per_ring = RING_SIZE / sizeof(struct numbered);

	eventfd_write(machine.bells[2], 1);
	while (machine.written[2] < 2 * per_ring)
		if (!write_record(2))
			usleep(100);
	while (ring_head(&machine.rings[2]) != machine.controls[2].data_head)
		usleep(100);
	while (write_record(2) && machine.written[2] < 3 * per_ring)
		;
	assert_int_equal(machine.written[2], 3 * per_ring);
	drain(UINT64_MAX);
	assert_int_equal(machine.total, 3 * per_ring);
}

/* A bell that is left ringing keeps its reader racing with the draining thread. */
static void *write_records(void *context UNUSED)
{
	uint64_t seed = 1;

	while (machine.time < RECORDS) {
		uint32_t ring = (uint32_t)random_below(&seed, RINGS);

		if (!random_below(&seed, 16))
			eventfd_write(machine.bells[ring], 1);
		if (write_record(ring))
			continue;
		for (int i = 0; i < RINGS; i++)
			eventfd_read(machine.bells[i], &(eventfd_t){ 0 });
		usleep(50);
	}
	machine.done = true;
	return NULL;
}

UNIT(records_come_once_in_order_and_none_behind_the_horizon)
{
	pthread_t kernel;
	uint64_t seed = 2;

	assert_int_equal(pthread_create(&kernel, NULL, write_records, NULL), 0);
	while (!machine.done) {
		drain(random_below(&seed, 4) ? UINT64_MAX : random_below(&seed, RING_SIZE));
		usleep((useconds_t)random_below(&seed, 100));
	}
	pthread_join(kernel, NULL);
	drain(UINT64_MAX);
	assert_int_equal(machine.total, RECORDS);
	assert_int_equal(machine.drain.newest_time, RECORDS * NS_PER_MS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(
			a_reader_holds_two_more_rings_and_one_round_takes_all, start, stop),
		cmocka_unit_test_setup_teardown(
			records_come_once_in_order_and_none_behind_the_horizon, start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
