#include "recorder/derive/sleeper_sample.h"

#include <string.h>

#include "recorder/events/bit_names.h"

static void add_registers(struct buf *out, uint64_t mask, const struct sleeper *sleeper)
{
	const uint64_t sp = REGISTERS_UNWIND & -REGISTERS_UNWIND, pc = REGISTERS_UNWIND ^ sp;

	buf_add_u64(out, sleeper->stack_size ? PERF_SAMPLE_REGS_ABI_64 : PERF_SAMPLE_REGS_ABI_NONE);
	for (; mask && sleeper->stack_size; mask &= mask - 1)
		buf_add_u64(out, (mask & -mask) == sp   ? sleeper->sp
				 : (mask & -mask) == pc ? sleeper->pc
							: 0);
}

/* The period of 0 tells it from the kernel's. */
void sleeper_add_sample(struct buf *out, const struct schema_event *event,
			const struct sleeper *sleeper)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	size_t start = out->size;

	buf_add_zeros(out, event->fixed_size);
	buf_add_u64(out, sleeper->pc ? 2 : 0);
	if (sleeper->pc)
		buf_add(out, (uint64_t[]){ PERF_CONTEXT_USER, sleeper->pc }, 16);
	if (attr->sample_type & PERF_SAMPLE_REGS_USER)
		add_registers(out, attr->sample_regs_user, sleeper);
	if (attr->sample_type & PERF_SAMPLE_STACK_USER)
		buf_add_u64(out, sleeper->stack_size);
	if (sleeper->stack_size) {
		buf_add(out, sleeper->stack, sleeper->stack_size);
		buf_add_u64(out, sleeper->stack_size);
	}
	if (attr->sample_type & PERF_SAMPLE_CGROUP)
		buf_add_u64(out, sleeper->cgroup);
	if (out->failed)
		return;

	struct perf_event_header *record = (void *)(out->data + start);

	*record = (struct perf_event_header){ PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
					      (uint16_t)(out->size - start) };
	memcpy((char *)record + event->tid_at, (uint32_t[]){ sleeper->pid, sleeper->tid }, 8);
	memcpy((char *)record + event->id_at, event->ids, 8);
	memcpy((char *)record + event->time_at, &sleeper->time, 8);
}
