#include "recorder/sideband/sightings.h"

#define SPARE_PAGES_MAX KIB /* bytes that a sighting keeps for its next use */

void sightings_done(struct sightings *set)
{
	while (set->made) {
		struct sighting *sighting = set->made;

		set->made = sighting->next_made;
		buf_done(&sighting->pages);
		free(sighting);
	}
	hashmap_done(&set->open_by_pid);
	hashmap_done(&set->active_by_pid);
}

static struct sighting *take_spare(struct sightings *set)
{
	struct sighting *sighting = set->spare;

	if (sighting) {
		set->spare = sighting->next;
		return sighting;
	}
	sighting = calloc(1, sizeof(*sighting));
	if (sighting) {
		sighting->next_made = set->made;
		set->made = sighting;
	}
	return sighting;
}

static struct sighting *find_open(struct sightings *set, uint32_t pid)
{
	struct sighting *sighting = hashmap_get(&set->open_by_pid, pid);

	if (sighting)
		return sighting;
	sighting = take_spare(set);
	if (!sighting || hashmap_put(&set->open_by_pid, pid, sighting) < 0) {
		set->failed = true;
		return NULL;
	}
	sighting->pid = pid;
	sighting->first = UINT64_MAX;
	sighting->last = 0;
	sighting->salt = hash_mix(++set->serial);
	sighting->next = set->open;
	set->open = sighting;
	set->bytes += sizeof(*sighting);
	return sighting;
}

static inline struct sighting *note_time(struct sightings *set, uint32_t pid, uint64_t time)
{
	struct sighting *sighting = set->latest;

	if (!sighting || sighting->pid != pid) {
		sighting = set->latest = find_open(set, pid);
		if (!sighting)
			return NULL;
	}
	if (time < sighting->first)
		sighting->first = time;
	if (time > sighting->last)
		sighting->last = time;
	return sighting;
}

void sightings_add(struct sightings *set, uint32_t pid, uint64_t time)
{
	note_time(set, pid, time);
}

static void add_page(struct sightings *set, struct sighting *sighting, uint64_t address)
{
	buf_add_u64(&sighting->pages, address);
	set->failed |= sighting->pages.failed;
	set->bytes += sizeof(address);
}

static inline void note_address(struct sightings *set, struct sighting *sighting, uint64_t address)
{
	/* Kernel addresses and a call chain's context marks are both negative. */
	if ((int64_t)address <= 0) {
		if (set->modules && modules_may_hold(set->modules, address))
			modules_touch(set->modules, address);
		return;
	}
	if (!set->want_pages)
		return;

	uint64_t key = (address >> SIGHTING_PAGE_SHIFT) + sighting->salt;
	uint64_t *slot =
		&set->memo[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SIGHTING_MEMO_BITS)];

	if (__builtin_expect(*slot != key, 0)) {
		*slot = key;
		add_page(set, sighting, address);
	}
}

static void note_pages(struct sightings *set, struct sighting *sighting,
		       const struct schema_event *event, const struct perf_event_header *record)
{
	struct sample sample;

	if (event->ip_at)
		note_address(set, sighting, record_u64(record, event->ip_at));
	if (event->attr.perf.sample_type & (PERF_SAMPLE_READ | PERF_SAMPLE_BRANCH_STACK)) {
		if (sample_parse(event, record, &sample) < 0)
			return;
		for (size_t i = 0; i < sample.chain_length; i++)
			note_address(set, sighting, sample.chain[i]);
		for (size_t i = 0; i < sample.branch_count; i++) {
			note_address(set, sighting, sample.branches[i].from);
			note_address(set, sighting, sample.branches[i].to);
		}
	} else if ((event->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN) &&
		   record->size > event->fixed_size) {
		/* The usual layout: the chain comes right after the fixed fields. */
		const uint64_t *chain = (const uint64_t *)record + event->fixed_size / 8;

		for (size_t i = MIN(chain[0], (size_t)(record->size - event->fixed_size) / 8 - 1);
		     i; i--)
			note_address(set, sighting, chain[i]);
	}
}

/* How many words after the fixed fields can hold an address of code. */
static size_t address_words(const struct schema_event *event,
			    const struct perf_event_header *record)
{
	uint64_t type = event->attr.perf.sample_type;
	size_t room = (size_t)(record->size - event->fixed_size) / 8;

	if (type & (PERF_SAMPLE_READ | PERF_SAMPLE_BRANCH_STACK))
		return room;
	return (type & PERF_SAMPLE_CALLCHAIN) && room
		       ? MIN(record_u64(record, event->fixed_size), room - 1) + 1
		       : 0;
}

typedef uint64_t word_pair __attribute__((vector_size(16), aligned(8)));

