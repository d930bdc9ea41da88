/* recorder/commands/gate/markers.h: the two files that a command opens to begin and end a region.
 * Opening a file is something that every language can do. lrec holds a lease on each, so the kernel
 * makes the opener wait, and sends lrec SIGUSR2, until lrec has taken its counts. */
#pragma once
#include "recorder/commands/gate/region.h"
#include "recorder/commands/gate/scratch.h"

enum marker {
	MARKER_BEGIN,
	MARKER_END,
	MARKER_COUNT
};

extern const char *const marker_variables[MARKER_COUNT];

struct markers {
	struct scratch folder;
	int leases[MARKER_COUNT];
	bool inside;
};

#define MARKERS_INIT                 \
	{                            \
		.leases = { -1, -1 } \
	}

/* Makes the files. Opening them does nothing until they are armed. */
int markers_open(struct markers *markers, struct error *err);
void markers_done(struct markers *markers);

struct scratch_path marker_path(const struct markers *markers, enum marker marker);

/* Around each run that is to have a region. */
int markers_arm(struct markers *markers, struct error *err);
void markers_disarm(struct markers *markers);

/* Lets go whoever is waiting at a marker, after calling `edge`. */
int markers_tend(struct markers *markers, region_edge_fn *edge, void *context, struct error *err);
