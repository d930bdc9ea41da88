/* recorder/options/record_options.h: the command line of a recording. */
#pragma once
#include "recorder/engine/settings.h"
#include "recorder/options/perf_options.h"
#include "recorder/options/perfconfig.h"

struct general_options {
	bool quiet;
	unsigned verbose;
	bool version;
	bool dry_run;
	bool timestamp_boundary; /* nothing reads it: the writer always stores those times */
};

/* Zeroed means nothing was given. */
struct record_options {
	struct capture_settings settings;
	struct perf_options perf;
	struct perfconfig config;
	struct general_options general;
};

/* Offsets are into struct record_options. */
extern const struct option_table record_option_table;

/* The defaults in perf's configuration files, for a capture that has no command line. */
void record_options_defaults(struct record_options *options);

/* As options_parse(), on top of those defaults. */
int record_options_parse(struct record_options *options, int argc, char **argv, int *ret_first,
			 struct error *err);

/* Takes the command from argv[first...], and checks the options against each other. When argv[0]
 * is "record", lrec stands in for perf, and a piped standard output is the default output. */
int record_options_settle(struct record_options *options, char **argv, int first,
			  struct error *err);
void record_options_done(struct record_options *options);
