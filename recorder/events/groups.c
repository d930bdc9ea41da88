#include "recorder/events/groups.h"

#include <string.h>

#include "common/notice.h"

static bool reads(const struct draft *draft)
{
	return draft->modifiers.flags & MODIFIER_READ;
}

/* Readers make the member's samples out of the leader's. */
static void follow_leader(struct draft *member, const struct perf_event_attr *leading)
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

/* With :S, an event's samples carry the counts of its whole group. That group cannot be inherited:
 * the kernel fails its read while a child exits, and lets live children hide its loss.
 * Returns whether it would have been. */
static bool read_together(struct draft *group, size_t size)
{
	bool any_reads = false, inherited = false;

	for (size_t i = 0; i < size; i++)
		any_reads |= reads(&group[i]);
	for (size_t i = 0; any_reads && i < size; i++) {
		struct perf_event_attr *attr = &group[i].event.attr.perf;

		inherited |= attr->inherit;
		attr->inherit = 0;
		if (reads(group) || reads(&group[i]))
			attr->read_format |= PERF_FORMAT_GROUP;
		if (i && reads(group))
			follow_leader(&group[i], &group->event.attr.perf);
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

	for (size_t first = 0, end; first < drafts->count; first = end) {
		struct draft *group = &drafts->items[first];

		for (end = first + 1; end < drafts->count; end++)
			if (drafts->items[end].event.leader != first)
				break;
		if (end - first > 1 && !scope->counting)
			stops_inheriting |= read_together(group, end - first);
		for (size_t i = 1; i < end - first; i++)
			TRY(check_member(&group[i].event, &group->event, on_tasks, err));
	}
	if (stops_inheriting && on_tasks)
		notice("a group with :S does not follow new threads or child processes");
	return 0;
}
