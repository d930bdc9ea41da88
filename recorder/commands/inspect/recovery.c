#include "recorder/commands/inspect/recovery.h"

#include <string.h>

#include "common/cpuset.h"
#include "common/feature_parse.h"
#include "common/file.h"
#include "common/spare.h"

#define VIEW_SIZE (256 * KIB)
#define RUN_TO_RESUME 3 /* records */
#define HEADER_SIZE sizeof(struct perf_event_header)

/* The bytes of the file at `place`. */
struct file_view {
	uint8_t *data;
	struct file_section place;
};

/* Bytes that hold features, so that no record can overlap them. */
struct feature_area {
	uint64_t data_end; /* records end here; up to `start` they may be half written */
	uint64_t start, end;
};

struct record_search {
	struct recovery *recovery;
	struct capture *capture;
	int fd;
	int failure; /* the first -errno */
	struct file_view scan,
		probe; /* two, so that looking ahead does not cost the scan its place */
	struct perf_event_header *aligned; /* room for one record */
	struct feature_area *areas;        /* in order */
	size_t area_count, area_capacity, next_area;
	uint64_t junk_end; /* just past the last byte that a search passed over, zeros aside */
};

/* NULL past the end of the file. `size` is at most a record's. */
static const uint8_t *bytes_at(struct record_search *s, struct file_view *view, uint64_t at,
			       size_t size)
{
	if (s->failure || at > s->capture->size || size > s->capture->size - at)
		return NULL;
	if (at < view->place.offset || at + size > view->place.offset + view->place.size) {
		view->place = (struct file_section){ at, MIN(VIEW_SIZE, s->capture->size - at) };
		s->failure = file_read_at(s->fd, view->data, view->place.size, at);
	}
	return s->failure ? NULL : view->data + (at - view->place.offset);
}

/* All zeros past the end of the file. */
static struct perf_event_header header_at(struct record_search *s, struct file_view *view,
					  uint64_t at)
{
	const uint8_t *bytes = bytes_at(s, view, at, HEADER_SIZE);
	struct perf_event_header header = { 0 };

	if (bytes)
		memcpy(&header, bytes, sizeof(header));
	return header;
}

/* The first area that ends after `at`, or one at the end of the file. `at` never falls. */
static struct feature_area area_after(struct record_search *s, uint64_t at)
{
	while (s->next_area < s->area_count && s->areas[s->next_area].end <= at)
		s->next_area++;
	if (s->next_area < s->area_count)
		return s->areas[s->next_area];
	return (struct feature_area){ s->capture->size, s->capture->size, s->capture->size };
}

/* Whether a record that follows a sound one is sound too. */
static bool continues(struct record_search *s, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(&s->capture->schema, record);
	struct sample sample;

	/* perf inject leaves a pipe's features among the records of a file. */
	if (record->type == RECORD_HEADER_ATTR || record->type == RECORD_HEADER_TRACING_DATA)
		return s->capture->pipe;
	s->recovery->compressed |= record_type_is_compressed(record->type);
	if (record->type != PERF_RECORD_SAMPLE)
		return true;
	if (!event || sample_parse(event, record, &sample) < 0)
		return false;
	if (sample.origin.cpu < CPUSET_MAX)
		s->recovery->cpu_count = MAX(s->recovery->cpu_count, sample.origin.cpu + 1);
	return true;
}

/* Whether bytes at an unknown place look like a record in every way that can be checked. */
static bool is_surely_record(struct record_search *s, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(&s->capture->schema, record);
	struct sample sample;

	if (record->type == RECORD_FINISHED_ROUND)
		return !record->misc && record->size == HEADER_SIZE;
	if (record_type_is_compressed(record->type))
		return !record->misc && record->size > HEADER_SIZE;
	/* Only what opens a compressed capture lies outside its compressed records. */
	if (s->recovery->compressed || !event)
		return false;

	uint64_t id = record_origin(event, record).id;

	if (id && event->id_count && !schema_find(&s->capture->schema, id))
		return false;
	if (record->type != PERF_RECORD_SAMPLE)
		return record_has_exact_size(event, record) &&
		       (record_time(event, record) || !event->trailer_time_back);
	/* What follows the stack is not measured, so the size is exact only when nothing does. */
	return sample_parse(event, record, &sample) == 0 && (id || !event->id_at) &&
	       (sample.rest_at == record->size ||
		(event->attr.perf.sample_type & ~(uint64_t)PERF_SAMPLE_IDENTIFIER) >=
			PERF_SAMPLE_WEIGHT);
}

