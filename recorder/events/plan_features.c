#include <string.h>

#include "common/file.h"
#include "common/schema.h"
#include "recorder/events/plan.h"
#include "recorder/events/pmu.h"
#include "recorder/events/tracepoint.h"
#include "recorder/host/proc.h"

static int add_tracing_data(const struct plan *plan, struct features *features, struct error *err)
{
	AUTO_FREE const char **names = (const char **)calloc(plan->count, sizeof(*names));
	size_t count = 0;

	if (!names)
		return error_no_memory(err);
	for (size_t i = 0; i < plan->count; i++)
		if (plan->events[i].tracepoint)
			names[count++] = plan->events[i].tracepoint;
	if (!count)
		return 0;
	return tracing_data_add(plan->tracefs, names, count,
				features_begin(features, FEATURE_TRACING_DATA), err);
}

/* Makes a feature that is a count and that many entries, unless there are none. */
static void set_counted(struct features *features, unsigned bit, uint32_t count,
			const struct buf *entries)
{
	if (!count)
		return;

	struct buf *body = features_begin(features, bit);

	buf_add_u32(body, count);
	buf_add(body, entries->data, entries->size);
	body->failed |= entries->failed;
}

static void add_groups(const struct plan *plan, struct features *features)
{
	AUTO(buf_done) struct buf groups = { 0 };
	uint32_t count = 0;

	for (size_t leader = 0, size; leader < plan->count; leader += size) {
		for (size = 1; leader + size < plan->count; size++)
			if (plan->events[leader + size].leader != leader)
				break;
		if (size == 1)
			continue;
		feature_add_string(&groups, plan->events[leader].group_name ?: "{anon_group}");
		buf_add_u32(&groups, (uint32_t)leader);
		buf_add_u32(&groups, (uint32_t)size);
		count++;
	}
	set_counted(features, FEATURE_GROUP_DESC, count, &groups);
}

static void add_clock(clockid_t clock, struct features *features)
{
	struct clock_feature moment = { 1, (uint32_t)clock, clock_ns(CLOCK_REALTIME),
					proc_record_clock(clock) };
	struct timespec resolution = { 0 };

	clock_getres(clock, &resolution);
	buf_add_u64(features_begin(features, FEATURE_CLOCKID),
		    (uint64_t)resolution.tv_sec * NS_PER_SEC + (uint64_t)resolution.tv_nsec);
	buf_add(features_begin(features, FEATURE_CLOCK_DATA), &moment, sizeof(moment));
}

void plan_renew_clock(struct features *features)
{
	const struct clock_feature *old = features_body(features, FEATURE_CLOCK_DATA, sizeof(*old));

	if (old)
		add_clock((clockid_t)old->clock, features);
}

/* Appends the name and value of each capability, and returns their number. */
static uint32_t add_capabilities(const struct pmu *pmu, struct buf *out)
{
	AUTO(listing_done) struct listing names = { 0 };
	AUTO(buf_done) struct buf value = { 0 };
	uint32_t count = 0;

	if (listing_read(&names, "%s/caps", pmu->path) < 0)
		return 0;
	for (size_t i = 0; i < names.count; i++) {
		if (file_read_text(&value, "%s/caps/%s", pmu->path, names.names[i]) < 0)
			continue;
		feature_add_string(out, names.names[i]);
		feature_add_string(out, buf_text(&value));
		count++;
	}
	return count;
}

static void add_pmu_capabilities(const struct pmus *pmus, struct features *features)
{
	AUTO(buf_done) struct buf others = { 0 };
	uint32_t other_count = 0;

	for (const struct pmu *pmu = pmus->items; pmu < pmus->items + pmus->count; pmu++) {
		AUTO(buf_done) struct buf pairs = { 0 };
		uint32_t count = add_capabilities(pmu, &pairs);

		if (strcmp(pmu->name, "cpu") == 0) {
			set_counted(features, FEATURE_CPU_PMU_CAPS, count, &pairs);
		} else if (count) {
			buf_add_u32(&others, count);
			buf_add(&others, pairs.data, pairs.size);
			feature_add_string(&others, pmu->name);
			others.failed |= pairs.failed;
			other_count++;
		}
	}
	set_counted(features, FEATURE_PMU_CAPS, other_count, &others);
}

static void add_hybrid_topology(const struct pmus *pmus, struct features *features)
{
	AUTO(buf_done) struct buf cores = { 0 };

	for (const struct pmu *pmu = pmus->items; pmu < pmus->items + pmus->count; pmu++) {
		AUTO(buf_done) struct buf cpus = { 0 };

		if (!pmu->core)
			continue;
		cpuset_format(&pmu->cpus, &cpus);
		feature_add_string(&cores, pmu->name);
		feature_add_string(&cores, buf_text(&cpus));
	}
	set_counted(features, FEATURE_HYBRID_TOPOLOGY, (uint32_t)pmus->core_count, &cores);
}

int plan_features(const struct plan *plan, struct features *features, struct error *err)
{
	AUTO(pmus_done) struct pmus pmus = { plan->sysfs };

	TRY(add_tracing_data(plan, features, err));
	add_groups(plan, features);
	if (plan->events[0].attr.perf.use_clockid)
		add_clock(plan->events[0].attr.perf.clockid, features);
	for (size_t i = 0; i < plan->count; i++) {
		const struct perf_event_attr *attr = &plan->events[i].attr.perf;

		/* The feature makes perf report show branches, which is wrong for a call graph. */
		if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK &&
		    !(attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK &&
		      attr->sample_type & PERF_SAMPLE_CALLCHAIN))
			features_begin(features, FEATURE_BRANCH_STACK);
		if (attr_uses_hardware(attr))
			TRY(pmus_load(&pmus, err));
	}
	if (pmus.core_count > 1)
		add_hybrid_topology(&pmus, features);
	if (pmus.loaded)
		add_pmu_capabilities(&pmus, features);
	return features_failed(features) ? error_no_memory(err) : 0;
}
