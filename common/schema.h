/* common/schema.h: the events of one capture, which is all it takes to parse its records.
 * A zeroed schema is empty. Once built it is only read, so threads may share it. */
#pragma once
#include "common/format.h"
#include "common/hashmap.h"

struct schema_event {
	union attr attr;
	char *name;
	bool unnamed; /* the capture gives no name, so `name` is only for showing, not for writing
		       */
	size_t index;
	uint64_t *ids;
	size_t id_count, id_capacity;

	/* Byte offsets in a sample, or 0 for a field that it lacks. */
	uint8_t ip_at, tid_at, time_at, addr_at, id_at, cpu_at, period_at;
	uint8_t fixed_size; /* up to and including the period */

	/* The trailer of every other kernel record. Offsets count back from the record's end. */
	uint8_t trailer_size;
	uint8_t trailer_tid_back, trailer_time_back, trailer_id_back, trailer_cpu_back;
};

struct schema {
	struct schema_event **events;
	size_t count, capacity;
	struct hashmap by_id;
	/* The kernel hands ids out in order, so their low bits nearly always find them at once. */
	struct hashmap_slot by_low_bits[256];
};

static inline struct schema_event *schema_find(const struct schema *schema, uint64_t id)
{
	const struct hashmap_slot *slot =
		&schema->by_low_bits[id % ARRAY_SIZE(schema->by_low_bits)];

	return slot->key == id && slot->value ? slot->value : hashmap_get(&schema->by_id, id);
}

/* Appends an event, with copies of `attr` and `name`. Returns it, or NULL without memory. */
struct schema_event *schema_add(struct schema *schema, const union attr *attr, const char *name);

/* These return 0 or -ENOMEM. */
int schema_add_id(struct schema *schema, struct schema_event *event, uint64_t id);
int schema_rename(struct schema_event *event, const char *name);
int schema_copy(const struct schema *schema, struct schema *ret);

/* Recomputes the offsets after a change to event->attr. */
void schema_event_update(struct schema_event *event);

/* Whether the event is there only to carry sideband. */
bool attr_is_dummy(const struct perf_event_attr *attr);
bool schema_event_is_dummy(const struct schema_event *event);

/* Whether it needs one of a PMU's few counters. */
bool attr_uses_hardware(const struct perf_event_attr *attr);

/* Whether any event's samples carry a user stack. */
bool schema_has_stacks(const struct schema *schema);

/* Whether any event's samples have this PERF_SAMPLE_ field. */
bool schema_samples_have(const struct schema *schema, uint64_t field);

void schema_done(struct schema *schema);
