/* recorder/engine/pipeline.h: the way of a record from the rings to the file: which stages there
 * are, in what order, and what each must be told when a file begins or ends. It decides no times.
 */
#pragma once
#include "recorder/engine/copy_choice.h"
#include "recorder/engine/drain.h"
#include "recorder/engine/figures.h"
#include "recorder/engine/flight.h"
#include "recorder/engine/settings.h"
#include "recorder/sideband/pods.h"

/* Set the members up to `output`, and zero the rest. It owns the output, and borrows the others. */
struct pipeline {
	const struct capture_settings *settings;
	const struct plan *plan;
	struct counters *counters;
	struct loop *loop;
	struct hooks *hooks;
	struct output *output;

	struct drain drain;
	struct stage switch_watch;
	struct stage switcher;    /* its segment hook goes on to the next file */
	bool ended_full;          /* the last file had reached --max-size */
	struct stage *identifier; /* or NULL */
	struct stacks *stacks;
	struct copy_choice copy_choice;
	struct stage *joiner;    /* of deferred call chains, or NULL */
	struct off_cpu *off_cpu; /* or NULL */
	struct stage *unwinder;  /* or what stands in its place */
	bool round_wanted;       /* at once */
	struct embed *embed;     /* or NULL */
	uint64_t names_since;    /* the flight recorder holds no older sample */
	struct flight *flight;
	struct sideband *sideband;
	struct pods *pods;       /* NULL unless samples have cgroups */
	struct stage *compactor; /* or NULL */

	bool switch_wanted;       /* whoever wants a new file sets it, and a switch clears it */
	uint64_t *losses_written; /* by plan index: what LOST_SAMPLES records have said so far */
	bool all_loss_told;       /* see counters_untold_loss() */
};

/* Builds the stages, and starts the output. On failure too, call pipeline_done(). */
int pipeline_open(struct pipeline *pipeline, const struct target *target, struct error *err);
void pipeline_done(struct pipeline *pipeline);

/* Describes what existed before the capture. Call it once, before the first drain. It blocks. */
int pipeline_start(struct pipeline *pipeline, struct error *err);

/* As counters_enable() and counters_disable(), and tells the stages. */
int pipeline_set_enabled(struct pipeline *pipeline, const char *name, bool enabled,
			 struct error *err);

/* Stops every event for good. */
int pipeline_stop(struct pipeline *pipeline, struct error *err);

/* One round, of about `budget` bytes at most. */
int pipeline_drain(struct pipeline *pipeline, uint64_t budget, struct error *err);

/* Whether the rings should be drained soon after records come. An image in a container, or one that
 * is deleted, can be opened only while its process lives, and only a sample shows that it is
 * wanted. */
bool pipeline_wants_early_drain(const struct pipeline *pipeline);

/* Begins a checkpoint, if the file has anything new or `always`. */
int pipeline_checkpoint(struct pipeline *pipeline, bool always, struct error *err);

/* With --compact: writes what has been folded so far. */
int pipeline_end_interval(struct pipeline *pipeline, struct error *err);

/* Ends the file and begins the next. The output must be settled. */
int pipeline_switch(struct pipeline *pipeline, struct outcome *outcome, struct error *err);

/* Hands the output all that the rings and the stages still hold. */
int pipeline_flush(struct pipeline *pipeline, struct error *err);

/* Free the result with figures_done(). */
int pipeline_figures(struct pipeline *pipeline, const struct outcome *outcome, struct figures *ret,
		     struct error *err);
