/* recorder/output/keeper.h: what becomes of a finished file: its hook, its mark, its deletion.
 * keeper_tidy() and keeper_make_room() block, on a worker. keeper_begin() comes before such a job
 * on the main thread, and keeper_end() after it. */
#pragma once
#include "recorder/output/hooks.h"
#include "recorder/output/retention.h"

struct segment_figures {
	uint64_t deleted;
	uint64_t deleted_unshipped; /* before a hook had succeeded on them */
	uint64_t deleted_for_room;

	/* On the disk at the last tidying. */
	uint64_t count, bytes;
	uint64_t unshipped;
	uint64_t oldest_unshipped_ns; /* on the wall clock, or 0 */
};

/* What has happened to a segment since the last tidying. */
struct segment_news {
	uint64_t stamp;
	enum {
		NEWS_WRITTEN,
		NEWS_SHIPPED,
		NEWS_NOT_SHIPPED
	} what;
};

struct keeper {
	const struct output_options *options;
	struct hooks *hooks;
	struct segment_figures figures;
	struct buf news;
	bool said_unmarked;

	/* During a job, the worker has these. */
	struct buf news_taken;
	bool caught_up;             /* with the folder and that news */
	struct inventory inventory; /* zeroed if no option needs one */
	struct retention retention;
	uint64_t next_to_ship; /* a stamp, or 0 */
	uint64_t unmarked;     /* the stamp of one whose mark was refused */
	int unmarked_cause;
	struct error failure;
};

/* Set the first two members, and zero the rest. It may be opened again, under another path.
 * On failure too, call keeper_done(). */
int keeper_open(struct keeper *keeper, const char *output_path, struct error *err);
void keeper_done(struct keeper *keeper);

/* Whether any option asks for tidying. */
static inline bool keeper_has_work(const struct keeper *keeper)
{
	return keeper->inventory.prefix;
}

/* Whether a write that finds the disk full should wait for keeper_make_room(). */
bool keeper_can_make_room(const struct keeper *keeper);

/* Each of these wants a tidying after it. */
void keeper_file_finished(struct keeper *keeper, const char *path);
void keeper_hook_ended(struct keeper *keeper, const char *path, bool succeeded);

void keeper_begin(struct keeper *keeper);
void keeper_tidy(struct keeper *keeper);

/* Returns whether a segment was deleted. */
bool keeper_make_room(struct keeper *keeper);

/* Says and counts what was done. With `may_ship`, hands --ship its next segment. */
void keeper_end(struct keeper *keeper, bool may_ship);
