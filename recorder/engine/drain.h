/* recorder/engine/drain.h: moving records from the rings into the stages, a round at a time.
 * Nothing here allocates, and only ring_fetch() blocks or makes a system call. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/counters/counters.h"

/* Set the first two members, and zero the rest. */
struct drain {
	const struct schema *schema;
	struct stage *first;

	/* If set, this tells times, since the rings may hold ids that the schema lacks. */
	const struct counters *counters;

	/* While this is set, a round releases nothing before the stages have ended it. Until then
	 * they may keep a record that lies in `lent` as it is handed to them. */
	bool lends;
	struct iovec lent;

	/* Stages add to this the bytes that they will surely not pass on, which use no budget. */
	uint64_t spared;

	/* A LOST record comes only with its ring's next record. So while this is set, `full_since`
	 * tells from when a ring may have had no room even for a SWITCH record, before a horizon
	 * passes that time. Its reader clears it. */
	bool watches_room;
	uint64_t full_since;

	uint64_t newest_time;
	uint64_t horizon; /* as last passed on */
	uint64_t bytes;
	uint64_t loss_reports; /* LOST records seen */
	uint64_t lost_records; /* what they add up to */
	uint64_t throttles;
	size_t first_ring; /* where the next pass begins */
	size_t large_size; /* of the latest sample with a stack copy, or 0 */
	struct ring_scratch scratch;
};

/* Whether a ring needs the next round soon. */
bool drain_is_urgent(const struct ring *rings, size_t count);

/* Drains every ring, then ends the round. It stops early after about `budget` bytes: what is left
 * stays in the rings, where the kernel counts any loss, and the horizon stays where it was. */
int drain_round(struct drain *drain, struct ring *rings, size_t count, uint64_t budget,
		struct error *err);
