/* recorder/commands/profile/options.h: the command line of `lrec profile`. Strings are borrowed
 * from argv.
 */
#pragma once
#include "recorder/cli/option.h"
#include "recorder/profile/gather.h"
#include "recorder/profile/narrow.h"
#include "recorder/profile/view.h"

enum export_kind {
	EXPORT_FLAME_GRAPH,
	EXPORT_FOLDED,
	EXPORT_PPROF,
	EXPORT_SPEEDSCOPE,
	EXPORT_COUNT
};

struct source_options {
	enum choice inlined;
	const char *function;
	const char *servers;         /* or NULL */
	struct source_limits limits; /* 0 for the default */
};

struct profile_options {
	struct text_list inputs, bases;
	struct sample_choice choice;
	struct narrowing narrowing;
	struct file_choice files;
	struct time_request base_time;
	struct pprof_limits pprof_limits;
	enum ordering order;
	enum view_form form;
	enum choice short_names;
	uint64_t top;
	bool json, quiet, normalize;
	const char *cache;
	struct source_options source;
	const char *exports[EXPORT_COUNT];
};

/* Fills in the defaults too. Gives OPTIONS_SHOWED_HELP after --help. */
int profile_options_parse(struct profile_options *options, int argc, char **argv,
			  struct error *err);

/* Refuses an export that would replace one of these captures. */
int profile_options_check(const struct profile_options *options, const struct capture_set *set,
			  struct error *err);
void profile_options_done(struct profile_options *options);
