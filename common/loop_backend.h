/* common/loop_backend.h: what the two ways of waiting share. Private to the loop. */
#pragma once
#include "common/loop.h"

struct loop_watcher {
	loop_ready_fn *ready; /* NULL while the descriptor is not watched */
	void *context;
	uint32_t serial; /* tells this watch from earlier ones on the same number */
};

struct loop {
	struct loop_watcher *watchers; /* by descriptor */
	size_t watcher_capacity;
	struct worker *worker;
	struct uring *uring; /* NULL for LOOP_SYNC */
	int uring_refusal;
	struct pollfd *polled;
	size_t polled_capacity;
};

/* Calls the watcher of `fd`, unless the watch with that serial has ended. */
void loop_dispatch(struct loop *loop, int fd, uint32_t serial, unsigned events);

/* These return 0 or -errno. */
int uring_new(struct uring **ret);
void uring_free(struct uring *uring);
int uring_watch(struct uring *uring, int fd, uint32_t serial);
void uring_unwatch(struct uring *uring, int fd, uint32_t serial);
int uring_submit(struct uring *uring, struct loop_request *request);
int uring_wait(struct loop *loop, uint64_t timeout_ns);
