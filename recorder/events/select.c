#include "recorder/events/select.h"

#include <stdio.h>
#include <string.h>

#include "recorder/events/groups.h"
#include "recorder/events/resolve.h"
#include "recorder/events/tracepoint.h"
#include "recorder/events/vendor.h"

struct selection {
	const struct plan_scope *scope;
	struct pmus *pmus;
	struct drafts *drafts;
	size_t list_start;   /* the first draft of the latest list */
	size_t cgroup_count; /* how many drafts -G has dealt with */
	struct error *err;
};

static int add_filter(const struct selection *selection, const char *option, const char *filter)
{
	for (size_t i = selection->list_start; i < selection->drafts->count; i++) {
		struct event *event = &selection->drafts->items[i].event;
		char *joined;

		if (event->attr.perf.type != PERF_TYPE_TRACEPOINT) {
			int rc = error_usage(selection->err, "%s applies to tracepoints, not to %s",
					     option, event->name);

			error_hint(selection->err,
				   "put it right after an -e that has only tracepoints; "
				   "BPF and address filters need perf record");
			return rc;
		}
		if ((event->filter ? asprintf(&joined, "(%s) && (%s)", event->filter, filter)
				   : asprintf(&joined, "%s", filter)) < 0)
			return error_no_memory(selection->err);
		free(event->filter);
		event->filter = joined;
	}
	return 0;
}

static int exclude_self(const struct selection *selection)
{
	char filter[32];

	snprintf(filter, sizeof(filter), "common_pid != %d", getpid());
	return add_filter(selection, "--exclude-perf", filter);
}

/* Gives the cgroup to the next event as it was typed, which may have become several drafts. */
static int assign_cgroup(struct selection *selection, const char *name, size_t length)
{
	struct drafts *drafts = selection->drafts;
	size_t first = selection->cgroup_count;

	if (first == drafts->count)
		return error_usage(selection->err, "-G names more cgroups than there are events "
						   "before it; repeat the event for each");
	for (size_t i = first; i < drafts->count; i++) {
		struct draft *draft = &drafts->items[i];

		if (!draft->origin || draft->origin != drafts->items[first].origin)
			continue;
		draft->origin = i == first ? draft->origin : 0;
		draft->event.cgroup = length ? strndup(name, length) : NULL;
		if (length && !draft->event.cgroup)
			return error_no_memory(selection->err);
	}
	do
		selection->cgroup_count++;
	while (selection->cgroup_count < drafts->count &&
	       !drafts->items[selection->cgroup_count].origin);
	return 0;
}

static int add_cgroups(struct selection *selection, const char *names)
{
	bool for_all = !strchr(names, ',');

	if (selection->scope->target->kind != TARGET_CPUS)
		return error_usage(selection->err, "-G needs -a or -C: cgroups are watched by CPU");
	for (const char *name = names;;) {
		size_t length = strcspn(name, ",");

		TRY(assign_cgroup(selection, name, length));
		if (for_all ? selection->cgroup_count == selection->drafts->count : !name[length])
			return 0;
		name += for_all ? 0 : length + 1;
	}
}

static int match_tracepoint(void *context, const char *name, uint64_t id)
{
	struct event *event = context;

	if (id == event->attr.perf.config && !event->tracepoint)
		event->tracepoint = strdup(name);
	return 0;
}

/* Readers need the format of a tracepoint that was given by number too. */
static int name_tracepoint(const struct selection *selection, struct event *event)
{
	TRY(tracepoints_match(selection->scope->tracefs, "*", "*", match_tracepoint, event,
			      selection->err));
	if (!event->tracepoint)
		return error_usage(selection->err, "%s: no tracepoint has the id %llu", event->name,
				   event->attr.perf.config);
	return 0;
}

static int add_list(struct selection *selection, const struct event_step *step)
{
	struct drafts *drafts = selection->drafts;

	selection->list_start = drafts->count;
	if (step->kind == STEP_VENDOR_EVENTS)
		TRY(vendor_list(step->text, selection->pmus, drafts, selection->err));
	else
		TRY(resolve_list(step->text, selection->scope, selection->pmus, drafts,
				 selection->err));
	for (size_t i = selection->list_start; i < drafts->count; i++) {
		struct event *event = &drafts->items[i].event;

		event->switches_output = step->kind == STEP_SWITCH_EVENTS;
		if (event->attr.perf.type == PERF_TYPE_TRACEPOINT && !event->tracepoint)
			TRY(name_tracepoint(selection, event));
	}
	return 0;
}

static int take_step(struct selection *selection, const struct event_step *step)
{
	switch (step->kind) {
	case STEP_FILTER:
		return add_filter(selection, "--filter", step->text);
	case STEP_EXCLUDE_SELF:
		return exclude_self(selection);
	case STEP_CGROUPS:
		return add_cgroups(selection, step->text);
	default:
		return add_list(selection, step);
	}
}

/* Takes the lists that switch the output, or else the others, and the steps that qualify them. */
static int take_steps(struct selection *selection, const struct event_steps *steps, bool switching)
{
	bool taking = false;

	selection->cgroup_count = selection->drafts->count;
	for (size_t i = 0; i < steps->count; i++) {
		const struct event_step *step = &steps->items[i];

		if (step->kind <= STEP_SWITCH_EVENTS)
			taking = (step->kind == STEP_SWITCH_EVENTS) == switching;
		if (taking)
			TRY(take_step(selection, step));
	}
	return 0;
}

static int add_default(const struct selection *selection)
{
	struct drafts *drafts = selection->drafts;

	TRY(resolve_list("cycles", selection->scope, selection->pmus, drafts, selection->err));
	for (size_t i = 0; i < drafts->count; i++)
		drafts->items[i].event.implied = true;
	return 0;
}

/* With no -e, each cgroup gets the default event. */
static int add_default_in_cgroups(struct selection *selection, const char *names)
{
	for (const char *at = names; *at; at++)
		if (*at == ',')
			TRY(add_default(selection));
	TRY(add_default(selection));
	return add_cgroups(selection, names);
}

int select_events(const struct event_options *options, const struct plan_scope *scope,
		  struct drafts *drafts, struct error *err)
{
	AUTO(pmus_done) struct pmus pmus = { scope->sysfs };
	struct selection selection = { scope, &pmus, drafts, .err = err };
	const struct event_steps *steps = &options->steps;

	if (steps->count && steps->items[0].kind == STEP_CGROUPS) {
		if (steps->count > 1)
			return error_usage(err, "-G: it must come after the -e that it applies to");
		TRY(add_default_in_cgroups(&selection, steps->items[0].text));
	}
	TRY(take_steps(&selection, steps, false));
	if (!drafts->count)
		TRY(add_default(&selection));
	if (options->one_group)
		TRY(drafts_group(drafts, 0, NULL, err));
	TRY(take_steps(&selection, steps, true));
	return groups_arrange(drafts, &pmus, err);
}
