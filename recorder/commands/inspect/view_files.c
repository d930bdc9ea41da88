#include "recorder/commands/inspect/view_files.h"

#include <string.h>

#include "common/json_edit.h"
#include "common/text.h"
#include "recorder/commands/inspect/breakdown.h"
#include "recorder/events/input.h"

#define ROW "%-24s  %-24s %11s %10s %7s"

struct file_sums {
	const char *host;
	uint64_t files, samples, bytes, lost;
	bool compact;         /* so `samples` is not the number taken */
	uint64_t first, last; /* on the wall clock, or 0 */
	json_t *labels;
};

struct file_survey {
	const struct capture_set *set;
	struct file_sums *sums; /* by file */
};

static int sum_file(void *context, const struct capture_file *file, struct reader *reader,
		    struct error *err)
{
	const struct file_survey *survey = context;
	AUTO(breakdown_done) struct breakdown breakdown = { 0 };
	const struct tally *tally = &breakdown.tally;

	TRY(breakdown_take(&breakdown, reader, err));

	bool timed = file->has_wall_clock && tally->first_sample_time;

	input_say_unread(breakdown.capture);
	survey->sums[file - survey->set->files] = (struct file_sums){
		.host = file->host,
		.files = 1,
		.samples = tally->types[PERF_RECORD_SAMPLE].count,
		.compact = breakdown_is_compact(&breakdown),
		.bytes = breakdown.capture->size,
		.lost = MAX(tally->lost_records, breakdown.lost_samples),
		.first = timed ? tally->first_sample_time + file->wall_offset : 0,
		.last = timed ? tally->last_sample_time + file->wall_offset : 0,
		.labels = appendix_labels_json(&breakdown.capture->features),
	};
	return 0;
}

/* A host has the labels of all its files, and for each key the last file's value. */
static void merge_sums(struct file_sums *into, struct file_sums *from)
{
	into->files += from->files;
	into->samples += from->samples;
	into->compact |= from->compact;
	into->bytes += from->bytes;
	into->lost += from->lost;
	into->first = from->first ? MIN(into->first ?: UINT64_MAX, from->first) : into->first;
	into->last = MAX(into->last, from->last);
	if (json_object_update(into->labels, from->labels) < 0)
		json_decref(TAKE(into->labels));
	from->files = 0;
}

static int merge_hosts(struct file_sums *sums, size_t count)
{
	AUTO(hashmap_done) struct hashmap hosts = { 0 };

	for (struct file_sums *file = sums; file < sums + count; file++) {
		uint64_t key = file->files ? hash_bytes(file->host, strlen(file->host)) : 0;
		struct file_sums *host = hashmap_get(&hosts, key);

		if (file->files && host)
			merge_sums(host, file);
		else if (file->files)
			TRY(hashmap_put(&hosts, key, file));
	}
	return 0;
}

static json_t *describe_time(uint64_t ns)
{
	if (!ns)
		return json_null();
	return JSON_OBJECT({ "epoch_ns", json_count(ns) },
			   { "local", json_text(format_wall_time(ns).text) }, );
}

static json_t *describe_sums(const struct file_sums *sums, const char *key, json_t *value)
{
	return JSON_OBJECT({ key, value }, { "host", json_text(sums->host) },
			   { "labels", json_incref(sums->labels) },
			   { "first_sample", describe_time(sums->first) },
			   { "last_sample", describe_time(sums->last) },
			   { "samples", sums->compact ? json_null() : json_count(sums->samples) },
			   { "bytes", json_count(sums->bytes) },
			   { "lost", json_count(sums->lost) }, );
}

int files_describe(struct capture_set *set, bool by_host, json_t **ret, struct error *err)
{
	AUTO_FREE struct file_sums *sums = calloc(set->count, sizeof(*sums));
	struct file_survey survey = { set, sums };

	if (!sums)
		return error_no_memory(err);

	int rc = capture_set_read(set, sum_file, &survey, err);
	json_t *rows =
		rc < 0 || (by_host && merge_hosts(sums, set->count) < 0) ? NULL : json_array();

	for (size_t i = 0; i < set->count; i++) {
		const struct capture_file *file = &set->files[i];

		if (sums[i].files && by_host)
			json_append(&rows,
				    describe_sums(&sums[i], "files", json_count(sums[i].files)));
		else if (sums[i].files)
			json_append(&rows, describe_sums(&sums[i], "file", json_text(file->path)));
		else if (file->trouble && !by_host)
			json_append(&rows, JSON_OBJECT({ "file", json_text(file->path) },
						       { "error", json_text(file->trouble) }, ));
		json_decref(sums[i].labels);
	}
	TRY(rc);
	*ret = rows;
	return rows ? 0 : error_no_memory(err);
}

static const char *text_at(const json_t *row, const char *key)
{
	const json_t *value = json_object_get(row, key);

	return json_string_value(json_is_object(value) ? json_object_get(value, "local") : value)
		       ?: "-";
}

static uint64_t number_at(const json_t *row, const char *key)
{
	return (uint64_t)json_number_value(json_object_get(row, key));
}

static void add_row(const json_t *row, bool by_host, int host_width, struct buf *out)
{
	json_t *labels = json_object_get(row, "labels");

	if (json_object_get(row, "error"))
		buf_printf(out, ROW, "(left out)", "", "", "", "");
	else
		buf_printf(out, ROW, text_at(row, "first_sample"), text_at(row, "last_sample"),
			   json_is_null(json_object_get(row, "samples"))
				   ? "compact"
				   : format_count(number_at(row, "samples")).text,
			   format_size(number_at(row, "bytes")).text,
			   format_count(number_at(row, "lost")).text);
	if (by_host)
		buf_printf(out, " %7s", format_count(number_at(row, "files")).text);
	buf_printf(out, "  ");

	size_t end = out->size + (size_t)host_width;

	text_add_printable(out, text_at(row, "host"));
	if (!by_host || json_object_size(labels))
		buf_printf(out, "%*s ", (int)(end - MIN(end, out->size)), "");
	if (!by_host) {
		buf_printf(out, " ");
		text_add_printable(out, text_at(row, "file"));
	}
	for (void *at = json_object_iter(labels); at && by_host;
	     at = json_object_iter_next(labels, at)) {
		buf_printf(out, " ");
		text_add_printable(out, json_object_iter_key(at));
		buf_printf(out, "=");
		text_add_printable(out, json_string_value(json_object_iter_value(at)));
	}
	buf_printf(out, "\n");
}

void files_table(const json_t *rows, bool by_host, struct buf *out)
{
	size_t width = strlen("Host");

	for (size_t i = 0; i < json_array_size(rows); i++)
		width = MAX(width, strnlen(text_at(json_array_get(rows, i), "host"), 64));
	buf_printf(out, ROW "%s  %-*s  %s\n", "First sample", "Last sample", "Samples", "Bytes",
		   "Lost", by_host ? "   Files" : "", (int)width, "Host",
		   by_host ? "Labels" : "File");
	for (size_t i = 0; i < json_array_size(rows); i++)
		add_row(json_array_get(rows, i), by_host, (int)width, out);
}
