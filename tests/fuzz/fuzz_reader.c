/* Any bytes as a capture: through the reader into inspect's reports and the pruning stage, and
 * through repair's recovery. */
#include <string.h>
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/commands/inspect/recovery.h"
#include "recorder/commands/inspect/views.h"
#include "recorder/compact/compact.h"
#include "recorder/derive/deferred.h"
#include "recorder/sideband/prune.h"

/* zstd expands up to 32,768 times, which is slow here and finds nothing new. */
#define OUTPUT_MOST (4 * MIB)

static void check_batch(const struct schema *schema, const struct reader_batch *batch)
{
	/* A copy of the exact size, so that a read past its end is seen. */
	AUTO_FREE void *copy = malloc(batch->size + !batch->size);
	size_t walked = 0;

	if (!copy || (uintptr_t)batch->data % 8 || !batch->size == !batch->framing)
		abort();
	memcpy(copy, batch->data, batch->size);
	record_for_each(record, copy, batch->size) {
		const struct schema_event *event = record_event(schema, record);
		struct sample sample;

		walked += record->size;
		if (!record->size || record->size % 8 || walked > batch->size ||
		    record->type == RECORD_FINISHED_ROUND)
			abort();
		if (record_is_whole(event, record) && record->type == PERF_RECORD_SAMPLE)
			sample_parse(event, record, &sample);
	}
}

/* Returns false if the output grew too large. */
static bool read_all(struct reader *reader)
{
	struct reader_batch batch;
	struct error err;
	uint64_t total = 0;

	while (total < OUTPUT_MOST && reader_next(reader, &batch, &err) > 0) {
		check_batch(&reader_capture(reader)->schema, &batch);
		total += batch.stored_size;
	}
	return total < OUTPUT_MOST;
}

static bool read_plainly(int fd)
{
	AUTO(reader_release) struct reader *reader = NULL;
	struct error err;

	return reader_open_fd(fd, "input", 0, &reader, &err) == 0 && read_all(reader);
}

static void inspect(int fd)
{
	AUTO(reader_release) struct reader *reader = NULL;
	AUTO(breakdown_done) struct breakdown breakdown = { 0 };
	AUTO(buf_done) struct buf text = { 0 };
	struct error err;

	if (reader_open_fd(fd, "input", 0, &reader, &err) < 0 ||
	    breakdown_take(&breakdown, reader, &err) < 0)
		return;
	view_text(&breakdown, &text);

	json_t *document = view_json(&breakdown);

	if (!document)
		abort();
	json_decref(document);
}

static void prune(int fd)
{
	static const struct stage_ops no_ops;
	AUTO(reader_release) struct reader *reader = NULL;
	struct stage end = { &no_ops }, *pruner;
	struct error err;

	if (reader_open_fd(fd, "input", 0, &reader, &err) < 0 ||
	    prune_refusal(&reader_capture(reader)->schema) ||
	    prune_stage_new(&reader_capture(reader)->schema, &end, &pruner, &err) < 0)
		return;
	reader_run(reader, pruner, &err);
	stage_free_chain(pruner);
}

static int check_sizes(struct stage *stage UNUSED, const void *data, size_t size,
		       struct error *err UNUSED)
{
	record_for_each(record, data, size)
		if (!record->size || record->size % 8)
			abort();
	return 0;
}

static void compact(int fd)
{
	static const struct stage_ops ops = { .records = check_sizes };
	AUTO(reader_release) struct reader *reader = NULL;
	struct compact_setup setup = { .interval_ns = NS_PER_MS, .stacks_cap = 4 * KIB };
	struct stage end = { &ops }, *compactor;
	struct error err;

	if (reader_open_fd(fd, "input", 0, &reader, &err) < 0)
		return;
	setup.schema = &reader_capture(reader)->schema;
	if (compact_stage_new(&setup, &compactor, &err) < 0)
		return;
	compactor->next = &end;
	reader_run(reader, compactor, &err);
	stage_free_chain(compactor);
}

static void join_deferred(int fd)
{
	static const struct stage_ops ops = { .records = check_sizes };
	AUTO(reader_release) struct reader *reader = NULL;
	struct stage end = { &ops }, *joiner;
	struct error err;

	if (reader_open_fd(fd, "input", 0, &reader, &err) < 0 ||
	    deferred_stage_new(&reader_capture(reader)->schema, 0, &joiner, &err) < 0)
		return;
	joiner->next = &end;
	reader_run(reader, joiner, &err);
	stage_free_chain(joiner);
}

static void salvage(int fd)
{
	AUTO(reader_release) struct reader *reader = NULL;
	AUTO(recovery_done) struct recovery recovery = { 0 };
	struct error err;

	if (reader_open_fd(fd, "input", READER_SALVAGE, &reader, &err) < 0 ||
	    recovery_find(&recovery, reader, &err) < 0)
		return;
	for (size_t i = 0; i < recovery.count; i++) {
		reader_seek(reader, recovery.stretches[i]);
		if (!read_all(reader))
			break;
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("capture", MFD_CLOEXEC);

	if (fd < 0 || file_write_at(fd, data, size, 0) < 0)
		abort();
	if (read_plainly(fd)) {
		inspect(fd);
		prune(fd);
		compact(fd);
		join_deferred(fd);
	}
	salvage(fd);
	return 0;
}
