/* bench_floor unread|written|compressed [RECORDING OPTIONS] [COMMAND...]: the least that any
 * recorder could cost. It opens the events as lrec does, and wakes when a ring is half full. Then
 * it releases the ring unread; or copies each byte once, less the padding of stacks, and writes it
 * past the page cache; or gives those bytes to zstd at level 1 and writes that. The last two also
 * write each second, as a checkpoint must, and with -a read the running tasks' names and mappings.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <zstd.h>

#include "common/file.h"
#include "common/sideband_kinds.h"
#include "common/text.h"
#include "recorder/counters/counters.h"
#include "recorder/host/command.h"
#include "recorder/options/record_options.h"
#include "recorder/tasks/synth.h"
#include "writer/spool.h"
#include "writer/uncached.h"

#define RESERVE (128 * MIB)
#define SMALL_CHUNK (256 * KIB)

enum floor_kind {
	UNREAD,
	WRITTEN,
	COMPRESSED
};

struct recorder {
	enum floor_kind kind;
	struct record_options options;
	struct signals signals;
	struct target target;
	struct plan plan;
	struct command command;
	struct counters *counters;

	int fd;
	ZSTD_CCtx *stream;
	ZSTD_outBuffer chunk;
	uint64_t written, reserved;
};

static int start(struct recorder *recorder, int argc, char **argv, struct error *err)
{
	struct record_options *options = &recorder->options;
	int first = argc;

	TRY(record_options_parse(options, argc, argv, &first, err));
	TRY(record_options_settle(options, argv, first, err));
	TRY(target_resolve(&options->settings.target, options->settings.command, &recorder->target,
			   err));

	struct plan_scope scope = capture_scope(&options->settings, &recorder->target);
	struct ring_request rings = { options->settings.capture.ring_size };

	TRY(plan_make(&options->settings.events, &scope, &recorder->plan, err));
	TRY(signals_take(&recorder->signals, err));
	if (options->settings.command) {
		TRY(command_fork(&recorder->command, options->settings.command, &recorder->signals,
				 NULL, NULL, err));
		recorder->target.command = recorder->command.pid;
	}
	TRY(counters_open(&recorder->plan, &recorder->target, &rings, false, &recorder->counters,
			  err));
	if (recorder->target.kind == TARGET_CPUS)
		TRY(counters_enable(recorder->counters, NULL, err));
	return options->settings.command ? command_start(&recorder->command, err) : 0;
}

/* Huge pages and direct writes pay only once a small chunk has filled. */
static void take_chunk(struct recorder *recorder, bool huge)
{
	recorder->chunk = (ZSTD_outBuffer){ spool_take_chunk(&(struct spool){ 0 }, huge),
					    huge ? HUGE_PAGE_SIZE : SMALL_CHUNK, 0 };
	if (!recorder->chunk.dst || (huge && fcntl(recorder->fd, F_SETFL, O_DIRECT) < 0))
		err(1, "cannot prepare to write");
}

static void open_output(struct recorder *recorder)
{
	take_chunk(recorder, false);
	recorder->fd = open("floor.data", O_WRONLY | O_CREAT, 0600);
	if (recorder->fd < 0 || unlink("floor.data") < 0)
		err(1, "floor.data");
	if (recorder->kind != COMPRESSED)
		return;
	recorder->stream = ZSTD_createCCtx();
	if (!recorder->stream)
		errx(1, "out of memory");
	ZSTD_CCtx_setParameter(recorder->stream, ZSTD_c_compressionLevel, 1);
}

static void write_chunk(struct recorder *recorder)
{
	size_t size = align_up(recorder->chunk.pos, recorder->kind == WRITTEN ? 4 * KIB : 1);

	uncached_fence();
	if (recorder->kind == WRITTEN && size >= MIB &&
	    recorder->written + size > recorder->reserved)
		fallocate(recorder->fd, 0, 0, (off_t)(recorder->reserved += RESERVE));
	if (file_write_at(recorder->fd, recorder->chunk.dst, size, recorder->written) < 0)
		err(1, "floor.data");
	recorder->written += size;
	recorder->chunk.pos = 0;
}

/* Returns how much it took. */
static size_t take_some(struct recorder *recorder, const void *data, size_t size)
{
	ZSTD_outBuffer *chunk = &recorder->chunk;
	ZSTD_inBuffer in = { data, size, 0 };

	if (recorder->kind == COMPRESSED) {
		ZSTD_compressStream2(recorder->stream, chunk, &in, ZSTD_e_continue);
	} else {
		in.pos = MIN(size, chunk->size - chunk->pos);
		uncached_copy((char *)chunk->dst + chunk->pos, data, in.pos);
		chunk->pos += in.pos;
	}
	if (chunk->pos == chunk->size) {
		write_chunk(recorder);
		if (chunk->size == SMALL_CHUNK && recorder->kind == WRITTEN)
			take_chunk(recorder, true);
	}
	return in.pos;
}

