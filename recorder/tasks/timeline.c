#include "recorder/tasks/timeline.h"

#include <string.h>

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

static const struct timeline_entry *run_end(const struct timeline_entry *at,
					    const struct timeline_entry *end)
{
	while (at < end && ++at < end && compare_entries(at - 1, at) <= 0)
		continue;
	return at;
}

/* Merges each two runs that are in order. Returns how many that makes. */
static size_t merge_runs(const struct timeline_entry *from, size_t count, struct timeline_entry *to)
{
	size_t runs = 0;

	for (const struct timeline_entry *end = from + count; from < end; runs++) {
		const struct timeline_entry *left = from, *middle = run_end(from, end);
		const struct timeline_entry *right = middle;

		for (from = run_end(middle, end); left < middle && right < from;) {
			bool takes_right = left->time == right->time
						   ? compare_entries(right, left) < 0
						   : right->time < left->time;

			*to++ = *(takes_right ? right : left);
			right += takes_right;
			left += !takes_right;
		}
		to = mempcpy(to, left, (size_t)(middle - left) * sizeof(*to));
		to = mempcpy(to, right, (size_t)(from - right) * sizeof(*to));
	}
	return runs;
}

/* Each ring's records are nearly in order already, which qsort() makes no use of. */
static void sort_entries(struct timeline_entry *entries, size_t count)
{
	AUTO_FREE struct timeline_entry *other = calloc(count, sizeof(*other));

	if (!other) {
		qsort(entries, count, sizeof(*entries), compare_entries);
		return;
	}
	while (merge_runs(entries, count, other) > 1)
		if (merge_runs(other, count, entries) == 1)
			return;
	memcpy(entries, other, count * sizeof(*other));
}

size_t timeline_sort(struct timeline *timeline, uint64_t horizon)
{
	size_t older = 0;

	if (timeline->shuffled && timeline->count)
		sort_entries(timeline->entries, timeline->count);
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
