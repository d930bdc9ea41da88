/* recorder/profile/waits.h: the samples of off-CPU events, in lrec's form and in both of perf's.
 * Each stands for the nanoseconds of its period, which end at its time. */
#pragma once
#include "recorder/profile/profile.h"
#include "recorder/tasks/task_table.h"

/* What a task was doing for the time that the event's samples stand for. */
enum task_state state_of_event(const struct schema_event *event);

/* perf's newer form has the task, the time waited, the call chain and the cgroup in its raw data,
 * and other things in their own fields. */
static inline bool waits_are_packed(const struct schema_event *event)
{
	uint64_t fields = event->attr.perf.sample_type;

	return (fields & (PERF_SAMPLE_RAW | PERF_SAMPLE_CALLCHAIN)) == PERF_SAMPLE_RAW &&
	       state_of_event(event) != STATE_RUNNING;
}

/* As sample_parse(), but it puts those in their places. `tasks` may be NULL. The chain lasts until
 * `room` changes. Returns 0, -EBADMSG or -ENOMEM. */
int sample_parse_unpacked(const struct schema_event *event, const struct perf_event_header *record,
			  const struct task_table *tasks, struct buf *room, struct sample *ret);

/* perf sums short waits over the whole capture, and gives the sums times that no clock reaches. Its
 * header may have one as that of the last sample. */
static inline bool time_is_made_up(uint64_t time)
{
	return time >= UINT64_MAX << 32;
}
