/* recorder/sideband/pruner.h: the inside of the pruning stage. prune.c sorts out what arrives and
 * when, and prune_replay.c decides, in time order, what of it is written. */
#pragma once
#include "recorder/sideband/prune.h"
#include "recorder/sideband/sightings.h"
#include "recorder/tasks/describe.h"
#include "recorder/tasks/timeline.h"

/* A sighting's place in the timeline. This never leaves the stage. */
struct sighting_record {
	struct perf_event_header header;
	struct sighting *sighting;
};

#define RECORD_SIGHTING UINT32_MAX

struct prune_notes {
	uint64_t written_at;
	size_t repeats; /* of its mappings, in the descriptions of its children */
	uint32_t written_in, cloned_in, sampled_in;
	bool unsure;
};

static inline struct prune_notes *notes_of(const struct process *process)
{
	return process_notes(process);
}

struct pruner {
	struct stage stage;
	struct prune_setup setup;
	unsigned kept_parts; /* the describe_parts whose records pass as they arrive */
	bool watching;       /* samples matter */

	struct task_table table;
	uint64_t now;     /* the table's time */
	uint64_t horizon; /* the latest given */
	uint32_t file;    /* counts segments, from 1 */
	bool held;
	bool outside_named;
	bool replaying; /* stays set if a replay fails part of the way */
	bool spilling;  /* the queue overflowed, so all is written up to `spilled_until` */
	uint64_t spilled_until;

	struct timeline queue;
	struct describer describer;
	struct prune_stats stats;
	struct sightings sightings;
};

/* The sideband_kind of a record, or 0 for one that no option leaves out. */
unsigned record_sideband_kind(const struct perf_event_header *record);

static inline bool pruner_writes_kind(const struct pruner *pruner,
				      const struct perf_event_header *record)
{
	return !(record_sideband_kind(record) & ~pruner->setup.kinds);
}

static inline bool record_is_mapping(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
}

/* Whether a record for the table is written as it arrives. */
static inline bool pruner_keeps(const struct pruner *pruner, const struct perf_event_header *record)
{
	return pruner->kept_parts &
	       (record_is_mapping(record) ? DESCRIBE_MAPPINGS : DESCRIBE_TASKS);
}

/* Applies a record to the table, and writes it if its process is in the file. */
int pruner_apply(struct pruner *pruner, const struct perf_event_header *record, uint64_t time,
		 struct error *err);

/* Replays all in the queue that is older than `horizon`. */
int pruner_advance(struct pruner *pruner, uint64_t horizon, struct error *err);

/* Stops pruning for a while, to empty the queue. */
int pruner_spill(struct pruner *pruner, struct error *err);

/* Gives the file that ends what its samples past the horizon need. The queue stays as it is. */
int pruner_end_file(struct pruner *pruner, struct error *err);
int pruner_begin_file(struct pruner *pruner, struct error *err);
