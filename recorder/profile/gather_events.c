/* Which of a capture's events count, and whether their samples have what is asked of them. */
#include <string.h>

#include "common/feature_parse.h"
#include "recorder/profile/gatherer.h"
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
	event->in_ns = counts_time(&source->attr.perf);
	event->asks_chains |= !!(source->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN);
	if (event_is_chosen(gatherer->choice->event, event->name))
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
		{ gatherer->set->choice->time.from.kind || gatherer->set->choice->time.to.kind,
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
	return 0;
}
