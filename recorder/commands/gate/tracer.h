/* recorder/commands/gate/tracer.h: tells when a native run is inside the function of --region.
 * It traces every thread, with a breakpoint on the function's entry or, once the thread is inside,
 * on where it returns to. Unlike a uprobe, that needs no privilege. */
#pragma once
#include "recorder/commands/gate/function_finder.h"
#include "recorder/commands/gate/region.h"
#include "recorder/host/command.h"

struct tracer;

/* `command` is held before its exec. `edge` is called as the first thread enters, and as the last
 * leaves. `ret` needs tracer_free() after a failure too. */
int tracer_attach(pid_t command, struct function_finder *finder, region_edge_fn *edge,
		  void *context, struct tracer **ret, struct error *err);

/* Sees to each thread that has stopped, and collects the command's status. Call it on SIGCHLD. */
int tracer_tend(struct tracer *tracer, struct command *command, struct error *err);

/* Whether some thread ended while it was inside. */
bool tracer_missed_return(const struct tracer *tracer);

/* Lets go of what is still running. Takes NULL. */
void tracer_free(struct tracer *tracer);
