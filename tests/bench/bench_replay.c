/* bench_replay WORKERS OPTION... -- COMMAND...: records the command for a moment, and then sends
 * those records through all of that capture's stages, again and again, from 256 rings in ordinary
 * memory. Each ring has a copy of the process under ids of its own. Prints the figures as JSON.
 * It is lrec itself, but for four functions that the linker's --wrap replaces. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "recorder/engine/capture.h"
#include "recorder/options/record_options.h"
#include "recorder/stacks/unwind.h"
#include "recorder/stacks/unwind_ahead.h"
#include "recorder/tasks/timeline.h"

#define RINGS 256
#define ID_STEP (UINT32_C(1) << 22) /* no host has a larger pid */
#define RECORDS_WANTED 700
#define RECORDING_NS (20 * NS_PER_SEC) /* at most */
#define REPLAY_NS (800 * NS_PER_MS)

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(counters_rings) __real_counters_rings, __wrap_counters_rings;
__typeof__(unwind_ahead_join) __real_unwind_ahead_join, __wrap_unwind_ahead_join;
__typeof__(unwind_ahead_start) __real_unwind_ahead_start, __wrap_unwind_ahead_start;
__typeof__(run_capture) __wrap_run_capture;

static struct ring rings[RINGS];
static struct timeline recorded;
static const struct schema *schema;
static uint64_t shared_ns; /* of the main thread's CPU, on what workers take a part of */
static uint64_t beside_ns; /* and on anything, while workers have work */
static uint64_t now_ns;    /* by the records' clock */
static struct error error;

static void check(int rc)
{
	if (rc < 0)
		errx(1, "%s", error.message[0] ? error.message : strerror(-rc));
}

struct ring *__wrap_counters_rings(struct counters *counters UNUSED, size_t *ret_count)
{
	*ret_count = RINGS;
	return rings;
}

bool __wrap_unwind_ahead_start(struct unwind_ahead *ahead, size_t first, size_t end)
{
	bool started = __real_unwind_ahead_start(ahead, first, end);

	beside_ns -= started ? clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0;
	return started;
}

void __wrap_unwind_ahead_join(struct unwind_ahead *ahead)
{
	shared_ns -= clock_ns(CLOCK_THREAD_CPUTIME_ID);
	__real_unwind_ahead_join(ahead);

	uint64_t now = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	shared_ns += now;
	beside_ns += now;
}

static int keep(struct stage *stage UNUSED, const void *data, size_t size, struct error *err UNUSED)
{
	record_for_each(record, data, size) {
		const struct schema_event *event = record_event(schema, record);

		if (event && record->type != PERF_RECORD_LOST)
			TRY(timeline_add(&recorded, record, record_time(event, record)));
	}
	return 0;
}

static void record_command(struct pipeline *pipeline)
{
	static const struct stage_ops ops = { .records = keep };
	static struct stage keeper = { &ops };
	static struct drain drain = { .first = &keeper };
	size_t count;
	struct ring *real = __real_counters_rings(pipeline->counters, &count);

	schema = drain.schema = counters_schema(pipeline->counters);
	for (uint64_t end = clock_ns(CLOCK_MONOTONIC) + RECORDING_NS;
	     recorded.count < RECORDS_WANTED && clock_ns(CLOCK_MONOTONIC) < end;) {
		check(loop_wait(pipeline->loop, NS_PER_MS, &error));
		check(output_tend(pipeline->output, &error));
		check(drain_round(&drain, real, count, UINT64_MAX, &error));
	}
	counters_stop(pipeline->counters);
	timeline_sort(&recorded, 0);
	/* Some stages look at the real clock too, which must never overtake this one. */
	now_ns = drain.newest_time + 100 * RECORDING_NS;
}

