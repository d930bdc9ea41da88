#include <liburing.h>
#include <poll.h>

#include "common/loop_backend.h"

#define QUEUE_SIZE 64
#define COMPLETION_QUEUE_SIZE 1024 /* an overflow loses nothing, but ends multishot polls */

/* The kernel's values, for headers older than Linux 6.1. */
#define SETUP_COOP_TASKRUN (1U << 8)
#define SETUP_SINGLE_ISSUER (1U << 12)
#define SETUP_DEFER_TASKRUN (1U << 13)

/* A completion's tag is a request's address, or a watch (which is odd), or nothing of interest. */
#define TAG_IGNORED 0

struct uring {
	struct io_uring ring;
	bool multishot;
};

static uint64_t watch_tag(int fd, uint32_t serial)
{
	return (uint64_t)serial << 32 | (uint64_t)fd << 1 | 1;
}

int uring_new(struct uring **ret)
{
	/* Best first. Without DEFER_TASKRUN each completion interrupts the thread like a signal. */
	static const unsigned choices[] = { SETUP_SINGLE_ISSUER | SETUP_DEFER_TASKRUN,
					    SETUP_COOP_TASKRUN, 0 };
	AUTO_FREE struct uring *uring = calloc(1, sizeof(*uring));
	int rc = -EINVAL;

	if (!uring)
		return -ENOMEM;
	for (size_t i = 0; i < ARRAY_SIZE(choices) && rc == -EINVAL; i++) {
		struct io_uring_params params = { .flags = choices[i] | IORING_SETUP_CQSIZE,
						  .cq_entries = COMPLETION_QUEUE_SIZE };

		rc = io_uring_queue_init_params(QUEUE_SIZE, &uring->ring, &params);
	}
	if (rc < 0)
		return rc;
	/* Workers that are threads (Linux 5.12) imply every operation that is used here, and they
	 * are what lets a poll of a signalfd see this process's signals. */
	if (!(uring->ring.features & IORING_FEAT_NATIVE_WORKERS)) {
		io_uring_queue_exit(&uring->ring);
		return -EOPNOTSUPP;
	}
	uring->multishot = true;
	*ret = TAKE(uring);
	return 0;
}

void uring_free(struct uring *uring)
{
	if (uring)
		io_uring_queue_exit(&uring->ring);
	free(uring);
}

/* Makes sure that the next `count` calls of io_uring_get_sqe() succeed. */
static int make_room(struct uring *uring, unsigned count)
{
	if (io_uring_sq_space_left(&uring->ring) < count)
		TRY(io_uring_submit(&uring->ring));
	return io_uring_sq_space_left(&uring->ring) < count ? -EBUSY : 0;
}

int uring_watch(struct uring *uring, int fd, uint32_t serial)
{
	TRY(make_room(uring, 1));

	struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);

	io_uring_prep_poll_add(entry, fd, POLLIN);
	entry->len = uring->multishot ? IORING_POLL_ADD_MULTI : 0;
	entry->user_data = watch_tag(fd, serial);
	return 0;
}

void uring_unwatch(struct uring *uring, int fd, uint32_t serial)
{
	if (make_room(uring, 1) < 0)
		return; /* the poll stays, and its serial no longer matches */

	struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);

	io_uring_prep_rw(IORING_OP_POLL_REMOVE, entry, -1, NULL, 0, 0);
	entry->addr = watch_tag(fd, serial);
	entry->user_data = TAG_IGNORED;
}

int uring_submit(struct uring *uring, struct loop_request *request)
{
	TRY(make_room(uring, 1));

	struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);

	if (request->kind == LOOP_WRITE)
		io_uring_prep_write(entry, request->fd, request->data,
				    (unsigned)MIN(request->size, GIB), request->offset);
	else
		io_uring_prep_fallocate(entry, request->fd, 0, (off_t)request->offset,
					(off_t)request->size);
	entry->user_data = (uintptr_t)request;
	return 0;
}

static int complete_request(struct uring *uring, struct loop_request *request, int result)
{
	if (result != -EAGAIN && result != -EINTR) {
		request->done(request, result);
		return 0;
	}
	/* The descriptor is one that does not block: write again once it has room. */
	TRY(make_room(uring, 2));

	struct io_uring_sqe *entry = io_uring_get_sqe(&uring->ring);

	io_uring_prep_poll_add(entry, request->fd, POLLOUT);
	entry->flags |= IOSQE_IO_LINK;
	entry->user_data = TAG_IGNORED;
	return uring_submit(uring, request);
}

static int complete_watch(struct loop *loop, uint64_t tag, int result, bool goes_on)
{
	int fd = (int)((uint32_t)tag >> 1);
	uint32_t serial = (uint32_t)(tag >> 32);

	if (result == -EINVAL)
		loop->uring->multishot = false;
	else if (result != -ECANCELED)
		loop_dispatch(loop, fd, serial, result < 0 ? POLLERR : (unsigned)result);
	if (goes_on || loop->watchers[fd].serial != serial)
		return 0;
	return uring_watch(loop->uring, fd, serial);
}

static int submit_and_wait(struct io_uring *ring, uint64_t timeout_ns)
{
	struct __kernel_timespec timeout = { (long long)(timeout_ns / NS_PER_SEC),
					     (long long)(timeout_ns % NS_PER_SEC) };
	struct __kernel_timespec *limit = timeout_ns == LOOP_FOREVER ? NULL : &timeout;
	struct io_uring_cqe *first;

#ifdef IORING_SETUP_SUBMIT_ALL /* liburing 2.2 */
	return io_uring_submit_and_wait_timeout(ring, &first, 1, limit, NULL);
#else
	TRY(io_uring_submit(ring));
	return io_uring_wait_cqes(ring, &first, 1, limit, NULL);
#endif
}

int uring_wait(struct loop *loop, uint64_t timeout_ns)
{
	struct io_uring *ring = &loop->uring->ring;
	struct io_uring_cqe *entry;
	int rc = submit_and_wait(ring, timeout_ns);

	if (rc < 0 && rc != -ETIME && rc != -EINTR && rc != -EBUSY && rc != -EAGAIN)
		return rc;
	while (io_uring_cq_ready(ring) && io_uring_peek_cqe(ring, &entry) == 0) {
		uint64_t tag = entry->user_data;
		int result = entry->res;
		bool goes_on = entry->flags & IORING_CQE_F_MORE;

		io_uring_cqe_seen(ring, entry);
		if (tag & 1)
			TRY(complete_watch(loop, tag, result, goes_on));
		else if (tag != TAG_IGNORED)
			TRY(complete_request(loop->uring, (struct loop_request *)(uintptr_t)tag,
					     result));
	}
	return 0;
}
