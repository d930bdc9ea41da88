/* recorder/engine/capture.h: one capture, as a function from settings to figures. It reads no
 * option and prints nothing. It takes the process's signals, so call it on the main thread, before
 * any other starts. */
#pragma once
#include "recorder/engine/run.h"

struct capture_result {
	/* Its `ending` is ENDING_NONE only after a rehearsal that worked. */
	struct outcome outcome;
	bool began;             /* otherwise nothing was sampled, run or replaced */
	struct figures figures; /* whole if it has `events` */
	struct command command;

	const struct plan *plan; /* these two are for a rehearsal */
	size_t ring_count;

	const struct signals *signals; /* still taken; NULL if they never were */
	struct session *session;       /* owns what the other members point to */
};

/* These fill `ret` whatever happens, and return the code of its failure, negated. Free it with
 * capture_result_done(). The settings are borrowed until then. */
int capture_run(const struct capture_settings *settings, const struct capture_observer *observer,
		struct capture_result *ret);

enum rehearsal {
	REHEARSE_SETTINGS, /* only checks them against each other and the host */
	REHEARSE_OPENING,  /* also opens the events and the output */
};

/* Goes the way of capture_run(), and stops before anything is sampled, run or replaced. */
int capture_rehearse(const struct capture_settings *settings, enum rehearsal how_far,
		     struct capture_result *ret);

void capture_result_done(struct capture_result *result);

/* As a subcommand returns it: the command's own, a signal to die by, or that of the failure. */
int capture_exit_status(const struct capture_result *result);
