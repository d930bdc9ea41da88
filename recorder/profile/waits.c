#include "recorder/profile/waits.h"

#include <string.h>

/* The call chain's entries follow, and then a cgroup's id. */
struct packed_wait {
	uint32_t pid, tid;
	uint64_t period, chain_length;
};

enum task_state state_of_event(const struct schema_event *event)
{
	if (event->attr.perf.type != PERF_TYPE_SOFTWARE ||
	    (event->attr.perf.config != PERF_COUNT_SW_BPF_OUTPUT &&
	     event->attr.perf.config != PERF_COUNT_SW_CONTEXT_SWITCHES))
		return STATE_RUNNING;
	if (!strcmp(event->name, "offcpu-runnable"))
		return STATE_RUNNABLE;
	return strcmp(event->name, "offcpu-time") ? STATE_RUNNING : STATE_BLOCKED;
}

static bool is_thread_of(const struct task_table *tasks, uint32_t tid, uint32_t pid)
{
	const struct task *task = task_table_task(tasks, tid);

	return task && task->process->leader.tid == pid;
}

static int unpack(struct sample *sample, const struct task_table *tasks, struct buf *room)
{
	size_t words = sample->raw_size / sizeof(uint64_t),
	       fixed = sizeof(struct packed_wait) / 8 + 1;

	if (words < fixed)
		return -EBADMSG;
	/* Raw data is not aligned. */
	buf_clear(room);
	buf_add(room, sample->raw, sample->raw_size);
	if (room->failed)
		return -ENOMEM;

	const struct packed_wait *wait = (const void *)room->data;

	if (wait->chain_length > words - fixed)
		return -EBADMSG;

	/* perf's BPF program, which writes the long waits, has the two ids the other way round. */
	bool swapped = tasks ? is_thread_of(tasks, wait->pid, wait->tid)
			     : !time_is_made_up(sample->origin.time);

	sample->origin.pid = swapped ? wait->tid : wait->pid;
	sample->origin.tid = swapped ? wait->pid : wait->tid;
	sample->period = wait->period;
	sample->chain = (const uint64_t *)(wait + 1);
	sample->chain_length = wait->chain_length;
	sample->ip = wait->chain_length > 1 ? sample->chain[1] : 0;
	sample->cgroup = sample->chain[wait->chain_length];
	return 0;
}

int sample_parse_unpacked(const struct schema_event *event, const struct perf_event_header *record,
			  const struct task_table *tasks, struct buf *room, struct sample *ret)
{
	TRY(sample_parse(event, record, ret));
	return waits_are_packed(event) ? unpack(ret, tasks, room) : 0;
}
