#include "recorder/sideband/preamble.h"

#include <string.h>

/* KSYMBOL and CGROUP both start with their key. */
static uint64_t key_of(const struct perf_event_header *record)
{
	return record_u64(record, sizeof(*record));
}

static int remember(struct hashmap *map, const struct schema_event *event,
		    const struct perf_event_header *record)
{
	AUTO_FREE char *copy = malloc(record->size);

	if (!copy)
		return -ENOMEM;
	memcpy(copy, record, record->size);
	if (event->trailer_time_back)
		memset(copy + record->size - event->trailer_time_back, 0, sizeof(uint64_t));
	free(hashmap_remove(map, key_of(record)));
	TRY(hashmap_put(map, key_of(record), copy));
	copy = NULL;
	return 0;
}

static int make_room_for_cgroup(struct preamble *preamble, uint64_t id)
{
	if (!preamble->new_cgroups)
		preamble->new_cgroups = calloc(PREAMBLE_CGROUPS, sizeof(id));
	if (!preamble->new_cgroups)
		return -ENOMEM;

	uint64_t *slot = &preamble->new_cgroups[preamble->new_cgroup_count++ % PREAMBLE_CGROUPS];

	free(hashmap_remove(&preamble->cgroups, *slot));
	*slot = id;
	return 0;
}

static int note(struct preamble *preamble, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(preamble->schema, record);

	if (!record_is_whole(event, record))
		return 0;
	if (record->type == PERF_RECORD_CGROUP) {
		if (record_time(event, record))
			TRY(make_room_for_cgroup(preamble, key_of(record)));
		return remember(&preamble->cgroups, event, record);
	}
	if (!(((const struct ksymbol_record *)record)->flags &
	      PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER))
		return remember(&preamble->symbols, event, record);
	free(hashmap_remove(&preamble->symbols, key_of(record)));
	return 0;
}

static int preamble_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct preamble *preamble = CONTAINER_OF(stage, struct preamble, stage);

	record_for_each(record, data, preamble->segmented ? size : 0)
		if ((record->type == PERF_RECORD_KSYMBOL || record->type == PERF_RECORD_CGROUP) &&
		    note(preamble, record) < 0)
			return error_no_memory(err);
	return stage_records(stage->next, data, size, err);
}

int preamble_write_kernel(struct preamble *preamble, struct error *err)
{
	AUTO(synth_done) struct synth synth = { preamble->schema->events[0], preamble->stage.next };

	if (preamble->text)
		synth_kernel_text(&synth, preamble->text);
	if (preamble->modules) {
		if (modules_read(preamble->modules) < 0)
			return error_no_memory(err);
		synth_modules(&synth, preamble->modules);
		if (preamble->touch_all_modules)
			modules_touch_all(preamble->modules);
	}
	return synth_flush(&synth, 0, err);
}

static int write_remembered(struct stage *next, const struct hashmap *map, struct error *err)
{
	hashmap_for_each(slot, map) {
		const struct perf_event_header *record = slot->value;

		TRY(stage_records(next, record, record->size, err));
	}
	return 0;
}

static int preamble_segment(struct stage *stage, struct error *err)
{
	struct preamble *preamble = CONTAINER_OF(stage, struct preamble, stage);

	TRY(stage_segment(stage->next, err));
	TRY(preamble_write_kernel(preamble, err));
	TRY(write_remembered(stage->next, &preamble->symbols, err));
	return write_remembered(stage->next, &preamble->cgroups, err);
}

void preamble_init(struct preamble *preamble, struct stage *next)
{
	static const struct stage_ops ops = { .records = preamble_records,
					      .segment = preamble_segment };

	preamble->stage = (struct stage){ &ops, next };
}

void preamble_done(struct preamble *preamble)
{
	hashmap_done_with_values(&preamble->symbols);
	hashmap_done_with_values(&preamble->cgroups);
	free(preamble->new_cgroups);
}
