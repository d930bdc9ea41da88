/* recorder/profile/gatherer.h: one pass over one capture, which the gather files share. */
#pragma once
#include "recorder/profile/frames.h"
#include "recorder/profile/gather.h"
#include "recorder/profile/renames.h"
#include "recorder/tasks/timeline.h"

struct gathered_event {
	struct profile_event *counted; /* NULL if it does not count */
	struct profile_event skidded;  /* joins it at the end */
	uint64_t sample_ns;            /* what each sample weighs in place of its period, or 0 */
	bool unwound;
	enum task_state state;
	size_t number; /* among the events of its name, from 1 */
};

struct gatherer {
	struct stage stage;
	const struct capture_set *set;
	const struct capture_file *file;
	struct time_span window;        /* on this capture's clock */
	uint64_t first_time, last_time; /* of the samples that count */
	bool needs_owners;
	struct profile *profile;
	const struct sample_choice *choice;
	struct resolver *resolver;
	const struct capture *capture;
	const struct schema *schema;   /* of the records that come in */
	struct gathered_event *events; /* by index */
	size_t event_count;

	struct timeline queue;
	struct task_table tasks;
	struct owners owners;
	struct hashmap readings; /* a counter's last value, by id */
	uint64_t lost_records, lost_samples;

	struct frame_namer *namer;
	struct stack *stack; /* of the sample at hand */
	bool skidded;
	uint32_t leaf;          /* as in struct chain_facts */
	uint64_t time;          /* for the history, or 0 */
	uint32_t thread;        /* likewise */
	struct hashmap threads; /* their labels, by id and name */
	struct renames *renames;
	struct buf chain; /* of a wait that had it packed */
};

bool choice_filters_owners(const struct sample_choice *choice);
bool choice_asks_for_names(const struct sample_choice *choice);
bool choice_needs_cgroups(const struct sample_choice *choice);

/* Lists the capture's events in the profile, and refuses one that lacks a field that is needed. */
int gatherer_add_events(struct gatherer *gatherer, struct error *err);

/* Reads all the records. After -EBADMSG, what came before the damage has been counted. */
int gatherer_replay(struct gatherer *gatherer, struct reader *reader, struct error *err);

/* Counts a sample, if it is chosen. Returns 0 or -ENOMEM. */
int gatherer_take_sample(struct gatherer *gatherer, const struct schema_event *event,
			 const struct perf_event_header *record);

static inline void note_time(uint64_t *first, uint64_t *last, uint64_t time)
{
	*first = *first ? MIN(*first, time) : time;
	*last = MAX(*last, time);
}
