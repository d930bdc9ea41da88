#include "recorder/engine/copy_choice.h"

#include "common/notice.h"
#include "common/units.h"
#include "recorder/events/call_graph.h"

/* Both must pass without a deep stack, so that those that may be cut are few beside the rest. */
#define TRIAL_NS (5 * NS_PER_SEC)
#define TRIAL_STACKS 4000

/* Each fork copies the idle counters too, so they are closed after this many deep stacks. */
#define DEEP_MOST 500

#define REPEAT_AFTER_NS NS_PER_SEC

static enum stack_copy choose(struct copy_choice *choice, const struct unwind_stats *stats,
			      const struct counters *counters, uint64_t now)
{
	enum stack_copy copy = counters_stack_copy(counters);

	if (copy == COPY_FIXED || stats->deep > DEEP_MOST ||
	    (copy == COPY_SHALLOW && stats->deep != choice->deep))
		return COPY_FIXED;
	if (stats->deep != choice->deep || !choice->since_ns) {
		choice->deep = stats->deep;
		choice->since_ns = now;
		choice->since_stacks = stats->stacks;
	}
	return now - choice->since_ns >= TRIAL_NS &&
			       stats->stacks - choice->since_stacks >= TRIAL_STACKS &&
			       counters_can_copy_less(counters)
		       ? COPY_SHALLOW
		       : copy;
}

int copy_choice_update(struct copy_choice *choice, const struct unwind_stats *stats,
		       struct counters *counters, struct error *err)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);
	enum stack_copy old = counters_stack_copy(counters);
	enum stack_copy copy = choose(choice, stats, counters, now);

	if (copy != old || (choice->repeat_ns && now >= choice->repeat_ns)) {
		counters_set_stack_copy(counters, copy);
		choice->repeat_ns = 0;
	}
	if (copy != old && (copy == COPY_SHALLOW || old == COPY_SHALLOW)) {
		choice->repeat_ns = now + REPEAT_AFTER_NS;
		notice_verbose(copy == COPY_SHALLOW
				       ? "stacks are shallow, so only %s of each is copied"
				       : "a stack needed more than %s, so all of each is copied",
			       format_size(STACK_SIZE_SHALLOW).text);
	}
	return counters_change_stack_copy(counters, err);
}
