/* common/stage.h: one step on a record's way from its source to its sink.
 * A stage knows neither. All calls come from one thread, and must not block in a live capture.
 * A hook that is NULL passes the call on; one that is set passes it on itself. */
#pragma once
#include <sys/uio.h>

#include "common/buf.h"
#include "common/error.h"

struct stage;

struct stage_ops {
	/* A batch (see record.h), lent for the call. Records arrive in no time order. Those of time
	 * 0 were synthesized and describe the state at the start. A batch holds no FINISHED_ROUND.
	 */
	int (*records)(struct stage *stage, const void *data, size_t size, struct error *err);

	/* A round has ended: every record older than `horizon` has been handed over, bar a rare
	 * straggler, which must still be passed on. A stage that may yet hand on something older
	 * passes on a lower horizon. The writer places FINISHED_ROUND by it. */
	int (*round)(struct stage *stage, uint64_t horizon, struct error *err);

	/* No more records will come: hand on all that is held. This call may wait for workers. */
	int (*flush)(struct stage *stage, struct error *err);

	/* What is handed on from now goes to a new file that must stand alone. Comes right after a
	 * round. Hand on what the old file still needs, pass the call on, then open the new file.
	 */
	int (*segment)(struct stage *stage, struct error *err);

	/* Frees this stage alone. NULL for one that something else owns. */
	void (*free)(struct stage *stage);

	/* Optional, and only ever called on the very next stage: one sample in pieces, each a
	 * multiple of 8 bytes, the first with all the fixed fields. It spares a large record a
	 * copy. Returns false, having done nothing, if it must come through `records` after all. */
	bool (*pieces)(struct stage *stage, const struct iovec *pieces, size_t count);
};

/* Embed this in the stage's own struct. */
struct stage {
	const struct stage_ops *ops;
	struct stage *next;
};

/* Each calls the first stage from `stage` on that has the hook. A NULL stage is the end. */
int stage_records(struct stage *stage, const void *data, size_t size, struct error *err);
int stage_round(struct stage *stage, uint64_t horizon, struct error *err);
int stage_flush(struct stage *stage, struct error *err);
int stage_segment(struct stage *stage, struct error *err);

/* Hands the records in `out` to `stage`, and empties it. One that has failed is an error. */
int stage_pass(struct stage *stage, struct buf *out, struct error *err);

/* Puts `stage`, unless it is NULL, before `next`. Returns the first of the chain. */
struct stage *stage_link(struct stage *stage, struct stage *next);

/* Frees `stage` and all after it. */
void stage_free_chain(struct stage *stage);
