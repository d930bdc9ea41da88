/* recorder/embed/embed.h: --embed-symbols, as the capture loop sees it: the stage that finds the
 * names of the functions that samples touch, for the file's appendix. Every record passes at once.
 * It stands before all that holds records back, since a container's files go with it. Names are by
 * image and offset, or by pid and address, so no later stage can make them wrong. */
#pragma once
#include "common/feature_set.h"
#include "common/json.h"
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/embed/naming.h"
#include "recorder/host/target.h"

#define EMBED_MEMORY_DEFAULT (128 * MIB)

/* Everything here is borrowed until embed_free(). */
struct embed_setup {
	const struct schema *schema;
	const struct target *target;
	const char *cache_folder; /* for debug files; NULL is ~/.debug */
	uint64_t memory_cap;
	bool unwound; /* so users' callers are not return addresses */
};

struct embed;

/* Refuses events whose samples cannot be named. The caller sets the stage's `next`. */
int embed_new(const struct embed_setup *setup, struct embed **ret, struct error *err);
void embed_free(struct embed *embed); /* takes NULL */
struct stage *embed_stage(struct embed *embed);

/* Takes the scan of running tasks, before the first drain, and hands it to `next` too. */
struct stage *embed_preloader(struct embed *embed, struct stage *next);

/* The tracking event has lost records. */
void embed_lost(struct embed *embed);

/* Readable when the rings should be drained; or -1. */
int embed_fd(const struct embed *embed);

/* When they should be drained at the latest, on CLOCK_MONOTONIC; or UINT64_MAX. */
uint64_t embed_due(const struct embed *embed);

/* Whether a checkpoint, or the end of the file, had better wait for names that are about to come.
 * It asks for a second at most. */
bool embed_wants_time(struct embed *embed, bool file_ends);

/* Brings the appendix up to date, and returns whether it changed. It waits for 10 ms at most, or
 * for 100 ms if the file ends. */
bool embed_features(struct embed *embed, struct features *features, bool file_ends);

/* No sample older than this will be written any more. */
void embed_forget(struct embed *embed, uint64_t before);

struct embed_stats embed_stats(const struct embed *embed);

/* Says its lines of the closing report, and gives the summary's "embedded" object. */
void embed_report(const struct embed *embed);
json_t *embed_summary(const struct embed *embed);
