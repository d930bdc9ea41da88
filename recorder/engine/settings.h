/* recorder/engine/settings.h: all that says what a capture is to do. */
#pragma once
#include "recorder/engine/capture_options.h"
#include "recorder/events/plan.h"
#include "recorder/output/output_options.h"
#include "recorder/sideband/sideband_options.h"
#include "recorder/stacks/stacks.h"

#define LABELS_MOST 24 /* with lrec's own, the 30 that a profile store takes */
#define LABEL_KEY_MOST 128

struct fleet_options {
	const char *labels[LABELS_MOST]; /* KEY=VALUE, up to the first NULL */
	const char *kubelet_logs;
};

/* Zeroed means the defaults, once `output` is settled. Strings are borrowed. */
struct capture_settings {
	struct event_options events;
	struct target_options target;
	struct sideband_options sideband;
	struct stacks_options stacks;
	struct output_options output;
	struct capture_options capture;
	struct fleet_options fleet;
	char *const *command;      /* the program to run; NULL without one */
	char *const *command_line; /* the words that the file's CMDLINE has after lrec's path */
};

/* What the settings mean for the attrs. */
struct plan_scope capture_scope(const struct capture_settings *settings,
				const struct target *target);
void capture_settings_done(struct capture_settings *settings);
