#include "recorder/sideband/sample_log.h"

#define PAGE_SHIFT_LEAST 12
#define VSYSCALL UINT64_C(0xffffffffff600000) /* a page of user code up there */

/* These bound the work of one take. A batch with more pages is followed by another. Past the
 * others, its last span takes in every sample, and only the fineness of pruning suffers. */
#define BATCH_PAGES_MAX 512
#define BATCH_SPANS_MAX 1024
#define FINE_BYTES_MAX MIB

/* Samples that come this fast are one span. Few mappings fit between them. */
#define SPAN_GAP_NS 16000

/* One sample, or several. */
struct sample_span {
	uint64_t first, last;
	uint64_t bits;
	size_t page_count; /* of its batch, once it had been logged */
};

struct sampled_page {
	uint64_t address;
	uint64_t bit; /* 0 once it has been given */
};

static uint64_t page_hash(uint64_t address, uint64_t salt)
{
	return ((address >> PAGE_SHIFT_LEAST) + salt) * UINT64_C(0x9e3779b97f4a7c15);
}

static uint64_t bit_of(uint64_t hash)
{
	return UINT64_C(1) << (hash >> 58);
}

static void batch_free(struct sample_log *log, struct sample_batch *batch)
{
	log->bytes -= sizeof(*batch) + batch->span_capacity * sizeof(*batch->spans) +
		      batch->page_capacity * sizeof(*batch->pages);
	free(batch->spans);
	free(batch->pages);
	free(batch);
}

void sample_log_done(struct sample_log *log)
{
	for (struct sample_batch *batch; (batch = log->batches);) {
		log->batches = batch->next;
		batch_free(log, batch);
	}
	log->latest = NULL;
	hashmap_done(&log->by_pid);
}

static void link_batch(struct sample_log *log, struct sample_batch *batch)
{
	batch->same_pid = hashmap_get(&log->by_pid, batch->pid);
	log->failed |= hashmap_put(&log->by_pid, batch->pid, batch) < 0;
	batch->next = log->batches;
	log->batches = batch;
}

static struct sample_batch *open_batch(struct sample_log *log, uint32_t pid)
{
	struct sample_batch *batch = hashmap_get(&log->by_pid, pid);

	if (batch && batch->open && batch->page_count < BATCH_PAGES_MAX)
		return batch;
	batch = malloc(sizeof(*batch));
	log->failed |= !batch;
	if (!batch)
		return NULL;
	*batch = (struct sample_batch){ pid, true, SAMPLE_LOG_NONE, SAMPLE_LOG_NONE,
					hash_mix(++log->serial) };
	log->bytes += sizeof(*batch);
	link_batch(log, batch);
	return batch;
}

static inline struct sample_batch *batch_for(struct sample_log *log, uint32_t pid)
{
	if (!log->latest || log->latest->pid != pid || log->latest->page_count >= BATCH_PAGES_MAX)
		log->latest = open_batch(log, pid);
	return log->latest;
}

/* Makes room for one more item in a full array. */
static bool grow(struct sample_log *log, void *array_address, size_t *capacity, size_t item_size)
{
	size_t before = *capacity;

	log->failed |= array_reserve(array_address, capacity, before + 1, item_size) < 0;
	log->bytes += (*capacity - before) * item_size;
	return *capacity > before;
}

static bool is_fine(const struct sample_log *log, const struct sample_batch *batch)
{
	return log->want_pages && batch->span_count < BATCH_SPANS_MAX &&
	       log->bytes < FINE_BYTES_MAX;
}

/* Returns the span that a sample at `time` belongs to, which reaches it. NULL without memory. */
static struct sample_span *begin_span(struct sample_log *log, struct sample_batch *batch,
				      uint64_t time)
{
	struct sample_span *last = batch->span_count > batch->spans_taken
					   ? &batch->spans[batch->span_count - 1]
					   : NULL;

	time = MIN(time, SAMPLE_LOG_NONE - 1);
	batch->first = MIN(batch->first, time);
	batch->due = MIN(batch->due, time);
	batch->shuffled |= last && time < last->last;
	if (last && !is_fine(log, batch)) {
		last->first = MIN(last->first, time);
		last->last = MAX(last->last, time);
		return last;
	}
	if (batch->span_count == batch->span_capacity &&
	    !grow(log, &batch->spans, &batch->span_capacity, sizeof(*last)))
		return NULL;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it has room, so an array */
	batch->spans[batch->span_count] = (struct sample_span){ time, time };
	return &batch->spans[batch->span_count++];
}

