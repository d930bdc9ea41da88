/* recorder/engine/capture_options.h: the options that steer a running capture, and its reports. */
#pragma once
#include "common/error.h"
#include "common/loop.h"
#include "recorder/host/thread_spec.h"

/* -D */
struct delay {
	bool delayed;           /* events start disabled */
	uint64_t *toggles;      /* when they go on, off, on... in ns from the start */
	size_t count, capacity; /* an even count ends the recording at the last */
};

/* Zeroed means nothing was given. */
struct capture_options {
	uint64_t duration_ns;
	struct delay delay;
	const char *control;
	int ready_fd_plus_one;
	bool exit_with_parent;

	enum loop_kind io;
	uint64_t ring_size;
	bool no_buffering;
	uint64_t realtime_priority;
	struct thread_spec threads;

	const char *summary;
	const char *metrics;
	bool fail_on_loss;
};
