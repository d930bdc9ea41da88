/* recorder/sideband/sideband_options.h: the options that say what sideband is written. */
#pragma once
#include "common/error.h"
#include "common/sideband_kinds.h"

/* What --synth chooses from. */
enum synth_part {
	SYNTH_TASKS = 1,
	SYNTH_MAPPINGS = 2,
	SYNTH_CGROUPS = 4,
	SYNTH_ALL = SYNTH_TASKS | SYNTH_MAPPINGS | SYNTH_CGROUPS,
};

/* Zeroed means nothing was given. */
struct sideband_options {
	unsigned kinds_left_out;
	bool no_prune;
	unsigned synth_left_out;
	bool tail_synthesize;
	bool no_buildid;              /* -B */
	enum choice no_buildid_cache; /* -N */
	bool buildid_all;
	const char *buildid_dir;
	uint64_t buildid_cache_size;
	bool buildid_cache_evict;
	const char *vmlinux;
	bool embed_symbols;
	uint64_t embed_memory;
};

static inline unsigned sideband_kinds_written(const struct sideband_options *options)
{
	return SIDEBAND_ALL & ~options->kinds_left_out;
}
