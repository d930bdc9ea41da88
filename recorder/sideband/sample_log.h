/* recorder/sideband/sample_log.h: when each process was sampled, and on which pages.
 * That is all that pruning needs of samples, so they are never held or sorted. A page is listed
 * once, and hashes to one of 64 bits; a sample leaves its time and the bits of its pages. So a page
 * may be given for a sample that is not on it, but is never missed. A zeroed log is empty. */
#pragma once
#include "common/record.h"
#include "recorder/host/modules.h"

#define SAMPLE_LOG_MEMO_BITS 11
#define SAMPLE_LOG_NONE UINT64_MAX

/* Some of one round's samples of one process. */
struct sample_batch {
	uint32_t pid;
	bool open;      /* it is of the round under way */
	uint64_t first; /* the time of its first sample */
	uint64_t due;   /* and of the first that has not been taken, or SAMPLE_LOG_NONE */
	uint64_t salt;  /* makes its entries in the memo its own */
	struct sample_span *spans;
	size_t span_count, span_capacity;
	size_t spans_taken; /* they come first */
	bool shuffled;      /* the spans are not in time order */
	struct sampled_page *pages;
	size_t page_count, page_capacity;
	size_t pages_reached; /* the rest are of samples that have not been taken */
	struct sample_batch *next, *same_pid;
};

struct sample_log {
	bool want_pages;
	struct modules *modules; /* marked as samples touch them, or NULL */

	bool failed;                  /* memory ran out */
	size_t bytes;                 /* in use */
	uint64_t newest;              /* the time of the latest sample that has been taken */
	struct sample_batch *batches; /* the open ones come first */
	struct sample_batch *latest;
	struct hashmap by_pid;
	uint64_t serial;
	uint64_t memo[1 << SAMPLE_LOG_MEMO_BITS]; /* pages already listed */
};

void sample_log_done(struct sample_log *log); /* leaves it empty, and fit for use */

/* Logs the samples from `record` on, and returns the first record that is not one, or `end`. */
const struct perf_event_header *sample_log_add_samples(struct sample_log *log,
						       const struct schema *schema,
						       const struct perf_event_header *record,
						       const struct perf_event_header *end);

/* Logs what counts as a sample. */
void sample_log_add(struct sample_log *log, uint32_t pid, uint64_t time, const uint64_t *chain,
		    size_t chain_length);

/* Closes the open batches, and frees those whose samples have all been taken. */
void sample_log_end_round(struct sample_log *log);

/* The time of a process's first sample that has not been taken, or SAMPLE_LOG_NONE. */
uint64_t sample_log_due(const struct sample_log *log, uint32_t pid);

/* Whether it has such a sample in a batch that began by `time`. */
bool sample_log_has_begun(const struct sample_log *log, uint32_t pid, uint64_t time);

/* Gets an address on a page. Returns 0, or a negative errno that ends the walk. */
typedef int sampled_page_fn(void *context, uint64_t address);

/* Takes a process's samples up to and including `until`, and gives their pages. A batch gives a
 * page once, and again only after sample_log_remap(). */
int sample_log_take(struct sample_log *log, uint32_t pid, uint64_t until, sampled_page_fn *visit,
		    void *context);

/* Gives the pages of all its samples that are left, and takes nothing. */
int sample_log_peek(const struct sample_log *log, uint32_t pid, sampled_page_fn *visit,
		    void *context);

/* What the process has in [start, end) has changed. */
void sample_log_remap(struct sample_log *log, uint32_t pid, uint64_t start, uint64_t end);
