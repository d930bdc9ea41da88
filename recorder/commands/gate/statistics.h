/* recorder/commands/gate/statistics.h: whether one series of runs lies above another. docs/ci.md
 * gives the method. Everything here is a pure function. */
#pragma once
#include "common/base.h"

#define RUNS_MOST 1000 /* in one series; a comparison sorts every pair of runs */

/* The chance, over a whole gate, of calling a regression that is not one; and likewise a pass. */
#define GATE_RISK 0.01

/* From best to worst, so that a gate's verdict is the largest of its figures'. */
enum gate_verdict {
	VERDICT_MEASURED, /* there was nothing to decide */
	VERDICT_PASS,
	VERDICT_INCONCLUSIVE,
	VERDICT_REGRESSION,
	VERDICT_ERROR,
};

struct series {
	uint64_t *values;
	size_t count, capacity;
	bool exact; /* its count is known to repeat, so it stands for any number of runs */
};

/* In percent, or in the series' own unit. A rise from 0 is infinite in percent. */
struct change {
	double estimate; /* from one median to the other */
	double low, high;
	bool percent;
	bool bounded; /* false if the runs are too few for any interval */
};

/* The runs at which the data is looked at: `first`, then twice as many each time, up to `most`. */
struct run_schedule {
	size_t first, most;
};

/* Gives 0 or -ENOMEM. */
int series_add(struct series *series, uint64_t value);

/* Whether it has two values or more, and all are the same. */
bool series_repeats(const struct series *series);

/* Each gives 0 for an empty series. */
double series_median(const struct series *series);
uint64_t series_lowest(const struct series *series);
uint64_t series_highest(const struct series *series);

/* The look after the one at `runs`, or 0 if that was the last. */
size_t schedule_next(struct run_schedule schedule, size_t runs);

/* The share of GATE_RISK that one figure may spend at one look. */
double schedule_risk(struct run_schedule schedule, size_t figures);

/* The largest k such that, when two series of these lengths come from one distribution, the chance
 * that fewer than k of their pairs are rises is at most `risk`. Gives k, or -ENOMEM. */
int interval_rank(size_t base_count, size_t now_count, double risk);

/* The same for these series, as if they had these lengths. Against an exact one it is the sign
 * test's, and with two it is 1. */
int series_rank(const struct series *base, size_t base_count, const struct series *now,
		size_t now_count, double risk);

/* Each end of the interval is wrong with a chance of at most `risk`. Neither series may be empty.
 * Gives 0 or -ENOMEM. */
int change_between(const struct series *base, const struct series *now, bool percent, double risk,
		   struct change *ret);

/* For counts that all but repeat, where two runs are too few for ranks. False unless each series
 * has two values or more, within 0.01% of each other. */
bool change_between_steady(const struct series *base, const struct series *now, bool percent,
			   struct change *ret);

enum gate_verdict change_verdict(const struct change *change, double allowed);
