#include "common/schema.h"

#include <string.h>

#include "common/buf.h"

/* Gives the next 8-byte field its offset if the event has it. */
static uint8_t place(uint8_t *next, uint64_t sample_type, uint64_t bit)
{
	if (!(sample_type & bit))
		return 0;
	*next += 8;
	return *next - 8;
}

static void lay_out_sample(struct schema_event *event, uint64_t type)
{
	uint8_t next = sizeof(struct perf_event_header);
	uint8_t identifier = place(&next, type, PERF_SAMPLE_IDENTIFIER);

	event->ip_at = place(&next, type, PERF_SAMPLE_IP);
	event->tid_at = place(&next, type, PERF_SAMPLE_TID);
	event->time_at = place(&next, type, PERF_SAMPLE_TIME);
	event->addr_at = place(&next, type, PERF_SAMPLE_ADDR);
	event->id_at = place(&next, type, PERF_SAMPLE_ID);
	place(&next, type, PERF_SAMPLE_STREAM_ID);
	event->cpu_at = place(&next, type, PERF_SAMPLE_CPU);
	event->period_at = place(&next, type, PERF_SAMPLE_PERIOD);
	event->fixed_size = next;
	if (identifier)
		event->id_at = identifier;
}

static void lay_out_trailer(struct schema_event *event, uint64_t type)
{
	uint8_t next = 8;
	uint8_t identifier = place(&next, type, PERF_SAMPLE_IDENTIFIER);

	event->trailer_cpu_back = place(&next, type, PERF_SAMPLE_CPU);
	place(&next, type, PERF_SAMPLE_STREAM_ID);
	event->trailer_id_back = place(&next, type, PERF_SAMPLE_ID);
	event->trailer_time_back = place(&next, type, PERF_SAMPLE_TIME);
	event->trailer_tid_back = place(&next, type, PERF_SAMPLE_TID);
	event->trailer_size = next - 8;
	if (identifier)
		event->trailer_id_back = identifier;
}

void schema_event_update(struct schema_event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;

	lay_out_sample(event, attr->sample_type);
	lay_out_trailer(event, attr->sample_id_all ? attr->sample_type : 0);
}

struct schema_event *schema_add(struct schema *schema, const union attr *attr, const char *name)
{
	AUTO_FREE struct schema_event *event = calloc(1, sizeof(*event));

	if (!event || ARRAY_RESERVE(schema->events, schema->capacity, schema->count + 1) < 0 ||
	    schema_rename(event, name) < 0)
		return NULL;
	event->attr = *attr;
	event->index = schema->count;
	schema_event_update(event);
	schema->events[schema->count++] = event;
	return TAKE(event);
}

int schema_add_id(struct schema *schema, struct schema_event *event, uint64_t id)
{
	TRY(ARRAY_RESERVE(event->ids, event->id_capacity, event->id_count + 1));
	TRY(hashmap_put(&schema->by_id, id, event));
	schema->by_low_bits[id % ARRAY_SIZE(schema->by_low_bits)] =
		(struct hashmap_slot){ id, event };
	event->ids[event->id_count++] = id;
	return 0;
}

int schema_rename(struct schema_event *event, const char *name)
{
	char *copy = strdup(name);

	if (!copy)
		return -ENOMEM;
	free(event->name);
	event->name = copy;
	event->unnamed = !*name;
	return 0;
}

int schema_copy(const struct schema *schema, struct schema *ret)
{
	AUTO(schema_done) struct schema copy = { 0 };

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *from = schema->events[i];
		struct schema_event *to = schema_add(&copy, &from->attr, from->name);

		if (!to)
			return -ENOMEM;
		to->unnamed = from->unnamed;
		for (size_t j = 0; j < from->id_count; j++)
			TRY(schema_add_id(&copy, to, from->ids[j]));
	}
	*ret = copy;
	copy = (struct schema){ 0 };
	return 0;
}

bool attr_is_dummy(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY;
}

bool schema_event_is_dummy(const struct schema_event *event)
{
	return attr_is_dummy(&event->attr.perf);
}

bool attr_uses_hardware(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
	       attr->type != PERF_TYPE_BREAKPOINT;
}

bool schema_has_stacks(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			return true;
	return false;
}

void schema_done(struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++) {
		free(schema->events[i]->name);
		free(schema->events[i]->ids);
		free(schema->events[i]);
	}
	free(schema->events);
	hashmap_done(&schema->by_id);
	*schema = (struct schema){ 0 };
}

bool schema_samples_have(const struct schema *schema, uint64_t field)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type & field)
			return true;
	return false;
}
