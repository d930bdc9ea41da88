/* recorder/images/mapping_check.h: finds out which image each of some recent MMAP2 records meant,
 * for identify.h. This blocks. One thread at a time uses a check. */
#pragma once
#include <sys/types.h>

#include "common/schema.h"
#include "recorder/images/image.h"

#define CHECK_ROOTS_MAX 256

/* Set the first two, and zero the rest. It holds no memory between runs. */
struct mapping_check {
	struct schema_event event; /* for the records' times alone */
	bool keeps_inodes;

	uint64_t clock_offset, clock_read_at; /* CLOCK_MONOTONIC less the records' clock */

	/* A container's short-lived programs are found through one that lives on. */
	struct container_root {
		uint64_t key; /* of its mount namespace and its folder */
		pid_t pid;
		uint64_t since; /* when that started, by the wall clock */
	} roots[CHECK_ROOTS_MAX];
	size_t root_count;
	uint64_t next_scan; /* on CLOCK_MONOTONIC */
};

/* Changes each record of a batch in place. One whose file lrec may not read is left as it is. */
void mapping_check_run(struct mapping_check *check, void *records, size_t size);
