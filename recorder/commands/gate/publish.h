/* recorder/commands/gate/publish.h: putting a gate's outcome on the terminal and into its files, so
 * that CI never shows an earlier job's. */
#pragma once
#include "recorder/commands/gate/options.h"

/* Fails as publish() would, before any time is spent on runs. */
int publish_check(const struct gate_options *options, struct error *err);

/* A report that fails is said, and does not stop the others. Returns whether all were written. */
bool publish(const struct gate_options *options, const struct gate_outcome *outcome);

/* After a mistake on the command line, which may have misplaced any name: replaces only those files
 * that hold an earlier report of the same kind. */
void publish_mistake(const struct gate_options *options, const struct error *mistake);
