#include "writer/recent_sideband.h"

#include <string.h>

#include "common/tally.h"

#define COPIES_MOST (2 * MIB)
#define UNPLACED UINT64_MAX

/* Its record follows it. */
struct sideband_copy {
	uint64_t position; /* of the record's end */
	uint64_t from, to; /* it lies somewhere in this part of the file */
	uint64_t time, newest;
};

static struct sideband_copy *copy_at(const struct recent_sideband *recent, size_t at)
{
	return (struct sideband_copy *)(recent->copies.data + at);
}

static const struct perf_event_header *record_of(const struct sideband_copy *copy)
{
	return (const struct perf_event_header *)(copy + 1);
}

static size_t after(const struct recent_sideband *recent, size_t at)
{
	return at + sizeof(struct sideband_copy) + record_of(copy_at(recent, at))->size;
}

static size_t first_past(const struct recent_sideband *recent, uint64_t offset)
{
	size_t at = 0;

	while (at < recent->placed && copy_at(recent, at)->to <= offset)
		at = after(recent, at);
	return at;
}

void recent_sideband_done(struct recent_sideband *recent)
{
	buf_done(&recent->copies);
}

void recent_sideband_forget(struct recent_sideband *recent, uint64_t offset)
{
	size_t size = first_past(recent, offset);

	if (size)
		buf_consume(&recent->copies, size);
	recent->placed -= size;
}

/* Lets the older half go, unless little of that is in the file yet. */
static bool make_room(struct recent_sideband *recent)
{
	uint64_t offset = 0;

	if (recent->placed < COPIES_MOST / 2)
		return false;
	for (size_t at = 0; at < COPIES_MOST / 2; at = after(recent, at))
		offset = copy_at(recent, at)->to;
	recent->dropped_before = MAX(recent->dropped_before, offset);
	recent_sideband_forget(recent, offset);
	return true;
}

void recent_sideband_add(struct recent_sideband *recent, const struct schema *schema,
			 const void *data, size_t size, uint64_t position, uint64_t newest)
{
	record_for_each(record, data, size) {
		uint64_t time = record_time(record_event(schema, record), record);

		position += record->size;
		if (record->type == PERF_RECORD_SAMPLE)
			newest = MAX(newest, time);
		if (!record_type_is_sideband(record->type))
			continue;

		struct sideband_copy copy = { position, UNPLACED, UNPLACED, time, newest };
		uint8_t *room = recent->copies.size < COPIES_MOST || make_room(recent)
					? buf_extend(&recent->copies, sizeof(copy) + record->size)
					: NULL;

		if (room)
			memcpy(mempcpy(room, &copy, sizeof(copy)), record, record->size);
		else
			recent->dropped_position = position;
	}
}

void recent_sideband_place(struct recent_sideband *recent, uint64_t position,
			   struct file_section place)
{
	for (; recent->placed < recent->copies.size;
	     recent->placed = after(recent, recent->placed)) {
		struct sideband_copy *copy = copy_at(recent, recent->placed);

		if (copy->position > position)
			break;
		copy->from = place.offset;
		copy->to = place.offset + place.size;
	}
	if (recent->dropped_position && recent->dropped_position <= position) {
		recent->dropped_position = 0;
		recent->dropped_before = place.offset + place.size;
	}
}

bool recent_sideband_cut(const struct recent_sideband *recent, uint64_t *cut, struct buf *out)
{
	size_t first = first_past(recent, *cut);

	for (size_t at = first; at < recent->copies.size; at = after(recent, at)) {
		const struct sideband_copy *copy = copy_at(recent, at);

		*cut = MIN(*cut, copy->from);
		if (copy->time <= copy_at(recent, first)->newest)
			buf_add(out, record_of(copy), record_of(copy)->size);
	}
	return !recent->dropped_position && recent->dropped_before <= *cut;
}
