/* tests/unit/planning.h: plans made from command lines, on hosts that exist only as files. */
#pragma once
#include "recorder/events/plan.h"

struct planning {
	struct target target;
	struct plan_scope scope;
	struct plan plan;
	struct error err;
};

enum fixture_host {
	HOST_PLAIN,  /* one core PMU, two memory controllers, and a few oddities */
	HOST_HYBRID, /* cpu_atom (type 10, CPUs 4-7) and cpu_core (type 4, CPUs 0-3) */
};

/* Starts afresh, with a command as the target and all sideband. The result is static. */
struct planning *planning_on(enum fixture_host host);

/* Plans the event options in `line`, which is split at spaces, in place of the last plan. */
int planning_try(struct planning *planning, const char *line);

/* These fail the test unless the line is taken, or refused with `part` in the message or hint. */
const struct event *planned(struct planning *planning, const char *line);
void assert_refused(struct planning *planning, const char *line, const char *part);

/* The names of the events, but for the tracking one, with spaces between. */
const char *planned_names(struct planning *planning, const char *line);