/* The sizes that lrec gives the rings of so many CPUs. */
static void make_rings(size_t size)
{
	for (int i = 0; i < RINGS; i++) {
		uint8_t *memory = mmap(NULL, 4096 + size, PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

		check(memory == MAP_FAILED ? -errno : 0);
		rings[i] = (struct ring){ (void *)memory, memory + 4096, size, -1, i };
	}
}

static void *place(const struct ring *ring, size_t offset)
{
	return (void *)(ring->data + ((ring->control->data_head + offset) & (ring->size - 1)));
}

static void put(const struct ring *ring, const void *record, size_t from, size_t to)
{
	uint8_t *start = place(ring, from);
	size_t first = MIN(to - from, (size_t)(ring->data + ring->size - start));

	memcpy(start, record_at(record, from), first);
	memcpy((void *)ring->data, record_at(record, from + first), to - from - first);
}

static void move_ids(const struct ring *ring, size_t offset)
{
	for (size_t i = 0; i < 2; i++)
		((uint32_t *)place(ring, offset))[i] += ID_STEP * (uint32_t)(1 + ring->cpu);
}

/* Like the kernel, it leaves a stack's padding untouched. */
static void add(const struct ring *ring, const struct perf_event_header *record, uint64_t time)
{
	const struct schema_event *event = record_event(schema, record);
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	struct sample sample;

	if (is_sample && sample_parse(event, record, &sample) == 0 && sample.stack_size) {
		put(ring, record, 0, sample.stack_at + 8 + sample.stack_copied);
		put(ring, record, sample.rest_at - 8, record->size);
	} else {
		put(ring, record, 0, record->size);
	}
	move_ids(ring, is_sample ? event->tid_at : record->size - event->trailer_size);
	if (task_table_takes(event, record))
		move_ids(ring, sizeof(*record));
	if (record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT)
		move_ids(ring, offsetof(struct task_record, tid));
	*(uint64_t *)place(ring, is_sample ? event->time_at
					   : record->size - event->trailer_time_back) = time;
	ring->control->data_head += record->size;
}

static bool is_for_table(size_t index)
{
	const struct perf_event_header *record = timeline_record(&recorded, index);

	return task_table_takes(record_event(schema, record), record);
}

/* Gives each ring what it would have when the first wakes the reader: half its size, or a second's
 * records. Returns the samples added. */
static uint64_t fill(void)
{
	static size_t next[RINGS];
	uint64_t samples = 0, start = now_ns;

	for (size_t i = 0; i < RINGS; i++) {
		const struct ring *ring = &rings[i];
		uint64_t head = ring->control->data_head, time;

		next[i] = next[i] ?: i * recorded.count / RINGS;
		for (time = start + i;
		     ring_head(ring) - head < ring->size / 2 && time < start + NS_PER_SEC;) {
			size_t at = 1 + next[i]++ % (recorded.count - 1);

			time += 1 + recorded.entries[at].time - recorded.entries[at - 1].time;
			if (is_for_table(at))
				continue;
			add(ring, timeline_record(&recorded, at), time);
			samples += timeline_record(&recorded, at)->type == PERF_RECORD_SAMPLE;
		}
		now_ns = MAX(now_ns, time);
	}
	return samples;
}

/* As the capture loop does, until the rings are empty. */
static void drain_all(struct pipeline *pipeline)
{
	static uint64_t interval_began;
	uint64_t interval = pipeline->settings->output.compact_ns;

	for (size_t i = 0, turns = 0; i < RINGS;
	     i += ring_head(&rings[i]) == ring_tail(&rings[i])) {
		if (ring_head(&rings[i]) == ring_tail(&rings[i]))
			continue;
		check(loop_wait(pipeline->loop, turns++ ? NS_PER_MS : 0, &error));
		check(output_tend(pipeline->output, &error));
		check(pipeline_drain(pipeline, output_room(pipeline->output), &error));
	}
	if (interval && now_ns - interval_began >= interval) {
		check(pipeline_end_interval(pipeline, &error));
		interval_began = now_ns;
	}
}

/* The files are read, and most rules are made, before anything is timed. */
static void warm_up(struct pipeline *pipeline)
{
	for (size_t at = 0; at < recorded.count; at++)
		for (size_t i = 0; i < RINGS && is_for_table(at); i++)
			add(&rings[i], timeline_record(&recorded, at), ++now_ns);
	for (int round = 0; round < 4; round++) {
		fill();
		drain_all(pipeline);
		check(stage_flush(pipeline->drain.first, &error));
	}
}

static double peak_megabytes(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (double)usage.ru_maxrss * 1024 / 1e6;
}

static double samples_written(const struct pipeline *pipeline)
{
	struct output_totals totals;
	uint64_t sum = 0;

	check(output_totals(pipeline->output, &totals));
	for (size_t i = 0; i < totals.tally.event_count; i++)
		sum += totals.tally.samples[i];
	tally_done(&totals.tally);
	return (double)sum;
}

/* To show that the stages did their work, and took no short cut. */
static void print_work(const struct pipeline *pipeline, double written_share)
{
	if (stacks_are_unwound(pipeline->stacks)) {
		const struct unwind_stats *stats = unwind_stage_stats(pipeline->unwinder);

		printf("\"%% whole\": %f, ",
		       100 * (double)stats->ends[WALK_ROOT] / (double)stats->stacks);
	}
	printf("\"%% written\": %f}\n", 100 * written_share);
}

static void replay(struct pipeline *pipeline, double bench_megabytes)
{
	uint64_t samples = 0, wall_ns = 0, main_ns = 0, fill_ns = 0;
	double written = samples_written(pipeline);
	double rings_megabytes = (double)(RINGS * rings[0].size) / 1e6;
	uint64_t all_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);

	for (shared_ns = beside_ns = 0; wall_ns < REPLAY_NS && fill_ns < 2 * REPLAY_NS;) {
		uint64_t before = clock_ns(CLOCK_THREAD_CPUTIME_ID);

		samples += fill();

		uint64_t filled = clock_ns(CLOCK_THREAD_CPUTIME_ID),
			 start = clock_ns(CLOCK_MONOTONIC);

		drain_all(pipeline);
		/* Or compressors would work for free while the rings are filled. */
		while (pipeline->settings->output.compression.level &&
		       output_backlog(pipeline->output) > 8 * MIB) {
			check(loop_wait(pipeline->loop, NS_PER_MS, &error));
			check(output_tend(pipeline->output, &error));
			check(pipeline_drain(pipeline, 0, &error));
		}
		wall_ns += clock_ns(CLOCK_MONOTONIC) - start;
		main_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - filled;
		fill_ns += filled - before;
	}
	all_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - all_ns - fill_ns;
	printf("{\"samples/s\": %f, \"CPU ns\": %f, \"serial ns\": %f, \"MB\": %f, \"rings' MB\": "
	       "%f, ",
	       (double)samples * 1e9 / (double)wall_ns, (double)all_ns / (double)samples,
	       (double)(main_ns - shared_ns) / (double)samples,
	       peak_megabytes() - bench_megabytes - rings_megabytes, rings_megabytes);
	if (beside_ns)
		printf("\"alone ns\": %f, ", (double)(main_ns - beside_ns) / (double)samples);
	print_work(pipeline, (samples_written(pipeline) - written) / (double)samples);
}