static void take(struct recorder *recorder, const void *data, size_t size)
{
	for (size_t at = 0; at < size;)
		at += take_some(recorder, (const char *)data + at, size - at);
}

/* These two return how far they came. */
static size_t take_run(struct recorder *recorder, const struct ring *ring, uint64_t at,
		       uint64_t head)
{
	size_t offset = at & (ring->size - 1);

	return take_some(recorder, ring->data + offset, MIN(head - at, ring->size - offset));
}

static size_t take_trimmed(struct recorder *recorder, const struct ring *ring, uint64_t at,
			   uint64_t head)
{
	static struct ring_scratch scratch;
	const struct perf_event_header *record = ring_record(ring, at, head, &scratch);
	const struct schema_event *event = counters_schema(recorder->counters)->events[0];
	struct sample sample;

	if (!record)
		errx(1, "a ring holds a broken record");
	for (int ahead = -64; ahead < 320; ahead += 64)
		__builtin_prefetch((const char *)record + 2 * (size_t)record->size + ahead);
	take(recorder, record,
	     record->type == PERF_RECORD_SAMPLE && sample_parse(event, record, &sample) == 0
		     ? sample.stack_at + 8 + align_up(sample.stack_copied, 8)
		     : record->size);
	return record->size;
}

static void empty_ring(struct recorder *recorder, struct ring *ring)
{
	bool trims = schema_has_stacks(counters_schema(recorder->counters));
	uint64_t head = ring_head(ring);

	for (uint64_t at = ring_tail(ring); recorder->kind != UNREAD && at != head;)
		at += (trims ? take_trimmed : take_run)(recorder, ring, at, head);
	ring_release(ring, head);
}

static int take_running_tasks(struct recorder *recorder, struct error *err)
{
	AUTO(synth_done)
	struct synth synth = { counters_schema(recorder->counters)->events[0],
			       .kinds = SIDEBAND_COMM | SIDEBAND_MMAP | SIDEBAND_TASK };

	TRY(synth_all_processes(&synth, err));
	take(recorder, synth.out.data, synth.out.size);
	return 0;
}

static int run(struct recorder *recorder, struct error *err)
{
	size_t count;
	struct ring *rings = counters_rings(recorder->counters, &count);
	AUTO_FREE struct pollfd *polled = calloc(count + 1, sizeof(*polled));
	uint64_t due = clock_ns(CLOCK_MONOTONIC) + NS_PER_SEC;

	if (!polled)
		return error_no_memory(err);
	if (recorder->kind != UNREAD && recorder->target.kind == TARGET_CPUS)
		TRY(take_running_tasks(recorder, err));
	for (size_t i = 0; i <= count; i++)
		polled[i] =
			(struct pollfd){ i < count ? rings[i].fd : recorder->signals.fd, POLLIN };
	while (!polled[count].revents &&
	       poll(polled, count + 1, recorder->kind == UNREAD ? -1 : 1000) >= 0) {
		for (size_t i = 0; i < count; i++)
			empty_ring(recorder, &rings[i]);
		if (recorder->kind == UNREAD ||
		    (clock_ns(CLOCK_MONOTONIC) < due && !polled[count].revents))
			continue;
		due += NS_PER_SEC;
		if (recorder->kind == COMPRESSED)
			ZSTD_flushStream(recorder->stream, &recorder->chunk);
		write_chunk(recorder);
	}
	return command_reap(&recorder->command) ? 0 : error_plain(err, EINTR, "interrupted");
}

int main(int argc, char **argv)
{
	static const char *const kinds[] = { "unread", "written", "compressed" };
	static struct recorder recorder = { .signals = SIGNALS_INIT, .command = COMMAND_INIT };
	struct error err;
	int kind = text_pick(argc > 1 ? argv[1] : "", kinds, ARRAY_SIZE(kinds), &err);

	if (kind < 0)
		errx(2, "%s", err.message);
	recorder.kind = (enum floor_kind)kind;
	if (start(&recorder, argc - 1, argv + 1, &err) < 0)
		errx(255, "%s", err.message);
	if (kind != UNREAD)
		open_output(&recorder);
	if (run(&recorder, &err) < 0)
		errx(255, "%s", err.message);
	return command_exit_status(&recorder.command);
}
