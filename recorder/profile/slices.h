/* recorder/profile/slices.h: an event's history, cut into equal slices of time. */
#pragma once
#include "recorder/profile/rows.h"

#define SLICES_MAX 10000

struct slice {
	uint64_t from, weight;
	struct row top; /* its label is NULL if the slice is empty */
};

/* A zeroed one is empty. */
struct slices {
	struct slice *items;
	size_t count;
	uint64_t heaviest;
};

/* `wanted`, or for 0 a round width that gives a screenful. Each of those is a multiple of those
 * that the profile had while it was shorter. */
uint64_t slice_width(const struct profile *profile, uint64_t wanted);
uint64_t slice_count(const struct profile *profile, uint64_t width);

/* Moves samples to the start of their slice, joins those of one stack there, and sorts them by
 * time. It keeps the history of a long capture small. */
void history_thin(struct sample_history *history, uint64_t width);

/* Returns 0 or -ENOMEM. */
int slices_make(struct slices *slices, const struct view *view, const struct profile_event *event);
void slices_done(struct slices *slices);

/* The slice as --time takes it. */
struct slice_text {
	char text[96];
};

struct slice_text format_slice(const struct profile *profile, uint64_t from, uint64_t width);
