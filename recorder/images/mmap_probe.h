/* recorder/images/mmap_probe.h: what this kernel writes in MMAP2 records, found out by mapping a
 * file under a dummy event. Any thread may call. */
#pragma once
#include "common/image_id.h"

/* The device, inode and generation that a mapping of `fd` gets. Returns 0 or -errno. */
int mmap_probe_file(int fd, union file_identity *ret);

/* CLOCK_MONOTONIC less the clock of an event that names none, which no call reads. The result is
 * never too low. Returns 0 or -errno. */
int mmap_probe_clock(uint64_t *ret);

/* Whether attr.build_id works, and is safe to ask for unbidden. Some kernels leave its flag on the
 * records that they write next, which ruins the names of every other profiler that is running. */
bool mmap_probe_build_ids(void);
