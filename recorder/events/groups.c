#include "recorder/events/groups.h"

#include <string.h>

#include "common/notice.h"

/* An event's code and umask, on a PMU that lists the alias. */
static const struct {
	uint16_t code, mask;
	const char *alias;
	enum group_role role;
} roles[] = {
	{ 0x0400, 0xffff, "slots", ROLE_SLOTS },
	{ 0x8000, 0xf8ff, "slots", ROLE_TOPDOWN_METRIC },
	{ 0x8203, 0xffff, "mem-loads-aux", ROLE_MEM_LOADS_AUX },
};

static int find_role(struct event *event, struct pmus *pmus, struct error *err)
{
	AUTO(buf_done) struct buf definition = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(roles) && event->attr.perf.type == PERF_TYPE_RAW; i++) {
		if ((event->attr.perf.config & roles[i].mask) != roles[i].code)
			continue;
		TRY(pmus_load(pmus, err));
		for (const struct pmu *pmu = pmus->items; pmu < pmus->items + pmus->count; pmu++)
			if (pmu->type == PERF_TYPE_RAW &&
			    pmu_alias(pmu, roles[i].alias, &definition))
				event->role = roles[i].role;
	}
	return 0;
}

static size_t group_size(const struct drafts *drafts, size_t first)
{
	size_t end = first + 1;

	while (end < drafts->count && drafts->items[end].event.leader == first)
		end++;
	return end - first;
}

/* The first of the group with that role, or `size`. */
static size_t find_member(const struct draft *group, size_t size, enum group_role role)
{
	size_t at = 0;

	while (at < size && group[at].event.role != role)
		at++;
	return at;
}

int groups_arrange(struct drafts *drafts, struct pmus *pmus, struct error *err)
{
	for (size_t i = 0; i < drafts->count; i++)
		TRY(find_role(&drafts->items[i].event, pmus, err));
	for (size_t first = 0, size; first < drafts->count; first += size) {
		struct draft *group = &drafts->items[first];

		size = group_size(drafts, first);

		size_t at = find_member(group, size, ROLE_SLOTS);

		if (!at || at == size || find_member(group, size, ROLE_TOPDOWN_METRIC) == size)
			continue;

		struct draft slots = group[at];

		slots.event.group_name = TAKE(group->event.group_name);
		memmove(group + 1, group, at * sizeof(*group));
		*group = slots;
	}
	return 0;
}

static bool reads(const struct draft *draft)
{
	return draft->modifiers.flags & MODIFIER_READ;
}

/* Readers make the member's samples out of the sampler's. */
static void follow_sampler(struct draft *member, const struct perf_event_attr *leading)
{
	struct perf_event_attr *attr = &member->event.attr.perf;

	if (!member->overrides.rate_given) {
		attr->freq = 0;
		attr->sample_period = 0;
	}
	attr->sample_type = leading->sample_type;
	attr->branch_sample_type = leading->branch_sample_type;
	attr->sample_regs_user = leading->sample_regs_user;
	attr->sample_stack_user = leading->sample_stack_user;
}

/* With :S the leader samples, unless it is there only because the PMU demands it. */
static size_t find_sampler(const struct draft *group, size_t size)
{
	size_t ordinary = find_member(group, size, ROLE_ANY);

	return ordinary < size ? ordinary : 0;
}

/* With :S, an event's samples carry the counts of its whole group. That group cannot be inherited:
 * the kernel fails its read while a child exits, and lets live children hide its loss.
 * Returns whether it would have been. */
static bool read_together(struct draft *group, size_t size)
{
	size_t sampler = find_sampler(group, size);
	bool any_reads = false, inherited = false;

	for (size_t i = 0; i < size; i++)
		any_reads |= reads(&group[i]);
	for (size_t i = 0; any_reads && i < size; i++) {
		struct perf_event_attr *attr = &group[i].event.attr.perf;

		inherited |= attr->inherit;
		attr->inherit = 0;
		if (reads(group) || reads(&group[i]))
			attr->read_format |= PERF_FORMAT_GROUP;
		if (i == sampler || !reads(group))
			continue;
		follow_sampler(&group[i], &group[sampler].event.attr.perf);
		/* x86 refuses precision for an event that takes no samples. */
		if (sampler && !attr->sample_period) {
			attr->precise_ip = 0;
			group[i].event.most_precise = false;
		}
	}
	return inherited;
}

/* The kernel's answer to either is the EINVAL of a group that is too large. */
static int check_member(const struct event *member, const struct event *leader, bool on_tasks,
			struct error *err)
{
	if (member->weak_group)
		return 0;
	if (on_tasks && member->attr.perf.inherit != leader->attr.perf.inherit)
		return error_usage(err,
				   "%s and %s are in one group, so both or neither must inherit",
				   leader->name, member->name);
	if (member->cgroup && strcmp(member->cgroup, leader->cgroup ?: "") != 0)
		return error_usage(err, "-G: %s and %s are in one group, so they need one cgroup",
				   leader->name, member->name);
	return 0;
}

int groups_reconcile(struct drafts *drafts, const struct plan_scope *scope, struct error *err)
{
	bool on_tasks = scope->target->kind != TARGET_CPUS;
	bool stops_inheriting = false;

	for (size_t first = 0, size; first < drafts->count; first += size) {
		struct draft *group = &drafts->items[first];

		size = group_size(drafts, first);
		if (size > 1 && !scope->counting)
			stops_inheriting |= read_together(group, size);
		for (size_t i = 1; i < size; i++)
			TRY(check_member(&group[i].event, &group->event, on_tasks, err));
	}
	if (stops_inheriting && on_tasks)
		notice("a group with :S does not follow new threads or child processes");
	return 0;
}
