/* recorder/profile/gatherer.h: the inside of gather.h. gather.c replays the records in time order,
 * gather_events.c finds each event's place in the profile, and gather_sample.c counts a sample. */
#pragma once
#include "common/reader.h"
#include "recorder/profile/gather.h"
#include "recorder/tasks/timeline.h"

#define RECENT_BITS 15

/* An address that was named lately. It holds for as long as its address space keeps its edition. */
struct recent {
	uint64_t address;
	uint32_t edition; /* doubled, plus 1 for a return address; never 0 */
	uint32_t label;
};

struct gatherer {
	struct stage stage;
	struct profile *profile;
	const struct sample_choice *choice;
	struct resolver *resolver;
	const struct capture *capture;
	const struct schema *schema;   /* of the records that come in */
	struct profile_event **events; /* by index; NULL for one that does not count */
	size_t event_count;
	bool unwound; /* its callers are already the addresses of calls */

	struct timeline queue;
	struct task_table tasks;
	struct hashmap cgroups;  /* labels, by id */
	struct hashmap readings; /* a counter's last value, by id */
	uint64_t lost_records, lost_samples;

	struct stack *stack;
	uint32_t editions;       /* the latest that was given out */
	uint32_t kernel_edition; /* a process with an older one needs a new one */
	struct recent recent[1 << RECENT_BITS];
};

/* What a gatherer keeps in a process's notes. 0 calls for a new edition. */
#define NOTE_EDITION(process) (*(uint32_t *)process_notes(process))

int gather_events(struct gatherer *gatherer, struct error *err);

/* Returns 0 or -ENOMEM. */
int gather_sample(struct gatherer *gatherer, const struct schema_event *event,
		  const struct perf_event_header *record);
