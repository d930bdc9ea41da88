/* recorder/commands/gate/explain.h: --explain, which finds the functions behind a regression.
 * It runs after the verdict, and never changes it: what goes wrong here becomes a warning. */
#pragma once
#include "recorder/commands/gate/valgrind.h"

/* Makes the folder, so that a bad one is refused before any run. */
int explain_prepare(const char *folder, struct error *err);

/* Takes the stacks of each figure that regressed, or with --save of each figure of a gate that
 * passed: from `valgrind`, or else by recording. It fails only on a signal. */
int explain_take(struct launcher *launcher, struct valgrind *valgrind, struct gate_result *result,
		 struct error *err);

/* Reads those recordings. A capture names the files that are read, so this gives up lrec's
 * privileges for good. */
void explain_read(const struct gate_options *options, struct gate_result *result);

/* Reads the debug information of the places so far, and warns in `result`. Returns 0 or -ENOMEM. */
int explain_read_places(struct places *places, struct gate_result *result);