void __wrap_run_capture(struct requests *requests, struct service *service UNUSED,
			struct metrics *metrics UNUSED,
			const struct capture_observer *observer UNUSED)
{
	double before = peak_megabytes();

	record_command(requests->pipeline);
	if (recorded.count < RECORDS_WANTED)
		errx(1, "the command gave only %zu records", recorded.count);
	/* It has to live for its files to be opened, and must not take a CPU. */
	kill(requests->command->pid, SIGSTOP);

	double bench_megabytes = peak_megabytes() - before;

	warm_up(requests->pipeline);
	replay(requests->pipeline, bench_megabytes);
	kill(requests->command->pid, SIGCONT);
	outcome_stop(requests->outcome, ENDING_DURATION);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

int main(int argc, char **argv)
{
	static struct record_options options;
	static const struct capture_observer observer;
	AUTO(capture_result_done) struct capture_result result;
	int first;

	if (argc < 3)
		errx(2, "usage: bench_replay WORKERS OPTION... -- COMMAND...");
	check(record_options_parse(&options, argc - 1, argv + 1, &first, &error));
	check(record_options_settle(&options, argv + 1, first, &error));
	options.settings.stacks.workers = options.settings.output.workers =
		(unsigned)strtoul(argv[1], NULL, 10);
	make_rings(options.settings.events.call_graph.mode == CALL_GRAPH_UNWIND ? MIB : 512 * KIB);
	if (capture_run(&options.settings, &observer, &result) < 0)
		errx(1, "%s", result.outcome.failure.message);
	return 0;
}