static inline struct sample_span *add_sample(struct sample_log *log, struct sample_batch *batch,
					     uint64_t time, uint64_t bits)
{
	struct sample_span *span = batch->span_count > batch->spans_taken
					   ? &batch->spans[batch->span_count - 1]
					   : NULL;

	if (span && time - span->last <= SPAN_GAP_NS)
		span->last = MAX(span->last, time);
	else if (!(span = begin_span(log, batch, time)))
		return NULL;
	span->bits |= bits;
	span->page_count = batch->page_count;
	return span;
}

static void add_page(struct sample_log *log, struct sample_batch *batch, struct sampled_page page)
{
	if (batch->page_count < batch->page_capacity ||
	    grow(log, &batch->pages, &batch->page_capacity, sizeof(page)))
		batch->pages[batch->page_count++] = page;
}

/* These three return the bits of the pages. */
static inline uint64_t log_address(struct sample_log *log, struct sample_batch *batch,
				   uint64_t address)
{
	/* Kernel addresses and a call chain's context marks are both negative. */
	if ((int64_t)address <= 0 && address >> PAGE_SHIFT_LEAST != VSYSCALL >> PAGE_SHIFT_LEAST) {
		if (log->modules && modules_may_hold(log->modules, address))
			modules_touch(log->modules, address);
		return 0;
	}
	if (!log->want_pages)
		return 0;

	uint64_t hash = page_hash(address, batch->salt);
	uint64_t *slot = &log->memo[hash >> (64 - SAMPLE_LOG_MEMO_BITS)];

	if (__builtin_expect(*slot != hash, 0)) {
		*slot = hash;
		add_page(log, batch, (struct sampled_page){ address, bit_of(hash) });
	}
	return bit_of(hash);
}

static inline __attribute__((always_inline)) uint64_t
log_chain(struct sample_log *log, struct sample_batch *batch, const uint64_t *chain, size_t length)
{
	uint64_t bits = 0;

	for (size_t i = 0; i < length; i++) {
		/* A caller is often on its callee's page. */
		if (!i || (chain[i] ^ chain[i - 1]) >> PAGE_SHIFT_LEAST)
			bits |= log_address(log, batch, chain[i]);
		/* Some readers look a return address up by the byte before it. */
		if (__builtin_expect(chain[i] % (1U << PAGE_SHIFT_LEAST) == 0, 0))
			bits |= log_address(log, batch, chain[i] - 1);
	}
	return bits;
}

static uint64_t log_addresses(struct sample_log *log, struct sample_batch *batch,
			      const struct schema_event *event,
			      const struct perf_event_header *record)
{
	uint64_t type = event->attr.perf.sample_type;
	uint64_t bits =
		event->ip_at ? log_address(log, batch, record_u64(record, event->ip_at)) : 0;
	struct sample sample;

	if (type & (PERF_SAMPLE_READ | PERF_SAMPLE_BRANCH_STACK)) {
		if (sample_parse(event, record, &sample) < 0)
			return bits;
		bits |= log_chain(log, batch, sample.chain, sample.chain_length);
		for (size_t i = 0; i < sample.branch_count; i++) {
			bits |= log_address(log, batch, sample.branches[i].from);
			bits |= log_address(log, batch, sample.branches[i].to);
		}
	} else if ((type & PERF_SAMPLE_CALLCHAIN) && record->size > event->fixed_size) {
		/* The usual layout: the chain comes right after the fixed fields. */
		const uint64_t *chain = (const uint64_t *)record + event->fixed_size / 8;

		bits |= log_chain(
			log, batch, chain + 1,
			MIN(chain[0], (size_t)(record->size - event->fixed_size) / 8 - 1));
	}
	return bits;
}

