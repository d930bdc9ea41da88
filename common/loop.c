#include <fcntl.h>
#include <poll.h>

#include "common/buf.h"
#include "common/loop_backend.h"

static void collect(void *context, int fd UNUSED, unsigned events UNUSED)
{
	worker_collect(context);
}

int loop_watch_worker(struct loop *loop, struct worker *worker, struct error *err)
{
	return loop_watch(loop, worker_fd(worker), collect, worker, err);
}

static int choose_backend(struct loop *loop, enum loop_kind kind, struct error *err)
{
	int rc = kind == LOOP_SYNC ? 0 : uring_new(&loop->uring);

	loop->uring_refusal = -rc;
	if (rc == 0 || kind == LOOP_AUTO)
		return 0;
	rc = error_set(err, -rc, "cannot set up io_uring");
	error_hint(err, "seccomp, kernel.io_uring_disabled or an old kernel refuses it; --io=sync "
			"records the same without it");
	return rc;
}

int loop_new(enum loop_kind kind, struct loop **ret, struct error *err)
{
	struct loop *loop = calloc(1, sizeof(*loop));

	if (!loop)
		return error_no_memory(err);

	int rc = choose_backend(loop, kind, err);

	if (rc == 0)
		rc = worker_new("lrec-write", &loop->worker, err);
	if (rc == 0)
		rc = loop_watch_worker(loop, loop->worker, err);
	if (rc < 0)
		loop_free(loop);
	else
		*ret = loop;
	return rc;
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	worker_free(loop->worker);
	uring_free(loop->uring);
	free(loop->watchers);
	free(loop->polled);
	free(loop);
}

enum loop_kind loop_kind(const struct loop *loop)
{
	return loop->uring ? LOOP_URING : LOOP_SYNC;
}

int loop_uring_refusal(const struct loop *loop)
{
	return loop->uring_refusal;
}

int loop_watch(struct loop *loop, int fd, loop_ready_fn *ready, void *context, struct error *err)
{
	/* Waiting must need no memory: it is how writes in flight are brought to an end. */
	if (ARRAY_RESERVE(loop->watchers, loop->watcher_capacity, (size_t)fd + 1) < 0 ||
	    ARRAY_RESERVE(loop->polled, loop->polled_capacity, (size_t)fd + 1) < 0)
		return error_no_memory(err);
	loop_unwatch(loop, fd);

	struct loop_watcher *watcher = &loop->watchers[fd];
	int rc = loop->uring ? uring_watch(loop->uring, fd, watcher->serial) : 0;

	if (rc < 0)
		return error_set(err, -rc, "cannot watch a descriptor through io_uring");
	watcher->ready = ready;
	watcher->context = context;
	return 0;
}

void loop_unwatch(struct loop *loop, int fd)
{
	if (fd < 0 || (size_t)fd >= loop->watcher_capacity || !loop->watchers[fd].ready)
		return;
	if (loop->uring)
		uring_unwatch(loop->uring, fd, loop->watchers[fd].serial);
	loop->watchers[fd].ready = NULL;
	loop->watchers[fd].serial++;
}

void loop_dispatch(struct loop *loop, int fd, uint32_t serial, unsigned events)
{
	struct loop_watcher watcher = loop->watchers[fd];

	if (!watcher.ready || watcher.serial != serial)
		return;
	/* A hang-up would be reported for ever. */
	if (events & (POLLHUP | POLLERR | POLLNVAL))
		loop_unwatch(loop, fd);
	watcher.ready(watcher.context, fd, events);
}

static ssize_t write_blocking(const struct loop_request *request, size_t from, size_t size)
{
	for (;;) {
		ssize_t put =
			request->offset == LOOP_NO_OFFSET
				? write(request->fd, (const char *)request->data + from, size)
				: pwrite(request->fd, request->data, size, (off_t)request->offset);

		if (put >= 0 || (errno != EAGAIN && errno != EINTR))
			return put < 0 ? -errno : put;
		poll(&(struct pollfd){ request->fd, POLLOUT, 0 }, 1, -1);
	}
}

/* A pipeful at a time, since one large write would give no sign that a slow reader is alive. */
static ssize_t write_to_pipe(struct loop_request *request)
{
	size_t done = 0;

	while (done < request->size) {
		ssize_t put = write_blocking(request, done, MIN(request->size - done, 64 * KIB));

		if (put <= 0)
			return done ? (ssize_t)done : put;
		done += (size_t)put;
		request->moved = done;
	}
	return (ssize_t)done;
}

static void run_request(struct job *job)
{
	struct loop_request *request = CONTAINER_OF(job, struct loop_request, job);

	if (request->kind == LOOP_CALL)
		request->result = request->call(request);
	else if (request->kind == LOOP_WRITE)
		request->result = request->offset == LOOP_NO_OFFSET
					  ? write_to_pipe(request)
					  : write_blocking(request, 0, request->size);
	else
		request->result =
			fallocate(request->fd, 0, (off_t)request->offset, (off_t)request->size) < 0
				? -errno
				: 0;
}

static void finish_request(struct job *job)
{
	struct loop_request *request = CONTAINER_OF(job, struct loop_request, job);

	request->moved = 0;
	request->done(request, request->result);
}

void loop_submit(struct loop *loop, struct loop_request *request)
{
	if (loop->uring && request->kind != LOOP_CALL && uring_submit(loop->uring, request) == 0)
		return;
	request->job = (struct job){ run_request, finish_request };
	worker_submit(loop->worker, &request->job);
}

static int poll_wait(struct loop *loop, uint64_t timeout_ns)
{
	struct timespec timeout = { (time_t)(timeout_ns / NS_PER_SEC),
				    (long)(timeout_ns % NS_PER_SEC) };
	size_t count = 0;

	for (size_t fd = 0; fd < loop->watcher_capacity; fd++)
		if (loop->watchers[fd].ready)
			loop->polled[count++] = (struct pollfd){ (int)fd, POLLIN, 0 };
	if (ppoll(loop->polled, count, timeout_ns == LOOP_FOREVER ? NULL : &timeout, NULL) < 0)
		return errno == EINTR ? 0 : -errno;
	for (const struct pollfd *entry = loop->polled; entry < loop->polled + count; entry++)
		if (entry->revents)
			loop_dispatch(loop, entry->fd, loop->watchers[entry->fd].serial,
				      (unsigned)entry->revents);
	return 0;
}

int loop_wait(struct loop *loop, uint64_t timeout_ns, struct error *err)
{
	int rc = loop->uring ? uring_wait(loop, timeout_ns) : poll_wait(loop, timeout_ns);

	return rc < 0 ? error_set(err, -rc, "cannot wait through %s",
				  loop->uring ? "io_uring" : "poll")
		      : 0;
}
