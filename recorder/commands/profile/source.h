/* recorder/commands/profile/source.h: the options that need debug information, and which outputs
 * show what of it. */
#pragma once
#include "recorder/commands/profile/options.h"

extern const struct option_group source_option_group;

enum frame_form form_of_export(const struct profile_options *options, enum export_kind kind);
enum frame_form form_of_table(const struct profile_options *options);

/* Call it before gathering. */
int source_prepare(const struct profile_options *options, struct places *places, struct error *err);

/* After the gathering, and before the stacks are narrowed. `base` may be empty. */
int source_read_all(const struct profile_options *options, struct places *places,
		    struct profile *profile, struct profile *base, struct error *err);
