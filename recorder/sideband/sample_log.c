#include "recorder/sideband/sample_log.h"

#define SPARE_PAGES_MAX KIB /* bytes that a batch keeps for its next use */

void sample_log_done(struct sample_log *set)
{
	while (set->made) {
		struct sample_batch *batch = set->made;

		set->made = batch->next_made;
		buf_done(&batch->pages);
		free(batch);
	}
	hashmap_done(&set->open_by_pid);
	hashmap_done(&set->active_by_pid);
}

static struct sample_batch *take_spare(struct sample_log *set)
{
	struct sample_batch *batch = set->spare;

	if (batch) {
		set->spare = batch->next;
		return batch;
	}
	batch = calloc(1, sizeof(*batch));
	if (batch) {
		batch->next_made = set->made;
		set->made = batch;
	}
	return batch;
}

static struct sample_batch *find_open(struct sample_log *set, uint32_t pid)
{
	struct sample_batch *batch = hashmap_get(&set->open_by_pid, pid);

	if (batch)
		return batch;
	batch = take_spare(set);
	if (!batch || hashmap_put(&set->open_by_pid, pid, batch) < 0) {
		set->failed = true;
		return NULL;
	}
	batch->pid = pid;
	batch->first = UINT64_MAX;
	batch->last = 0;
	batch->salt = hash_mix(++set->serial);
	batch->next = set->open;
	set->open = batch;
	set->bytes += sizeof(*batch);
	return batch;
}

static inline struct sample_batch *note_time(struct sample_log *set, uint32_t pid, uint64_t time)
{
	struct sample_batch *batch = set->latest;

	if (!batch || batch->pid != pid) {
		batch = set->latest = find_open(set, pid);
		if (!batch)
			return NULL;
	}
	if (time < batch->first)
		batch->first = time;
	if (time > batch->last)
		batch->last = time;
	return batch;
}

void sample_log_add(struct sample_log *set, uint32_t pid, uint64_t time)
{
	note_time(set, pid, time);
}

static void add_page(struct sample_log *set, struct sample_batch *batch, uint64_t address)
{
	buf_add_u64(&batch->pages, address);
	set->failed |= batch->pages.failed;
	set->bytes += sizeof(address);
}

static inline void note_address(struct sample_log *set, struct sample_batch *batch,
				uint64_t address)
{
	/* Kernel addresses and a call chain's context marks are both negative. */
	if ((int64_t)address <= 0) {
		if (set->modules && modules_may_hold(set->modules, address))
			modules_touch(set->modules, address);
		return;
	}
	if (!set->want_pages)
		return;

	uint64_t key = (address >> BATCH_PAGE_SHIFT) + batch->salt;
	uint64_t *slot = &set->memo[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BATCH_MEMO_BITS)];

	if (__builtin_expect(*slot != key, 0)) {
		*slot = key;
		add_page(set, batch, address);
	}
}

static void note_pages(struct sample_log *set, struct sample_batch *batch,
		       const struct schema_event *event, const struct perf_event_header *record)
{
	struct sample sample;

	if (event->ip_at)
		note_address(set, batch, record_u64(record, event->ip_at));
	if (event->attr.perf.sample_type & (PERF_SAMPLE_READ | PERF_SAMPLE_BRANCH_STACK)) {
		if (sample_parse(event, record, &sample) < 0)
			return;
		for (size_t i = 0; i < sample.chain_length; i++)
			note_address(set, batch, sample.chain[i]);
		for (size_t i = 0; i < sample.branch_count; i++) {
			note_address(set, batch, sample.branches[i].from);
			note_address(set, batch, sample.branches[i].to);
		}
	} else if ((event->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN) &&
		   record->size > event->fixed_size) {
		/* The usual layout: the chain comes right after the fixed fields. */
		const uint64_t *chain = (const uint64_t *)record + event->fixed_size / 8;

		for (size_t i = MIN(chain[0], (size_t)(record->size - event->fixed_size) / 8 - 1);
		     i; i--)
			note_address(set, batch, chain[i]);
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
 * spot do, and widens the batch by their times. Returns the first that differs. */
static const struct perf_event_header *pass_repeats(struct sample_batch *batch,
						    const struct perf_event_header *first,
						    struct sample_run run)
{
	const struct schema_event *event = run.event;
	const struct perf_event_header *record = record_at(first, run.size);
	size_t place_at = event->tid_at - 8U; /* the address, if there is one, precedes the pid */
	size_t time_at = event->time_at, words_at = event->fixed_size;
	size_t words_end = words_at + 8 * address_words(event, first);
	uint64_t earliest = batch->first, latest = batch->last;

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
	batch->first = earliest;
	batch->last = latest;
	return record;
}

const struct perf_event_header *sample_log_add_samples(struct sample_log *set,
						       const struct schema *schema,
						       const struct perf_event_header *record,
						       const struct perf_event_header *end)
{
	while (record < end && record->type == PERF_RECORD_SAMPLE) {
		struct sample_run run = sample_run_from(schema, record, end);
		struct sample_batch *batch = NULL;

		if (run.event && run.event->tid_at)
			batch = note_time(
				set, *(const uint32_t *)((const char *)record + run.event->tid_at),
				record_time(run.event, record));
		if (batch && (set->want_pages || (set->modules && set->modules->count)))
			note_pages(set, batch, run.event, record);
		record = batch ? pass_repeats(batch, record, run) : record_at(record, run.size);
	}
	return record;
}

struct sample_batch *sample_log_close_one(struct sample_log *set)
{
	struct sample_batch *batch = set->open;

	if (batch) {
		set->open = batch->next;
		set->latest = NULL;
		hashmap_remove(&set->open_by_pid, batch->pid);
	}
	return batch;
}

void sample_log_activate(struct sample_log *set, struct sample_batch *batch)
{
	batch->same_pid = hashmap_get(&set->active_by_pid, batch->pid);
	set->failed |= hashmap_put(&set->active_by_pid, batch->pid, batch) < 0;
	batch->next = set->active;
	set->active = batch;
}

static void retire(struct sample_log *set, struct sample_batch *batch)
{
	set->bytes -= sizeof(*batch) + batch->pages.size;
	buf_clear(&batch->pages);
	if (batch->pages.capacity > SPARE_PAGES_MAX)
		buf_done(&batch->pages);
	batch->next = set->spare;
	set->spare = batch;
}

void sample_log_expire(struct sample_log *set, uint64_t horizon)
{
	struct sample_batch *rest = TAKE(set->active);

	for (const struct sample_batch *batch = rest; batch; batch = batch->next)
		hashmap_remove(&set->active_by_pid, batch->pid);
	while (rest) {
		struct sample_batch *batch = rest;

		rest = batch->next;
		if (batch->last < horizon || horizon == UINT64_MAX)
			retire(set, batch);
		else
			sample_log_activate(set, batch);
	}
}

bool sample_log_cover(const struct sample_log *set, uint32_t pid, uint64_t time)
{
	const struct sample_batch *batch = hashmap_get(&set->active_by_pid, pid);

	while (batch && batch->last < time)
		batch = batch->same_pid;
	return batch;
}

bool sample_log_touch(const struct sample_log *set, uint32_t pid, uint64_t time, uint64_t start,
		      uint64_t end)
{
	for (const struct sample_batch *batch = hashmap_get(&set->active_by_pid, pid); batch;
	     batch = batch->same_pid) {
		const uint64_t *pages = (const uint64_t *)batch->pages.data;

		for (size_t i = 0; batch->last >= time && i < batch->pages.size / 8; i++)
			if (pages[i] - start < end - start)
				return true;
	}
	return false;
}
