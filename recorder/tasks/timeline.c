#include "recorder/tasks/timeline.h"

void timeline_done(struct timeline *timeline)
{
	free(timeline->entries);
	buf_done(&timeline->records);
	buf_done(&timeline->spare);
	*timeline = (struct timeline){ 0 };
}

int timeline_add(struct timeline *timeline, const struct perf_event_header *record, uint64_t time)
{
	size_t at = timeline->records.size;

	TRY(ARRAY_RESERVE(timeline->entries, timeline->capacity, timeline->count + 1));
	buf_add(&timeline->records, record, record->size);
	if (timeline->records.failed)
		return -ENOMEM;
	timeline->shuffled |=
		timeline->count && time <= timeline->entries[timeline->count - 1].time;
	timeline->entries[timeline->count++] =
		(struct timeline_entry){ time, at, record->type >= RECORD_USER_FIRST };
	return 0;
}

static int compare_entries(const void *left, const void *right)
{
	const struct timeline_entry *a = left, *b = right;

	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	if (a->late != b->late)
		return a->late ? 1 : -1;
	return (a->at > b->at) - (a->at < b->at);
}

size_t timeline_sort(struct timeline *timeline, uint64_t horizon)
{
	size_t older = 0;

	if (timeline->shuffled)
		qsort(timeline->entries, timeline->count, sizeof(*timeline->entries),
		      compare_entries);
	timeline->shuffled = false;
	while (older < timeline->count && timeline->entries[older].time < horizon)
		older++;
	return older;
}

int timeline_drop(struct timeline *timeline, size_t count)
{
	struct buf kept = timeline->spare;

	if (!count)
		return 0;
	buf_clear(&kept);
	for (size_t i = count; i < timeline->count; i++) {
		const struct perf_event_header *record = timeline_record(timeline, i);

		timeline->entries[i - count] = timeline->entries[i];
		timeline->entries[i - count].at = kept.size;
		buf_add(&kept, record, record->size);
	}
	timeline->count = kept.failed ? 0 : timeline->count - count;
	timeline->spare = timeline->records;
	timeline->records = kept;
	return kept.failed ? -ENOMEM : 0;
}
