/* common/loop.h: one place to wait for descriptors, writes and time.
 * It runs on one io_uring, or on poll with a worker that calls pwrite. One thread uses a loop, and
 * every callback runs on it, inside loop_wait(). */
#pragma once
#include <sys/types.h>

#include "common/worker.h"

enum loop_kind {
	LOOP_AUTO, /* io_uring where it is allowed, otherwise LOOP_SYNC */
	LOOP_URING,
	LOOP_SYNC,
};

struct loop;

/* `events` are poll's. Being called does not prove that anything is ready, and a descriptor that
 * stays ready may not be reported again: read until it would block. After POLLHUP, POLLERR or
 * POLLNVAL the descriptor is no longer watched. */
typedef void loop_ready_fn(void *context, int fd, unsigned events);

enum loop_request_kind {
	LOOP_WRITE,   /* may be short */
	LOOP_RESERVE, /* fallocate `size` bytes at `offset` */
	LOOP_CALL,    /* `call`, which may block, on a worker */
};

#define LOOP_NO_OFFSET UINT64_MAX /* for a pipe */

/* The request and its data belong to the loop until `done`. Requests may finish in any order. */
struct loop_request {
	enum loop_request_kind kind;
	int fd;
	const void *data;
	size_t size;
	uint64_t offset;
	int (*call)(struct loop_request *request);
	void (*done)(struct loop_request *request, ssize_t result); /* bytes, or -errno */

	/* Of a write to a pipe that a worker has not finished: the bytes so far. Otherwise 0. */
	_Atomic size_t moved;

	/* The loop's own. */
	struct job job;
	ssize_t result;
};

int loop_new(enum loop_kind kind, struct loop **ret, struct error *err);

/* No request may be in flight. Takes NULL. */
void loop_free(struct loop *loop);

/* LOOP_URING or LOOP_SYNC. */
enum loop_kind loop_kind(const struct loop *loop);

/* Why LOOP_AUTO did not take io_uring: an errno, or 0. */
int loop_uring_refusal(const struct loop *loop);

/* Waits for `fd` to be readable. Unwatch it before closing it. */
int loop_watch(struct loop *loop, int fd, loop_ready_fn *ready, void *context, struct error *err);
void loop_unwatch(struct loop *loop, int fd);

/* Collects the worker's jobs as they finish. Unwatch worker_fd() before freeing it. */
int loop_watch_worker(struct loop *loop, struct worker *worker, struct error *err);

/* Queues a request; it starts by the next loop_wait(). */
void loop_submit(struct loop *loop, struct loop_request *request);

#define LOOP_FOREVER UINT64_MAX

/* Waits until something happens or `timeout_ns` passes, and runs the callbacks. */
int loop_wait(struct loop *loop, uint64_t timeout_ns, struct error *err);