void sample_log_add(struct sample_log *log, uint32_t pid, uint64_t time, const uint64_t *chain,
		    size_t chain_length)
{
	struct sample_batch *batch = batch_for(log, pid);

	if (batch)
		add_sample(log, batch, time, log_chain(log, batch, chain, chain_length));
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
 * spot do, in quick succession. Moves *latest along, and returns the first that differs.
 */
static __attribute__((noinline)) const struct perf_event_header *
pass_repeats(const struct perf_event_header *first, struct sample_run run, uint64_t *latest)
{
	const struct schema_event *event = run.event;
	const struct perf_event_header *record = record_at(first, run.size);
	size_t place_at = event->tid_at - 8U; /* the address, if there is one, precedes the pid */
	size_t time_at = event->time_at, words_at = event->fixed_size;
	size_t words_end = words_at + 8 * address_words(event, first);
	uint64_t last = *latest;

	/* Words are compared in pairs, and an odd one alone. */
	size_t pairs_at = words_at + (words_end - words_at) % 16;
	size_t odd_at = pairs_at != words_at ? words_at : 0;

	for (; time_at && sample_run_has(&run, record); record = record_at(record, run.size)) {
		uint64_t time = record_u64(record, time_at);
		word_pair differences = pair_at(record, place_at) ^ pair_at(first, place_at);

		if (time - last > SPAN_GAP_NS)
			break;
		for (size_t at = pairs_at; at < words_end; at += 16)
			differences |= pair_at(record, at) ^ pair_at(first, at);
		if (differences[0] | differences[1] |
		    (record_u64(record, odd_at) ^ record_u64(first, odd_at)))
			break;
		last = time;
	}
	*latest = last;
	return record;
}

const struct perf_event_header *sample_log_add_samples(struct sample_log *log,
						       const struct schema *schema,
						       const struct perf_event_header *record,
						       const struct perf_event_header *end)
{
	while (record < end && record->type == PERF_RECORD_SAMPLE) {
		struct sample_run run = sample_run_from(schema, record, end);
		struct sample_batch *batch = NULL;

		if (run.event && run.event->tid_at)
			batch = batch_for(
				log, *(const uint32_t *)((const char *)record + run.event->tid_at));
		if (!batch) {
			record = record_at(record, run.size);
			continue;
		}

		bool looks = log->want_pages || (log->modules && log->modules->count);
		struct sample_span *span =
			add_sample(log, batch, record_time(run.event, record),
				   looks ? log_addresses(log, batch, run.event, record) : 0);

		record =
			span ? pass_repeats(record, run, &span->last) : record_at(record, run.size);
	}
	return record;
}

void sample_log_end_round(struct sample_log *log)
{
	struct sample_batch *rest = TAKE(log->batches);

	log->latest = NULL;
	hashmap_clear(&log->by_pid);
	for (struct sample_batch *batch; (batch = rest);) {
		rest = batch->next;
		batch->open = false;
		if (batch->due != SAMPLE_LOG_NONE)
			link_batch(log, batch);
		else
			batch_free(log, batch);
	}
}

#define batches_for_each(batch, log, pid)                                          \
	for (struct sample_batch *batch = hashmap_get(&(log)->by_pid, pid); batch; \
	     batch = batch->same_pid)

uint64_t sample_log_due(const struct sample_log *log, uint32_t pid)
{
	uint64_t due = SAMPLE_LOG_NONE;

	batches_for_each(batch, log, pid)
		due = MIN(due, batch->due);
	return due;
}

bool sample_log_has_begun(const struct sample_log *log, uint32_t pid, uint64_t time)
{
	batches_for_each(batch, log, pid)
		if (batch->due != SAMPLE_LOG_NONE && batch->first <= time)
			return true;
	return false;
}

/* Removes what its spans have up to `until`, and returns the bits of that. */
static uint64_t take_spans(struct sample_log *log, struct sample_batch *batch, uint64_t until)
{
	uint64_t bits = 0;

	batch->due = SAMPLE_LOG_NONE;
	for (size_t i = batch->spans_taken; i < batch->span_count; i++) {
		struct sample_span *span = &batch->spans[i];

		if (span->first > until) {
			batch->due = MIN(batch->due, span->first);
			if (!batch->shuffled)
				break;
			continue;
		}
		bits |= span->bits;
		batch->pages_reached = MAX(batch->pages_reached, span->page_count);
		log->newest = MAX(log->newest, MIN(span->last, until));
		if (span->last <= until)
			*span = batch->spans[batch->spans_taken++];
		else
			batch->due = span->first = until + 1;
	}
	return bits;
}

int sample_log_take(struct sample_log *log, uint32_t pid, uint64_t until, sampled_page_fn *visit,
		    void *context)
{
	batches_for_each(batch, log, pid) {
		uint64_t bits = batch->due <= until ? take_spans(log, batch, until) : 0;

		for (size_t i = 0; bits && i < batch->pages_reached; i++) {
			if (!(batch->pages[i].bit & bits))
				continue;
			batch->pages[i].bit = 0;
			TRY(visit(context, batch->pages[i].address));
		}
	}
	return 0;
}

int sample_log_peek(const struct sample_log *log, uint32_t pid, sampled_page_fn *visit,
		    void *context)
{
	batches_for_each(batch, log, pid) {
		uint64_t bits = 0;

		for (size_t i = batch->spans_taken; i < batch->span_count; i++)
			bits |= batch->spans[i].bits;
		for (size_t i = 0; bits && i < batch->page_count; i++)
			if (batch->pages[i].bit & bits)
				TRY(visit(context, batch->pages[i].address));
	}
	return 0;
}

void sample_log_remap(struct sample_log *log, uint32_t pid, uint64_t start, uint64_t end)
{
	batches_for_each(batch, log, pid)
		for (size_t i = 0; batch->due != SAMPLE_LOG_NONE && i < batch->pages_reached; i++) {
			struct sampled_page *page = &batch->pages[i];

			if (page->address - start < end - start)
				page->bit = bit_of(page_hash(page->address, batch->salt));
		}
}
