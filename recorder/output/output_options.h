/* recorder/output/output_options.h: the options that say where a capture goes, in what parts. */
#pragma once
#include "common/error.h"

struct switch_triggers {
	bool on_signal;
	bool on_event; /* set by the caller: some event has `switches_output` */
	uint64_t size;
	uint64_t interval_ns;
};

struct compression_choice {
	bool given;
	int level; /* as in struct writer_options */
};

/* --compact implies -z. */
void compression_follow_compact(struct compression_choice *choice, uint64_t compact_ns);

/* Zeroed means nothing was given. */
struct output_options {
	const char *path;
	struct compression_choice compression;
	uint64_t compact_ns; /* the interval of --compact, or 0 */
	unsigned workers;    /* set by the caller, from --threads; 0 if it was not given */
	uint64_t max_size;
	uint64_t checkpoint_ns; /* UINT64_MAX for none */
	bool fsync;

	struct switch_triggers triggers;
	bool overwrite;
	bool timestamp_name;
	uint64_t max_files;
	uint64_t max_total;
	const char *hook, *ship;
	uint64_t ship_timeout_ns;
	bool measures_disk; /* set by the caller: figures of the segments on disk are wanted */

	bool pipe; /* derived: the path names a stream */
};

/* Fills in the defaults, looks at what the path names, and refuses what cannot go together. */
int output_options_settle(struct output_options *options, struct error *err);

/* Whether --switch-output or its event form was given. */
bool output_options_switching(const struct output_options *options);

/* Whether there can be several files, each of which must stand alone. */
bool output_options_segmented(const struct output_options *options);

/* Whether the last file too is renamed with a time stamp. */
bool output_options_stamped(const struct output_options *options);
