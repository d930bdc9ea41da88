/* recorder/sideband/sideband.h: all that makes a live capture's samples resolvable, as the capture
 * loop sees it: synthesis from /proc, the filter, pruning and build ids. */
#pragma once
#include "common/feature_set.h"
#include "common/json.h"
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/host/target.h"
#include "recorder/sideband/sideband_options.h"

/* Everything here is borrowed until sideband_free(). */
struct sideband_setup {
	const struct sideband_options *options;
	const struct target *target;
	const struct schema *schema;
	bool pipe;      /* features cannot follow the data, so build ids must travel in records */
	bool segmented; /* stage_segment() will be called, and each file must stand alone */
};

struct sideband;

/* The kinds that the kernel must send: those to be written, and any that the stages need. */
unsigned sideband_kinds_asked(const struct sideband_options *options);

/* Builds the stages, which hand on to `next`. Says in one line what the options cost in names. */
int sideband_new(const struct sideband_setup *setup, struct stage *next, struct sideband **ret,
		 struct error *err);
void sideband_free(struct sideband *sideband); /* takes NULL; leaves `next` alone */

/* The first of the stages. */
struct stage *sideband_stage(struct sideband *sideband);

/* The tasks, as they were at the horizon of the last round that came through the stages. */
const struct task_table *sideband_tasks(const struct sideband *sideband);

/* Describes what existed before the capture: the kernel's text, then whatever the options and the
 * target call for. Call it once, when the tracking event is on and before the first drain. It
 * blocks; no sampling has begun unless the target is running tasks. `unwinder`, unless NULL,
 * gets the same scan of /proc, with all mappings whatever the options leave out of the file. */
int sideband_start(struct sideband *sideband, struct stage *unwinder, struct error *err);

/* The tracking event has lost records, so what is known of the tasks is stale. */
void sideband_lost(struct sideband *sideband);

/* While muted, records and rounds only advance what is known of the tasks, and nothing is handed
 * on. To write again, unmute and call stage_segment(). */
void sideband_mute(struct sideband *sideband, bool muted);

/* For a flush after which the capture goes on: it then keeps the rings waiting 50 ms at most. */
void sideband_hurry(struct sideband *sideband, bool hurried);

/* Whether the rings should be drained soon after records come, so that images can be opened while
 * their processes live. */
bool sideband_needs_prompt_drain(const struct sideband *sideband);

/* Brings BUILD_ID up to date for the file being written. Called before each checkpoint and each
 * finish, without blocking. Returns whether it changed. */
bool sideband_features(struct sideband *sideband, struct features *features);

/* Whether the file's VERSION must say that it is pruned. */
bool sideband_is_pruned(const struct sideband *sideband);

/* Whether the latest image to be copied did not fit, and how many were deleted to make room. */
bool sideband_cache_is_full(const struct sideband *sideband);
uint64_t sideband_cache_evictions(const struct sideband *sideband);

/* Says its lines of the closing report, and gives the summary's "sideband" object. */
void sideband_report(const struct sideband *sideband);
json_t *sideband_summary(const struct sideband *sideband);
