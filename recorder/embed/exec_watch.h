/* recorder/embed/exec_watch.h: wakes the draining thread when any process execs.
 * Rings wake it only when they fill, and a container may live for less than the time between two
 * drains. Draining often would cost more than all the rest, on a host where nothing starts. */
#pragma once
#include "common/cpuset.h"

struct exec_watch;

/* Gives NULL where whole CPUs may not be watched. */
struct exec_watch *exec_watch_new(const struct cpuset *cpus);
void exec_watch_free(struct exec_watch *watch); /* takes NULL */

/* Readable after an exec, until the next call of exec_watch_tend(). */
int exec_watch_fd(const struct exec_watch *watch);

/* Call it each round. Unless `armed`, it stays quiet after the next exec. */
void exec_watch_tend(struct exec_watch *watch, bool armed);
