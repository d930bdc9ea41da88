#include "recorder/events/draft.h"

#include <string.h>

/* Several times the tracepoints of a distribution's kernel. */
#define EVENTS_MAX 16384

int drafts_add(struct drafts *drafts, struct draft **ret, struct error *err)
{
	if (drafts->count >= EVENTS_MAX)
		return error_usage(err, "a capture can have at most %d events", EVENTS_MAX);
	if (ARRAY_RESERVE(drafts->items, drafts->capacity, drafts->count + 1) < 0)
		return error_no_memory(err);
	*ret = &drafts->items[drafts->count];
	**ret = (struct draft){ .event.leader = drafts->count++, .origin = ++drafts->origins };
	return 0;
}

/* Replaces a borrowed string, or NULL, with a copy. */
static bool own(char **text)
{
	if (!*text)
		return true;
	*text = strdup(*text);
	return *text;
}

static int add_member(struct drafts *drafts, const struct draft *member, size_t leader,
		      const char *group_name, struct error *err)
{
	struct draft *copy;

	TRY(drafts_add(drafts, &copy, err));
	*copy = *member;

	struct event *event = &copy->event;

	event->leader = leader;
	event->group_name = copy == &drafts->items[leader] ? (char *)group_name : NULL;

	/* Every string is replaced even after a failure, so that none is freed twice. */
	char **strings[] = { &event->name, &event->filter, &event->cgroup, &event->group_name,
			     &event->tracepoint };
	bool copied = true;

	for (size_t i = 0; i < ARRAY_SIZE(strings); i++)
		copied &= own(strings[i]);
	return copied ? 0 : error_no_memory(err);
}

/* Adds the group of `sample`'s PMU. */
static int add_part(struct drafts *drafts, const struct drafts *members, const struct draft *sample,
		    const char *name, struct error *err)
{
	size_t leader = drafts->count;

	for (size_t i = 0; i < members->count; i++) {
		const struct draft *member = &members->items[i];

		if (member->split_pmu && member->split_pmu != sample->split_pmu)
			continue;
		TRY(add_member(drafts, member, leader, name, err));
		if (sample->split_pmu)
			drafts->items[drafts->count - 1].event.cpus = sample->event.cpus;
	}
	return 0;
}

static bool starts_part(const struct drafts *members, size_t index)
{
	uint32_t pmu = members->items[index].split_pmu;

	for (size_t i = 0; pmu && i < index; i++)
		if (members->items[i].split_pmu == pmu)
			return false;
	return pmu;
}

int drafts_group(struct drafts *drafts, size_t first, const char *name, struct error *err)
{
	AUTO(drafts_done) struct drafts members = { 0 };
	size_t count = drafts->count - first;

	if (ARRAY_RESERVE(members.items, members.capacity, count) < 0)
		return error_no_memory(err);
	memcpy(members.items, drafts->items + first, count * sizeof(struct draft));
	members.count = count;
	drafts->count = first;
	for (size_t i = 0; i < count; i++)
		if (starts_part(&members, i))
			TRY(add_part(drafts, &members, &members.items[i], name, err));
	return drafts->count > first ? 0 : add_part(drafts, &members, members.items, name, err);
}

void drafts_done(struct drafts *drafts)
{
	for (size_t i = 0; i < drafts->count; i++)
		event_done(&drafts->items[i].event);
	free(drafts->items);
	*drafts = (struct drafts){ 0 };
}
