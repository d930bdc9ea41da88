/* recorder/sideband/sideband_options.h: the options that say what sideband is written. */
#pragma once
#include "recorder/cli/option.h"
#include "recorder/sideband/kinds.h"

/* Zeroed means nothing was given. */
struct sideband_options {
	unsigned kinds_left_out;
};

extern const struct option_group sideband_option_group;

static inline unsigned sideband_kinds_written(const struct sideband_options *options)
{
	return SIDEBAND_ALL & ~options->kinds_left_out;
}
