#include "recorder/sideband/filter.h"

#include "common/record.h"

unsigned record_sideband_kind(const struct perf_event_header *record)
{
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		/* The kernel's text is no sideband, and modules are described only on request. */
		return (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL
			       ? 0
			       : SIDEBAND_MMAP;
	case PERF_RECORD_KSYMBOL:
	case PERF_RECORD_BPF_EVENT:
		return SIDEBAND_MMAP;
	case PERF_RECORD_COMM:
		return SIDEBAND_COMM;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return SIDEBAND_TASK;
	default:
		return 0;
	}
}

static int filter_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	unsigned dropped = ~CONTAINER_OF(stage, struct filter, stage)->kinds;
	const char *run = data, *end = run + size;

	record_for_each(record, data, size) {
		const char *at = (const char *)record;

		if (record->type == PERF_RECORD_SAMPLE || !(record_sideband_kind(record) & dropped))
			continue;
		if (at > run)
			TRY(stage_records(stage->next, run, (size_t)(at - run), err));
		run = at + record->size;
	}
	return end > run ? stage_records(stage->next, run, (size_t)(end - run), err) : 0;
}

void filter_init(struct filter *filter, unsigned kinds, struct stage *next)
{
	static const struct stage_ops ops = { .records = filter_records };

	*filter = (struct filter){ { &ops, next }, kinds };
}