typedef bool record_test_fn(struct record_search *s, const struct perf_event_header *record);

/* The size of the record at `at`, with any data that it brings along, if it passes the test and
 * ends by `limit`. Otherwise 0. */
static uint64_t measure(struct record_search *s, struct file_view *view, uint64_t at,
			uint64_t limit, record_test_fn *test)
{
	struct perf_event_header header = header_at(s, view, at);
	const void *record =
		record_header_is_sane(header) ? bytes_at(s, view, at, header.size) : NULL;

	if (!record || at + header.size > limit)
		return 0;
	if ((uintptr_t)record % 8)
		record = memcpy(s->aligned, record, header.size);

	struct feature_cursor body = { (const uint8_t *)record + HEADER_SIZE,
				       header.size - HEADER_SIZE };
	uint64_t extra = 0;

	if (header.type == RECORD_HEADER_TRACING_DATA)
		extra = feature_take_u32(&body);
	else if (header.type == RECORD_AUXTRACE)
		extra = feature_take_u64(&body);
	return extra <= limit - at - header.size && test(s, record) ? header.size + extra : 0;
}

static bool zeros_between(struct record_search *s, uint64_t start, uint64_t end)
{
	size_t size = MIN(end, s->capture->size) - start;
	const uint8_t *bytes = bytes_at(s, &s->probe, start, size);

	return bytes && size && !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* Writes reach a file a block at a time, so the record before a break can have its start and lack
 * its end. It then ends in zeros, or in what an earlier checkpoint left there. */
static bool is_torn(struct record_search *s, uint64_t start, uint64_t end, struct feature_area area)
{
	uint64_t block = align_down(end - 1, SPARE_BLOCK);

	if (block <= start || end == area.data_end || end == s->capture->size)
		return false;
	if (area.data_end != area.start && start >= area.data_end && end <= area.start)
		return true;
	return zeros_between(s, block, end + HEADER_SIZE);
}

/* Follows records from `at`, and returns where they end. */
static uint64_t follow(struct record_search *s, uint64_t at)
{
	struct feature_area area = area_after(s, at);
	uint64_t last = at;

	for (uint64_t size; (size = measure(s, &s->scan, at, area.start, continues)); at += size)
		last = at;
	return last < at && is_torn(s, last, at, area) ? last : at;
}

static bool run_begins_at(struct record_search *s, uint64_t at, struct feature_area area)
{
	for (int count = 0; count < RUN_TO_RESUME; count++) {
		uint64_t size = measure(s, &s->probe, at, area.start, is_surely_record);

		if (!size)
			return count && (at == area.data_end || at == s->capture->size);
		at += size;
	}
	return true;
}

/* The first place from `at` on where records can be taken up again, or the end of the file. */
static uint64_t search(struct record_search *s, uint64_t at)
{
	bool any_offset = s->recovery->compressed || s->capture->pipe;
	uint64_t phase = s->capture->data.offset % 8;

	for (const uint8_t *byte; (byte = bytes_at(s, &s->scan, at, 1)); at++) {
		struct feature_area area = area_after(s, at);

		if (at >= area.start) {
			at = area.end - 1;
			continue;
		}
		if (!*byte)
			continue;
		if ((any_offset || at % 8 == phase) &&
		    record_header_is_sane(header_at(s, &s->scan, at)) && run_begins_at(s, at, area))
			return at;
		if (at < area.data_end)
			s->junk_end = at + 1;
	}
	return s->capture->size;
}

static int add_stretch(struct recovery *recovery, uint64_t previous_end, uint64_t start,
		       uint64_t end)
{
	if (start == end)
		return 0;
	TRY(ARRAY_RESERVE(recovery->stretches, recovery->capacity, recovery->count + 1));
	recovery->stretches[recovery->count++] = (struct file_section){ start, end - start };
	if (!recovery->skipped)
		recovery->first_skip = previous_end;
	recovery->skipped += start - previous_end;
	return 0;
}

/* Returns the end of the last stretch through `ret_end`. */
static int find_stretches(struct record_search *s, uint64_t *ret_end)
{
	uint64_t size = s->capture->size;
	uint64_t at = s->capture->data.offset, covered = at;

	while (at < size) {
		uint64_t end = follow(s, at);
		struct perf_event_header next = header_at(s, &s->scan, end);
		/* A search inside a cut record could only find look-alikes in a copied stack. */
		bool cut = record_header_is_sane(next) && next.size > size - end &&
			   area_after(s, end).start == size;

		if (cut && record_type_is_compressed(next.type)) {
			s->recovery->compressed = true;
			s->recovery->tail = size - end;
			end = size;
		}
		TRY(add_stretch(s->recovery, covered, at, end));
		covered = end > at ? end : covered;
		if (cut)
			s->junk_end = size;
		at = cut ? size : search(s, end + 1);
	}
	*ret_end = covered;
	return s->failure;
}

static int add_area(struct record_search *s, uint64_t data_end, uint64_t start, uint64_t end)
{
	TRY(ARRAY_RESERVE(s->areas, s->area_capacity, s->area_count + 1));
	s->areas[s->area_count++] =
		(struct feature_area){ data_end, start, MIN(end, s->capture->size) };
	return 0;
}

static int adopt_spare(struct record_search *s, const struct spare *spare)
{
	AUTO(features_done) struct features features = { 0 };
	int rc = spare_load(s->fd, spare, s->capture->size, &features);

	if (rc < 0)
		return rc == -EBADMSG ? 0 : rc;
	features_done(&s->capture->features);
	s->capture->features = features;
	features = (struct features){ 0 };
	s->capture->appendix = APPENDIX_WHOLE;
	s->recovery->source = FEATURES_FROM_SPARE;
	return features_name_events(&s->capture->features, &s->capture->schema);
}

/* The header vouches for the data up to its size, so only later spares count. */
static int find_areas(struct record_search *s)
{
	const struct capture *capture = s->capture;
	uint64_t data_end = capture->data.offset + capture->data.size;
	struct spare spare;
	int rc;

	if (capture->pipe || data_end < capture->data.offset || data_end > capture->size)
		return 0;
	if (capture->table == TABLE_CUT)
		return add_area(s, data_end, data_end, capture->size);
	if (capture->table == TABLE_WHOLE)
		TRY(add_area(s, data_end, data_end, capture->size - capture->trailing_bytes));
	for (uint64_t from = s->area_count ? s->areas[0].end : data_end;
	     (rc = spare_find(s->fd, from, capture->size, &spare)) > 0;
	     from = spare.offset + spare.header.size) {
		if (spare.header.data_end < data_end)
			continue;
		data_end = spare.header.data_end;
		TRY(add_area(s, data_end, spare.offset,
			     align_up(spare.offset + spare.header.size, SPARE_BLOCK)));
		TRY(adopt_spare(s, &spare));
	}
	return rc;
}

/* A checkpoint overwrites the last one's spare before its table. So the header of a spare, even of
 * a torn one, vouches for the table before it. */
static bool spare_follows(const struct record_search *s, uint64_t data_end)
{
	for (size_t i = 0; i < s->area_count; i++)
		if (s->areas[i].data_end == data_end)
			return true;
	return false;
}

static int find_all(struct record_search *s, struct reader *reader)
{
	struct recovery *recovery = s->recovery;
	uint64_t end = 0;

	if (!s->scan.data || !s->probe.data || !s->aligned)
		return -ENOMEM;
	TRY(find_areas(s));
	recovery->compressed = features_has(&s->capture->features, FEATURE_COMPRESSED);
	TRY(find_stretches(s, &end));
	if (!s->capture->pipe && s->capture->table != TABLE_WHOLE &&
	    s->capture->table != TABLE_CUT && recovery->source == FEATURES_FROM_HEADER &&
	    reader_adopt_table(reader, end, spare_follows(s, end))) {
		recovery->source = FEATURES_FROM_LATER_TABLE;
		return features_name_events(&s->capture->features, &s->capture->schema);
	}
	if (s->area_count)
		end = MAX(end, s->areas[s->area_count - 1].end);
	recovery->tail += s->junk_end - MIN(s->junk_end, end);
	return 0;
}

int recovery_find(struct recovery *recovery, struct reader *reader, struct error *err)
{
	struct record_search search_state = {
		.recovery = recovery,
		.capture = reader_capture(reader),
		.fd = reader_fd(reader),
		.scan.data = malloc(VIEW_SIZE),
		.probe.data = malloc(VIEW_SIZE),
		.aligned = malloc(RECORD_SIZE_MAX),
	};
	int rc = find_all(&search_state, reader);

	free(search_state.scan.data);
	free(search_state.probe.data);
	free(search_state.aligned);
	free(search_state.areas);
	return rc < 0 ? error_set(err, -rc, "cannot read %s", search_state.capture->name) : 0;
}

void recovery_done(struct recovery *recovery)
{
	free(recovery->stretches);
}