static inline word_pair pair_at(const struct perf_event_header *record, size_t offset)
{
	return *(const word_pair *)((const char *)record + offset);
}

/* Passes over the samples after `first` that repeat its process and addresses, as those of a hot
 * spot do, and widens the sighting by their times. Returns the first that differs. */
static const struct perf_event_header *pass_repeats(struct sighting *sighting,
						    const struct perf_event_header *first,
						    struct sample_run run)
{
	const struct schema_event *event = run.event;
	const struct perf_event_header *record = record_at(first, run.size);
	size_t place_at = event->tid_at - 8U; /* the address, if there is one, precedes the pid */
	size_t time_at = event->time_at, words_at = event->fixed_size;
	size_t words_end = words_at + 8 * address_words(event, first);
	uint64_t earliest = sighting->first, latest = sighting->last;

	/* Words are compared in pairs, and an odd one alone. */
	size_t pairs_at = words_at + (words_end - words_at) % 16;
	size_t odd_at = pairs_at != words_at ? words_at : 0;

	for (; time_at && sample_run_has(&run, record); record = record_at(record, run.size)) {
		uint64_t time = record_u64(record, time_at);
		word_pair differences = pair_at(record, place_at) ^ pair_at(first, place_at);

		for (size_t at = pairs_at; at < words_end; at += 16)
			differences |= pair_at(record, at) ^ pair_at(first, at);
		if (differences[0] | differences[1] |
		    (record_u64(record, odd_at) ^ record_u64(first, odd_at)))
			break;
		earliest = MIN(earliest, time);
		latest = MAX(latest, time);
	}
	sighting->first = earliest;
	sighting->last = latest;
	return record;
}

const struct perf_event_header *sightings_add_samples(struct sightings *set,
						      const struct schema *schema,
						      const struct perf_event_header *record,
						      const struct perf_event_header *end)
{
	while (record < end && record->type == PERF_RECORD_SAMPLE) {
		struct sample_run run = sample_run_from(schema, record, end);
		struct sighting *sighting = NULL;

		if (run.event && run.event->tid_at)
			sighting = note_time(
				set, *(const uint32_t *)((const char *)record + run.event->tid_at),
				record_time(run.event, record));
		if (sighting && (set->want_pages || (set->modules && set->modules->count)))
			note_pages(set, sighting, run.event, record);
		record = sighting ? pass_repeats(sighting, record, run)
				  : record_at(record, run.size);
	}
	return record;
}

struct sighting *sightings_close_one(struct sightings *set)
{
	struct sighting *sighting = set->open;

	if (sighting) {
		set->open = sighting->next;
		set->latest = NULL;
		hashmap_remove(&set->open_by_pid, sighting->pid);
	}
	return sighting;
}

void sightings_activate(struct sightings *set, struct sighting *sighting)
{
	sighting->same_pid = hashmap_get(&set->active_by_pid, sighting->pid);
	set->failed |= hashmap_put(&set->active_by_pid, sighting->pid, sighting) < 0;
	sighting->next = set->active;
	set->active = sighting;
}

static void retire(struct sightings *set, struct sighting *sighting)
{
	set->bytes -= sizeof(*sighting) + sighting->pages.size;
	buf_clear(&sighting->pages);
	if (sighting->pages.capacity > SPARE_PAGES_MAX)
		buf_done(&sighting->pages);
	sighting->next = set->spare;
	set->spare = sighting;
}

void sightings_expire(struct sightings *set, uint64_t horizon)
{
	struct sighting *rest = TAKE(set->active);

	for (const struct sighting *sighting = rest; sighting; sighting = sighting->next)
		hashmap_remove(&set->active_by_pid, sighting->pid);
	while (rest) {
		struct sighting *sighting = rest;

		rest = sighting->next;
		if (sighting->last < horizon || horizon == UINT64_MAX)
			retire(set, sighting);
		else
			sightings_activate(set, sighting);
	}
}

bool sightings_cover(const struct sightings *set, uint32_t pid, uint64_t time)
{
	const struct sighting *sighting = hashmap_get(&set->active_by_pid, pid);

	while (sighting && sighting->last < time)
		sighting = sighting->same_pid;
	return sighting;
}

bool sightings_touch(const struct sightings *set, uint32_t pid, uint64_t time, uint64_t start,
		     uint64_t end)
{
	for (const struct sighting *sighting = hashmap_get(&set->active_by_pid, pid); sighting;
	     sighting = sighting->same_pid) {
		const uint64_t *pages = (const uint64_t *)sighting->pages.data;

		for (size_t i = 0; sighting->last >= time && i < sighting->pages.size / 8; i++)
			if (pages[i] - start < end - start)
				return true;
	}
	return false;
}
