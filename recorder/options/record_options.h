/* recorder/options/record_options.h: the command line of a recording. */
#pragma once
#include "recorder/engine/capture_options.h"
#include "recorder/events/plan.h"
#include "recorder/options/perf_options.h"
#include "recorder/options/perfconfig.h"
#include "recorder/output/output_options.h"
#include "recorder/sideband/sideband_options.h"
#include "recorder/stacks/stacks.h"

struct general_options {
	bool quiet;
	unsigned verbose;
	bool version;
	bool dry_run;
	bool timestamp_boundary; /* nothing reads it: the writer always stores those times */
};

/* Zeroed means nothing was given. */
struct record_options {
	struct event_options events;
	struct target_options target;
	struct sideband_options sideband;
	struct stacks_options stacks;
	struct output_options output;
	struct capture_options capture;
	struct perf_options perf;
	struct perfconfig config;
	struct general_options general;
	char **arguments; /* the whole command line, less the program */
	char **command;   /* NULL without one */
};

/* Offsets are into struct record_options. */
extern const struct option_table record_option_table;

/* As options_parse(), on top of the defaults in perf's configuration files. */
int record_options_parse(struct record_options *options, int argc, char **argv, int *ret_first,
			 struct error *err);

/* Takes the command from argv[first...], and checks the options against each other. When argv[0]
 * is "record", lrec stands in for perf, and a piped standard output is the default output. */
int record_options_settle(struct record_options *options, char **argv, int first,
			  struct error *err);
void record_options_done(struct record_options *options);

/* What the options mean for the attrs. */
struct plan_scope record_options_scope(const struct record_options *options,
				       const struct target *target);
