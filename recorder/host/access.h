/* recorder/host/access.h: what this host lets lrec do, and the commands that make it allow more.
 * Refusals and `lrec doctor` share these, so that both print the same fix. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

/* The highest kernel.perf_event_paranoid that allows each thing without a capability. */
enum paranoid_level {
	PARANOID_TRACEPOINT_DATA = -1,
	PARANOID_CPUS,
	PARANOID_KERNEL,
	PARANOID_OWN_TASKS,
};

/* kernel.perf_event_paranoid, or the kernel's default if it cannot be read. */
int access_paranoid(void);

/* The name of the container runtime that lrec runs under, or NULL. */
const char *access_container(void);

bool access_has_seccomp(void);

/* Explains the errno of a host where no event at all opens. The fix allows `level`. */
int access_refuse_any_event(int code, enum paranoid_level level, struct error *err);

/* These append a fix as lines of the form "purpose: command". */
void access_fix_capabilities(struct buf *out);
void access_fix_paranoid(struct buf *out, enum paranoid_level level);
void access_fix_refusal(struct buf *out, enum paranoid_level level); /* sudo, and both of those */
void access_fix_locked_memory(struct buf *out, uint64_t bytes_per_cpu);

/* Makes room for `count` more descriptors, or says how many are needed. */
int access_reserve_descriptors(size_t count, struct error *err);
