/* Events are matched by name, between captures and between the kinds of core of a hybrid CPU. */
#include <string.h>

#include "common/feature_parse.h"
#include "recorder/profile/gatherer.h"

bool event_is_chosen(const char *word, const char *name)
{
	size_t length = word ? strlen(word) : 0;

	if (!word || !strcmp(name, word))
		return true;
	if (strncmp(name, word, length) != 0)
		return false;
	name += length;
	return *name == '/' || (*name == ':' && !name[1 + strspn(name + 1, "ukhIGHpPSDWe")]);
}

static bool is_word(const char *text, size_t length, const char *word)
{
	return strlen(word) == length && !strncmp(text, word, length);
}

static bool is_hybrid_pmu(const struct features *features, const char *name, size_t length)
{
	struct feature_cursor cursor = feature_cursor(features, FEATURE_HYBRID_TOPOLOGY);

	for (uint32_t left = feature_take_u32(&cursor); left && !cursor.overrun; left--) {
		if (is_word(name, length, feature_take_string(&cursor)))
			return true;
		feature_take_string(&cursor); /* its CPUs */
	}
	return is_word(name, length, "cpu_core") || is_word(name, length, "cpu_atom");
}

/* cpu_core/cycles/u and cpu_atom/cycles/u both give cycles:u. */
static void add_common_name(struct buf *out, const struct features *features, const char *name)
{
	const char *first = strchr(name, '/'), *last = strrchr(name, '/');

	/* A raw code means something else on each kind of core. */
	if (first == last || !is_hybrid_pmu(features, name, (size_t)(first - name)) ||
	    first[1 + strcspn(first + 1, "=,/")] == '=') {
		buf_printf(out, "%s", name);
		return;
	}

	const char *modifiers = last + 1 + (last[1] == ':');

	buf_printf(out, "%.*s%s%s", (int)(last - first - 1), first + 1, *modifiers ? ":" : "",
		   modifiers);
}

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
	add_common_name(&name, &gatherer->capture->features, source->name);
	if (number > 1)
		buf_printf(&name, " #%zu", number);

	struct profile_event *event =
		name.failed ? NULL : profile_add_event(gatherer->profile, buf_text(&name));

	if (!event)
		return -ENOMEM;
	event->in_ns = counts_time(&source->attr.perf);
	event->asks_chains |= !!(source->attr.perf.sample_type & PERF_SAMPLE_CALLCHAIN);
	if (event_is_chosen(gatherer->choice->event, event->name))
		gatherer->events[index] = event;
	return 0;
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
		{ choice->by == BY_CPU, PERF_SAMPLE_CPU, "CPU", "with --sample-cpu" },
		{ choice->by == BY_CGROUP, PERF_SAMPLE_CGROUP, "cgroup", "with --all-cgroups" },
		{ choice->time.from.given || choice->time.to.given, PERF_SAMPLE_TIME, "time",
		  "with --timestamp" },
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

int gather_events(struct gatherer *gatherer, struct error *err)
{
	const struct schema *schema = &gatherer->capture->schema;
	AUTO(hashmap_done) struct hashmap uses = { 0 };

	gatherer->events = calloc(schema->count + 1, sizeof(struct profile_event *));
	if (!gatherer->events)
		return error_no_memory(err);
	gatherer->event_count = schema->count;
	for (size_t i = 0; i < schema->count; i++) {
		if (schema_event_is_dummy(schema->events[i]))
			continue;
		if (add_event(gatherer, i, &uses) < 0)
			return error_no_memory(err);
		if (gatherer->events[i])
			TRY(check_fields(gatherer, schema->events[i], err));
	}
	return 0;
}
