/* recorder/options/groups.h: the groups of rows that fill the modules' settings. */
#pragma once
#include "recorder/cli/option.h"

extern const struct option_group event_option_group;    /* which events */
extern const struct option_group sampling_option_group; /* how often, and what a sample holds */
extern const struct option_group field_option_group;    /* further fields and records */
extern const struct option_group stacks_option_group;
extern const struct option_group target_option_group;
extern const struct option_group fleet_option_group;
extern const struct option_group sideband_option_group;
extern const struct option_group output_option_group;
extern const struct option_group rotation_option_group;
extern const struct option_group control_option_group;
extern const struct option_group draining_option_group;
extern const struct option_group report_option_group;

/* For -z: an int. */
option_parse_fn option_compression;
option_parse_fn option_compact; /* uint64_t nanoseconds, or 0 */
