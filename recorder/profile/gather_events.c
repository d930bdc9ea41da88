/* Which of a capture's events count, and whether their samples have what is asked of them. */
#include <string.h>

#include "common/feature_parse.h"
#include "recorder/profile/gatherer.h"
#include "recorder/profile/waits.h"
#include "recorder/stacks/unwind.h"

static bool counts_time(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* One event can be recorded twice, as with two filters. Those are not summed. */
static int add_event(struct gatherer *gatherer, size_t index, struct hashmap *uses)
{
	const struct schema_event *source = gatherer->capture->schema.events[index];
	uint64_t key = hash_bytes(source->name, strlen(source->name));
	AUTO(buf_done) struct buf name = { 0 };
	size_t number = 1;

	while (hashmap_get(uses, key + number))
		number++;
	TRY(hashmap_put(uses, key + number, gatherer));
	event_add_common_name(&name, &gatherer->capture->features, source->name);
	if (number > 1)
		buf_printf(&name, " #%zu", number);

	struct profile_event *event =
		name.failed ? NULL : profile_add_event(gatherer->profile, buf_text(&name));

	if (!event)
		return -ENOMEM;
	gatherer->events[index].unwound =
		(source->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			? schema_can_unwind(&gatherer->capture->schema)
			: features_version_has(&gatherer->capture->features, "unwound");
	gatherer->events[index].number = number;
	gatherer->events[index].state = state_of_event(source);
	event->states = 1U << gatherer->events[index].state;
	event->has_waits = gatherer->events[index].state != STATE_RUNNING;
	event->in_ns = event->has_waits || counts_time(&source->attr.perf);
	event->asks_chains |= !!(source->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN);
	if (event_is_chosen(gatherer->choice->event, event->name) ||
	    (gatherer->choice->wall && event->has_waits))
		gatherer->events[index].counted = event;
	return 0;
}

bool choice_filters_owners(const struct sample_choice *choice)
{
	return choice->owners[FILTER_CONTAINER].count || choice->owners[FILTER_POD].count ||
	       choice->owners[FILTER_CGROUP].count;
}

bool choice_asks_for_names(const struct sample_choice *choice)
{
	return choice->by == BY_CONTAINER || choice->by == BY_POD ||
	       choice->owners[FILTER_CONTAINER].count || choice->owners[FILTER_POD].count;
}

bool sample_choice_needs_names(const struct sample_choice *choice)
{
	return choice_asks_for_names(choice) || choice->with_tags;
}

bool choice_needs_cgroups(const struct sample_choice *choice)
{
	return choice->by == BY_CGROUP || choice_asks_for_names(choice) ||
	       choice_filters_owners(choice);
}

static int check_fields(const struct gatherer *gatherer, const struct schema_event *event,
			struct error *err)
{
	const struct sample_choice *choice = gatherer->choice;
	const struct {
		bool needed;
		uint64_t field;
		const char *name, *hint;
	} fields[] = {
		{ choice->by == BY_CPU, PERF_SAMPLE_CPU, "CPU",
		  "with --sample-cpu, and no --compact" },
		{ choice_needs_cgroups(choice), PERF_SAMPLE_CGROUP, "cgroup",
		  "with --all-cgroups" },
		{ gatherer->set->choice->time.from.kind || gatherer->set->choice->time.to.kind ||
			  choice->history,
		  PERF_SAMPLE_TIME, "time", "with --timestamp" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (!fields[i].needed || (event->attr.perf.sample_type & fields[i].field))
			continue;

		int rc = error_plain(err, ENODATA, "the samples of %s in %s have no %s",
				     event->name, gatherer->capture->name, fields[i].name);

		error_hint(err, "record %s", fields[i].hint);
		return rc;
	}
	return 0;
}

/* The event whose samples stand for CPU time: a clock, or else one that is sampled by frequency and
 * counts whenever its task runs. Gives its index, or the count for none. */
static size_t find_cpu_event(const struct gatherer *gatherer)
{
	size_t found = gatherer->event_count;

	for (size_t i = 0; i < gatherer->event_count; i++) {
		const struct perf_event_attr *attr =
			&gatherer->capture->schema.events[i]->attr.perf;
		const struct profile_event *event = gatherer->events[i].counted;

		if (event && counts_time(attr))
			return i;
		if (event && found == gatherer->event_count && attr->freq && attr->sample_freq &&
		    strstr(event->name, "cycles") && !gatherer->profile->compact)
			found = i;
	}
	return found;
}

static int refuse_wall(const struct gatherer *gatherer, const char *lacks, const char *option,
		       struct error *err)
{
	int rc = error_plain(err, ENODATA, "--wall needs %s, and %s has none%s", lacks,
			     gatherer->capture->name,
			     gatherer->choice->event ? " with that --event" : "");

	error_hint(err, "record with %s", option);
	return rc;
}

/* Has CPU time and waits count as one event, and the rest not at all. */
static int join_wall(struct gatherer *gatherer, struct error *err)
{
	struct profile *profile = gatherer->profile;
	size_t index = find_cpu_event(gatherer);
	size_t by_state[STATE_COUNT] = { 0 };

	for (size_t i = 0; i < gatherer->event_count; i++)
		by_state[gatherer->events[i].state]++;

	size_t cgroups = by_state[STATE_BLOCKED]; /* with -G, each has events of its own */

	if (!cgroups)
		return refuse_wall(gatherer, "waits", "--off-cpu", err);
	if (index == gatherer->event_count)
		return refuse_wall(gatherer, "samples of CPU time", "-e cpu-clock --off-cpu", err);

	struct schema_event *const *sources = gatherer->capture->schema.events;
	const struct perf_event_attr *attr = &sources[index]->attr.perf;
	const struct profile_event *cpu = gatherer->events[index].counted;
	struct profile_event *wall = profile_add_event(profile, WALL_EVENT);

	if (!wall)
		return error_no_memory(err);
	wall->in_ns = wall->has_waits = wall->is_wall = true;
	wall->asks_chains |= cpu->asks_chains;
	if (!cpu->in_ns)
		profile_warn(profile,
			     "CPU time is estimated from the number of samples of %s, which is "
			     "rough for threads that run in bursts; -e cpu-clock measures it",
			     cpu->name);
	if (attr->exclude_kernel || attr->exclude_user)
		profile_warn(profile,
			     "%s leaves out CPU time in %s, so a thread's total is less than its "
			     "lifetime",
			     cpu->name, attr->exclude_kernel ? "the kernel" : "user code");
	if (!by_state[STATE_RUNNABLE])
		profile_warn(profile, "perf records no time spent waiting for a CPU, so a thread's "
				      "total may be less than its lifetime");
	for (size_t i = 0; i < gatherer->event_count; i++) {
		struct gathered_event *event = &gatherer->events[i];
		bool is_cpu =
			event->counted == cpu || (event->number <= cgroups &&
						  !strcmp(sources[i]->name, sources[index]->name));

		if (is_cpu && !cpu->in_ns)
			event->sample_ns = NS_PER_SEC / attr->sample_freq;
		event->counted = is_cpu || event->state != STATE_RUNNING ? wall : NULL;
	}
	return 0;
}

int gatherer_add_events(struct gatherer *gatherer, struct error *err)
{
	const struct schema *schema = &gatherer->capture->schema;
	AUTO(hashmap_done) struct hashmap uses = { 0 };

	gatherer->events = calloc(schema->count + 1, sizeof(*gatherer->events));
	if (!gatherer->events)
		return error_no_memory(err);
	gatherer->event_count = schema->count;
	for (size_t i = 0; i < schema->count; i++) {
		if (schema_event_is_dummy(schema->events[i]))
			continue;
		if (add_event(gatherer, i, &uses) < 0)
			return error_no_memory(err);
		if (gatherer->events[i].counted)
			TRY(check_fields(gatherer, schema->events[i], err));
	}
	return gatherer->choice->wall ? join_wall(gatherer, err) : 0;
}
