#include "recorder/compact/fields.h"

#include "recorder/events/off_cpu.h"

#define FIELDS_KEPT                                                                     \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ID | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_CGROUP)
#define FIELDS_GIVEN_UP (PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID)

/* With -g, arm64 samples this one register, which may hold a leaf function's caller. It is folded
 * as a frame is. */
#define LINK_REGISTER (UINT64_C(1) << 30)

/* The first that applies is named, so stack copies come before what they bring along. */
static const struct {
	uint64_t fields;
	const char *name, *fix;
} unfoldable[] = {
	{ PERF_SAMPLE_STACK_USER, "stack copies",
	  "record with --call-graph unwind, or give lrec prune --unwind" },
	{ PERF_SAMPLE_RAW, "raw data", "record without -R, and tracepoints apart" },
	{ PERF_SAMPLE_BRANCH_STACK, "branch stacks", "record without -b, -j or --call-graph lbr" },
	{ PERF_SAMPLE_REGS_USER | PERF_SAMPLE_REGS_INTR, "registers",
	  "record without --user-regs or -I" },
	{ FIELDS_OF_DWARF | PERF_SAMPLE_PHYS_ADDR, "data addresses",
	  "record without -d or --phys-data" },
	{ PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE, "page sizes",
	  "record without --data-page-size or --code-page-size" },
	{ PERF_SAMPLE_READ, "counter values", "record without :S" },
	{ PERF_SAMPLE_WEIGHT_TYPE, "weights", "record without -W" },
	{ PERF_SAMPLE_TRANSACTION, "transaction flags", "record without --transaction" },
	{ UINT64_MAX, "AUX data or unknown fields", "record without them" },
};

static uint64_t fields_kept(const struct perf_event_attr *attr)
{
	return FIELDS_KEPT | (attr->sample_regs_user == LINK_REGISTER ? PERF_SAMPLE_REGS_USER : 0);
}

static int refuse(const char *what, const char *name, const char *fix, struct error *err)
{
	int rc = error_usage(err, "--compact cannot fold the %s of %s", what, name);

	error_hint(err, "%s; or use -z, which keeps everything", fix);
	return rc;
}

int compact_check_event(const struct perf_event_attr *attr, const char *name, uint64_t ignored,
			struct error *err)
{
	uint64_t others = attr->sample_type & ~(fields_kept(attr) | FIELDS_GIVEN_UP | ignored);

	for (size_t i = 0; i < ARRAY_SIZE(unfoldable) && !attr_is_dummy(attr); i++)
		if (others & unfoldable[i].fields)
			return refuse(unfoldable[i].name, name, unfoldable[i].fix, err);
	if (attr->context_switch)
		return refuse("switch events", name, "record without --switch-events or --latency",
			      err);
	if (attr->namespaces)
		return refuse("namespaces", name, "record without --namespaces", err);
	return 0;
}

int compact_check_schema(const struct schema *schema, uint64_t ignored, struct error *err)
{
	bool mappings = false;

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		if (off_cpu_is_perfs(event))
			return refuse("timeless waits", event->name, "record with lrec --off-cpu",
				      err);
		TRY(compact_check_event(&event->attr.perf, event->name, ignored, err));
		if (!event->time_at || !event->trailer_time_back || !event->tid_at || !event->ip_at)
			return error_usage(err,
					   "--compact needs times, pids and addresses, and the "
					   "records of %s lack some",
					   event->name);
		mappings |= event->attr.perf.mmap || event->attr.perf.mmap2;
	}
	return mappings ? 0
			: error_usage(err, "--compact needs mappings, and the capture has none");
}

int compact_make_schema(const struct schema *schema, struct schema *ret)
{
	TRY(schema_copy(schema, ret));
	for (size_t i = 0; i < ret->count; i++) {
		struct perf_event_attr *attr = &ret->events[i]->attr.perf;

		attr->sample_type = (attr->sample_type & fields_kept(attr)) | PERF_SAMPLE_PERIOD;
		if (!(attr->sample_type & PERF_SAMPLE_REGS_USER))
			attr->sample_regs_user = 0;
		attr->sample_regs_intr = attr->sample_stack_user = attr->branch_sample_type = 0;
		schema_event_update(ret->events[i]);
	}
	return 0;
}
