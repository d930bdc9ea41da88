/* bench_rings SAMPLE_BYTES: one thread drains 256 rings in ordinary memory into a stage that copies
 * the records to a staging buffer, as the writer does. Prints the figures as JSON. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "recorder/engine/drain.h"

enum {
	RINGS = 256,
	RING_SIZE = 512 << 10,
	ROUNDS = 20,
	IDLE_ROUNDS = 100000
};

static uint8_t staging[1 << 20];
static size_t staged;

static int copy_records(struct stage *stage __attribute__((unused)), const void *data, size_t size,
			struct error *error __attribute__((unused)))
{
	if (size > sizeof(staging) - staged)
		staged = 0;
	memcpy(staging + staged, data, size);
	staged += size;
	__asm__ volatile("" : : "r"(staging) : "memory"); /* nothing reads the copy */
	return 0;
}

/* Half fills the ring, as the kernel has when it wakes the reader. Returns the samples added. */
static size_t fill(struct ring *ring, uint16_t size)
{
	static uint64_t time;
	uint64_t *words = (uint64_t *)ring->data;
	struct perf_event_header header = { .type = PERF_RECORD_SAMPLE, .size = size };
	size_t count = RING_SIZE / 2 / size;

	for (size_t i = 0; i < count; i++) {
		uint64_t head = ring->control->data_head;

		memcpy(&words[head % RING_SIZE / 8], &header, sizeof(header));
		for (size_t at = 8; at < size; at += 8)
			words[(head + at) % RING_SIZE / 8] = time;
		ring->control->data_head += size;
		time++;
	}
	return count;
}

static double time_rounds(struct drain *drain, struct ring *rings, int rounds)
{
	struct timespec start, end;
	struct error error;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
	for (int i = 0; i < rounds; i++)
		if (drain_round(drain, rings, RINGS, UINT64_MAX, &error) < 0)
			errx(1, "%s", error.message);
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
	return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int argc, char **argv)
{
	static const struct stage_ops ops = { .records = copy_records };
	static struct stage stage = { .ops = &ops };
	static struct schema schema;
	static struct drain drain = { .schema = &schema, .first = &stage };
	static struct ring rings[RINGS];
	union attr attr = { .perf = { .size = 128, .sample_type = PERF_SAMPLE_TIME } };
	long size = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
	double seconds = 0;
	size_t samples = 0;

	if (size < 16 || size > UINT16_MAX || size % 8)
		errx(2, "usage: bench_rings SAMPLE_BYTES, a multiple of 8");
	if (!schema_add(&schema, &attr, "event"))
		errx(1, "out of memory");
	for (int i = 0; i < RINGS; i++) {
		/* A page apart, like the kernel's, so that the heads compete for cache sets. */
		uint8_t *memory = aligned_alloc(4096, 4096 + RING_SIZE);

		if (!memory)
			errx(1, "out of memory");
		memset(memory, 0, 4096 + RING_SIZE);
		rings[i] = (struct ring){ (void *)memory, memory + 4096, RING_SIZE, -1, i };
	}
	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < RINGS; i++)
			samples += fill(&rings[i], (uint16_t)size);
		seconds += time_rounds(&drain, rings, 1);
	}
	if (drain.bytes != samples * (size_t)size)
		errx(1, "records were left in the rings");
	printf("{\"MB/s\": %f, \"million samples/s\": %f, \"idle round us\": %f}\n",
	       (double)drain.bytes / seconds / 1e6, (double)samples / seconds / 1e6,
	       time_rounds(&drain, rings, IDLE_ROUNDS) / IDLE_ROUNDS * 1e6);
	return 0;
}
