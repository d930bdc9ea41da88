/* recorder/events/pfm.h: libpfm4, which knows the CPU vendors' event names. It is loaded at the
 * first call, since its tables would otherwise slow every start. For the main thread only.
 * Its headers define perf_event_attr for themselves, so this one names no kernel type. */
#pragma once
#include "common/error.h"

/* Fills `attr`, a zeroed union attr. With `extended`, the name may also hold libpfm4's period, freq
 * and precise. Gives -ENOENT for a name that this CPU lacks, and -ENOSYS without the library. */
int pfm_encode(const char *name, bool extended, void *attr, struct error *err);
