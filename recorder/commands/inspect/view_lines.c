/* The views that print a line for each record, in the order of the file. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/image_id.h"
#include "common/text.h"
#include "recorder/commands/inspect/decode.h"
#include "recorder/commands/inspect/views.h"
#include "recorder/profile/waits.h"

typedef void batch_lines_fn(const struct capture *capture, const struct reader_batch *batch,
			    struct time_span window, struct buf *out);

static struct time_text moment(const struct capture *capture, uint64_t ns)
{
	struct time_text wall = decode_wall_time(&capture->features, ns);

	return wall.text[0] ? wall : decode_time(ns);
}

/* The sample's chain is not to be read. */
static bool parse(const struct schema_event *event, const struct perf_event_header *record,
		  struct sample *ret, struct buf *out)
{
	AUTO(buf_done) struct buf room = { 0 };
	int rc = sample_parse_unpacked(event, record, NULL, &room, ret);

	out->failed |= rc == -ENOMEM;
	return rc == 0;
}

static void add_size(const char *name, size_t size, struct buf *out)
{
	if (size)
		buf_printf(out, " %s=%zu", name, size);
}

static void add_sample_details(const struct schema_event *event, const struct sample *sample,
			       struct buf *out)
{
	if (event->addr_at)
		buf_printf(out, " addr=0x%" PRIx64, sample->addr);
	add_size("chain", sample->chain_length, out);
	add_size("stack", sample->stack_copied, out);
	add_size("raw", sample->raw_size, out);
	add_size("branches", sample->branch_count, out);
}

static void add_id_column(int width, uint32_t value, struct buf *out)
{
	if (value == UINT32_MAX)
		buf_printf(out, " %*s", width, "-");
	else
		buf_printf(out, " %*" PRIu32, width, value);
}

static int time_width(const struct capture *capture)
{
	return decode_wall_time(&capture->features, 1).text[0] ? 27 : 17;
}

static void add_sample_lines(const struct capture *capture, const struct reader_batch *batch,
			     struct time_span window, struct buf *out)
{
	int width = batch->size ? time_width(capture) : 0;

	record_for_each(record, batch->data, batch->size) {
		const struct schema_event *event = record_event(&capture->schema, record);
		struct sample sample;

		if (record->type != PERF_RECORD_SAMPLE)
			continue;
		if (!event || !parse(event, record, &sample, out)) {
			buf_printf(out, "(a malformed sample)\n");
			continue;
		}
		if (sample.origin.time < window.from || sample.origin.time > window.to - 1)
			continue;
		buf_printf(out, "%*s", width,
			   event->time_at ? moment(capture, sample.origin.time).text : "-");
		add_id_column(7, sample.origin.pid, out);
		add_id_column(7, sample.origin.tid, out);
		add_id_column(4, sample.origin.cpu, out);
		buf_printf(out, " %10" PRIu64 " %16" PRIx64 "  ", sample.period, sample.ip);
		text_add_printable(out, event->name);
		add_sample_details(event, &sample, out);
		buf_printf(out, "\n");
	}
}

static void add_mapping(const struct perf_event_header *record, struct buf *out)
{
	const struct mmap2_record *map = (const void *)record;
	bool second = record->type == PERF_RECORD_MMAP2;

	buf_printf(out, " pid=%d tid=%d 0x%" PRIx64 "-0x%" PRIx64 " offset=0x%" PRIx64 " ",
		   (int)map->pid, (int)map->tid, map->start, map->start + map->length, map->offset);
	if (second)
		buf_printf(out, "%c%c%c ", map->prot & PROT_READ ? 'r' : '-',
			   map->prot & PROT_WRITE ? 'w' : '-', map->prot & PROT_EXEC ? 'x' : '-');
	if (second && (record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)) {
		struct build_id id = build_id_make(map->build_id, map->build_id_size);

		buf_printf(out, "build_id=%s ", build_id_format(&id).text);
	}
	text_add_printable(out, second ? map->path : ((const struct mmap_record *)record)->path);
}

static void add_origin(struct record_origin origin, struct buf *out)
{
	if (origin.pid != UINT32_MAX)
		buf_printf(out, " pid=%d tid=%d", (int)origin.pid, (int)origin.tid);
}

