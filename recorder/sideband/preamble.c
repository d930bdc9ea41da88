#include "recorder/sideband/preamble.h"

#include <string.h>
#include <sys/stat.h>

#include "common/shortage.h"
#include "recorder/host/target.h"

/* No record tells of a cgroup's end, so they are looked for once this many more have been made. One
 * that is gone stays until the next sweep, for the samples that have yet to be written. */
#define CGROUPS_PER_SWEEP 2048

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

struct cgroup_sweep {
	struct preamble *preamble;
	struct buf path; /* begins with the mount point */
	size_t root_size;
};

/* Returns whether it stays among the living. A cgroup's inode number is its id. */
static bool sweep_cgroup(void *context, void *record)
{
	struct cgroup_sweep *sweep = context;
	struct preamble *preamble = sweep->preamble;
	const char *path = record_cgroup_path(record_event(preamble->schema, record), record);
	struct stat status;

	sweep->path.size = sweep->root_size;
	buf_printf(&sweep->path, "%s", path ?: "");
	if (sweep->path.failed ||
	    (stat(buf_text(&sweep->path), &status) == 0 && status.st_ino == key_of(record)))
		return true;
	return hashmap_put(&preamble->ended_cgroups, key_of(record), record) < 0;
}

static int sweep_cgroups(struct preamble *preamble)
{
	struct cgroup_sweep sweep = { preamble };
	int rc = shortage_note(target_find_cgroup_root(&sweep.path));

	sweep.root_size = sweep.path.size;
	hashmap_done_with_values(&preamble->ended_cgroups);
	if (rc != -ENOMEM)
		hashmap_filter(&preamble->cgroups, sweep_cgroup, &sweep);
	rc = sweep.path.failed ? -ENOMEM : 0;
	buf_done(&sweep.path);
	return rc;
}

static int note(struct preamble *preamble, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(preamble->schema, record);

	if (!record_is_whole(event, record))
		return 0;
	if (record->type == PERF_RECORD_CGROUP) {
		if (record_time(event, record) && ++preamble->new_cgroups % CGROUPS_PER_SWEEP == 0)
			TRY(sweep_cgroups(preamble));
		free(hashmap_remove(&preamble->ended_cgroups, key_of(record)));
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
	TRY(write_remembered(stage->next, &preamble->ended_cgroups, err));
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
	hashmap_done_with_values(&preamble->ended_cgroups);
}
