/* recorder/engine/figures.h: a recording's numbers at one moment. The closing report, the summary,
 * the metrics and the status line all show these. */
#pragma once
#include "recorder/compact/compact.h"
#include "recorder/counters/counters.h"
#include "recorder/derive/deferred.h"
#include "recorder/derive/off_cpu.h"
#include "recorder/embed/embed.h"
#include "recorder/engine/outcome.h"
#include "recorder/output/output.h"
#include "recorder/sideband/sideband.h"
#include "recorder/stacks/stacks.h"

struct event_figures {
	const struct event *event;
	struct event_totals totals;
	uint64_t samples; /* written, or folded into those that were */
};

struct figures {
	uint64_t duration_ns;
	enum ending ending;
	bool uring, compressed;
	bool file_is_valid;
	struct output_totals output;
	struct event_figures *events; /* all but the tracking event */
	size_t event_count;

	/* Where the kernel cannot tell each event's loss, only `lost` is set. */
	uint64_t lost, lost_samples, lost_sideband;
	bool loss_is_exact;    /* all three are known */
	bool loss_is_whole;    /* `lost` is all of it, not a lower bound */
	bool rings_overflowed; /* a LOST record says so */
	uint64_t throttles;
	uint64_t overwritten;
	struct hook_counts hooks;

	/* These have reports of their own. Both are NULL if the capture never began. */
	const struct sideband *sideband;
	const struct stacks *stacks;
	const struct embed *embed;             /* also NULL without --embed-symbols */
	const struct compact_stats *compact;   /* or NULL */
	const struct off_cpu *off_cpu;         /* or NULL */
	const struct deferred_stats *deferred; /* or NULL */

	/* lrec's own, over all its threads. */
	uint64_t user_ns, system_ns;
};

static inline uint64_t figures_samples(const struct figures *figures)
{
	if (figures->compact)
		return figures->compact->samples_in;
	return figures->output.tally.types[PERF_RECORD_SAMPLE].count;
}

void figures_measure_self(struct figures *figures);
void figures_done(struct figures *figures);

struct memory_use {
	uint64_t resident, peak;
};

/* lrec's own, in bytes. It reads /proc, so it is left to those who show it. */
struct memory_use figures_memory(void);