/* The record is whole. */
static void add_fields(const struct schema_event *event, const struct perf_event_header *record,
		       struct buf *out)
{
	const union {
		struct comm_record comm;
		struct task_record task;
		struct lost_record lost;
		struct lost_samples_record lost_samples;
		struct ksymbol_record ksymbol;
	} *as = (const void *)record;

	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		add_mapping(record, out);
		break;
	case PERF_RECORD_COMM:
		buf_printf(out, " pid=%d tid=%d %sname=", (int)as->comm.pid, (int)as->comm.tid,
			   record->misc & PERF_RECORD_MISC_COMM_EXEC ? "exec " : "");
		text_add_printable(out, as->comm.name);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		buf_printf(out, " pid=%d tid=%d ppid=%d ptid=%d", (int)as->task.pid,
			   (int)as->task.tid, (int)as->task.ppid, (int)as->task.ptid);
		break;
	case PERF_RECORD_LOST:
		buf_printf(out, " lost=%" PRIu64, as->lost.count);
		break;
	case PERF_RECORD_LOST_SAMPLES:
		buf_printf(out, " lost=%" PRIu64, as->lost_samples.count);
		break;
	case PERF_RECORD_KSYMBOL:
		buf_printf(out, " 0x%" PRIx64 " length=%" PRIu32 " ", as->ksymbol.address,
			   as->ksymbol.length);
		text_add_printable(out, as->ksymbol.name);
		break;
	default:
		add_origin(record_origin(event, record), out);
	}
}

static void add_kernel_record(const struct capture *capture, const struct perf_event_header *record,
			      struct buf *out)
{
	const struct schema_event *event = record_event(&capture->schema, record);
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	struct sample sample = { 0 };

	if (!record_is_whole(event, record) || (is_sample && !parse(event, record, &sample, out))) {
		buf_printf(out, " (malformed)");
		return;
	}

	struct record_origin origin = record_origin(event, record);

	if (origin.time)
		buf_printf(out, " time=%s", moment(capture, origin.time).text);
	if (origin.time && origin.cpu != UINT32_MAX)
		buf_printf(out, " cpu=%" PRIu32, origin.cpu);
	if (!is_sample) {
		add_fields(event, record, out);
		return;
	}
	add_origin(sample.origin, out);
	buf_printf(out, " event=");
	text_add_printable(out, event->name);
	buf_printf(out, " period=%" PRIu64 " ip=0x%" PRIx64, sample.period, sample.ip);
	add_sample_details(event, &sample, out);
}

/* A record that came out of a compressed one has that one's offset, and a star. */
static void add_record_start(const struct reader_batch *batch, size_t at, uint32_t type,
			     uint64_t size, struct buf *out)
{
	const char *name = record_type_name(type);

	buf_printf(out, "%12" PRIu64 "%c %6" PRIu64 "  %s",
		   batch->offset + (batch->inflated ? 0 : at), batch->inflated ? '*' : ' ', size,
		   name ?: "UNKNOWN");
	if (!name)
		buf_printf(out, " type=%" PRIu32, type);
}

static void add_dump_lines(const struct capture *capture, const struct reader_batch *batch,
			   struct time_span window UNUSED, struct buf *out)
{
	if (batch->framing) {
		add_record_start(batch, 0, batch->framing, batch->stored_size, out);
		buf_printf(out, "\n");
	}
	record_for_each(record, batch->data, batch->size) {
		add_record_start(batch, (size_t)((const char *)record - (const char *)batch->data),
				 record->type, MIN(record->size, batch->stored_size), out);
		if (record->type < RECORD_USER_FIRST)
			add_kernel_record(capture, record, out);
		buf_printf(out, "\n");
	}
}

static int print_lines(struct reader *reader, batch_lines_fn *add_lines, struct time_span window,
		       struct error *err)
{
	AUTO(buf_done) struct buf lines = { 0 };
	struct reader_batch batch;
	int rc;

	while ((rc = reader_next(reader, &batch, err)) > 0) {
		buf_clear(&lines);
		add_lines(reader_capture(reader), &batch, window, &lines);
		if (lines.failed)
			return error_no_memory(err);
		if (fputs(buf_text(&lines), stdout) == EOF)
			return error_set(err, errno, "cannot write standard output");
	}
	return rc;
}

int view_samples(struct reader *reader, struct time_span window, struct error *err)
{
	printf("#%*s %7s %7s %4s %10s %16s  %s\n", time_width(reader_capture(reader)) - 1, "time",
	       "pid", "tid", "cpu", "period", "ip", "event");
	return print_lines(reader, add_sample_lines, window, err);
}

int view_dump(struct reader *reader, struct error *err)
{
	printf("#%11s  %6s  %s\n", "offset", "size", "record");
	return print_lines(reader, add_dump_lines, (struct time_span){ 0 }, err);
}
