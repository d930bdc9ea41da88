/* recorder/events/event_options.h: the options that choose events and what their samples hold. */
#pragma once
#include "recorder/cli/option.h"

/* Zeroed means nothing was given. */
struct event_options {
	uint64_t frequency; /* -F */
	uint64_t period;    /* -c */
};

extern const struct option_group event_option_group;    /* which events */
extern const struct option_group sampling_option_group; /* how often, and what a sample holds */

void event_options_done(struct event_options *options);
