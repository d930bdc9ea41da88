/* recorder/commands/gate/baseline.h: the JSON file that holds stored runs, for several benchmarks
 * by name.
 */
#pragma once
#include "recorder/commands/gate/result.h"

/* A figure's stored values are its `now`. */
struct benchmark {
	struct conditions conditions;
	struct figure_list figures;
};

void benchmark_done(struct benchmark *benchmark);

/* `ret` starts zeroed, and needs benchmark_done() after a failure too. */
int baseline_load(const char *path, const char *name, struct benchmark *ret, struct error *err);

/* Gives an object whose keys are the names of the benchmarks. */
int baseline_list(const char *path, json_t **ret, struct error *err);

/* Fails as baseline_save() would, before any time is spent on runs. */
int baseline_check_save(const char *path, struct error *err);

/* Adds or replaces the result's benchmark, and keeps the others. A file that is not a baseline is
 * never overwritten. Several processes may save to one file at once. */
int baseline_save(const char *path, const struct gate_result *result, struct error *err);
