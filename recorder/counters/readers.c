#include "recorder/counters/readers.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "common/notice.h"
#include "recorder/host/access.h"

#define COPY_SCALE 2            /* a copy's size, in rings */
#define WORTH_WAKING (32 * KIB) /* less is moved sooner than a thread wakes */
#define POPULATE_WRITE 23       /* for madvise, from Linux 5.14 */

struct ring_copy {
	struct ring_reader *reader; /* NULL if the ring has no copy */
	pthread_mutex_t lock;       /* held to move */
	struct ring kernel;
	uint8_t *data;
	struct perf_event_mmap_page control;
};

struct ring_reader {
	struct readers *readers;
	pthread_t thread;
	bool running;
	int wake_fd;
	struct pollfd *polled; /* `wake_fd`, then its rings */
	size_t polled_count, polled_capacity;
};

struct readers {
	struct ring_set *set;
	struct ring_copy *copies; /* by the ring's index */
	struct ring_reader *threads;
	size_t copy_count, thread_count;
	int fd;
	atomic_bool started, quit;
};

#define copy_for_each(copy, readers)                     \
	for (struct ring_copy *copy = (readers)->copies; \
	     copy < (readers)->copies + (readers)->copy_count; copy++)

static size_t copy_size(const struct ring_copy *copy)
{
	return COPY_SCALE * copy->kernel.size;
}

/* All or nothing, since only the head is known to lie between records. What stays behind fills the
 * kernel's ring, so all loss is still the kernel's to count. */
bool ring_fetch(struct ring_copy *copy)
{
	struct ring *kernel = &copy->kernel;

	/* The copy's head is published last, so if the two are equal no move is under way. */
	if (ring_head(kernel) == __atomic_load_n(&copy->control.data_head, __ATOMIC_ACQUIRE))
		return true;
	pthread_mutex_lock(&copy->lock);

	uint64_t at = ring_tail(kernel), head = ring_head(kernel);
	/* The acquire pairs with the draining thread's ring_release(). */
	uint64_t drained = __atomic_load_n(&copy->control.data_tail, __ATOMIC_ACQUIRE);
	bool fits = head - drained <= copy_size(copy);

	if (fits) {
		for (size_t size; at != head; at += size) {
			size_t offset = at & (kernel->size - 1);

			size = MIN(head - at, kernel->size - offset);
			memcpy(copy->data + (at & (copy_size(copy) - 1)), kernel->data + offset,
			       size);
		}
		ring_release(kernel, head);
		__atomic_store_n(&copy->control.data_head, head, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&copy->lock);
	return fits;
}

const struct ring *ring_original(const struct ring_copy *copy)
{
	return &copy->kernel;
}

/* The round that follows needs every ring, and would otherwise move the others itself. */
static void wake_others(const struct ring_reader *reader)
{
	const struct ring_reader *woken = NULL;

	copy_for_each(copy, reader->readers) if (copy->reader && copy->reader != reader &&
						 copy->reader != woken &&
						 ring_head(&copy->kernel) >=
							 ring_tail(&copy->kernel) + WORTH_WAKING)
	{
		woken = copy->reader;
		eventfd_write(woken->wake_fd, 1);
	}
}

/* Returns whether it was a ring that woke it. */
static bool await_work(struct ring_reader *reader, bool started)
{
	bool by_ring = false;

	if (poll(reader->polled, started ? reader->polled_count : 1, -1) < 0)
		return started;
	if (reader->polled->revents)
		eventfd_read(reader->wake_fd, &(eventfd_t){ 0 });
	for (size_t i = 1; i < reader->polled_count; i++) {
		by_ring |= reader->polled[i].revents != 0;
		/* A hang-up would be reported for ever. */
		if (reader->polled[i].revents & ~POLLIN)
			reader->polled[i].fd = -1;
	}
	return by_ring;
}

/* A page lies on the node that first touches it. The copy may be in use by now. */
static void take_pages(struct ring_copy *copy)
{
	size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
	volatile uint8_t *data = copy->data;

	if (madvise(copy->data, copy_size(copy), POPULATE_WRITE) == 0)
		return;
	pthread_mutex_lock(&copy->lock);
	for (size_t at = 0; at < copy_size(copy); at += page_size)
		data[at] = data[at];
	pthread_mutex_unlock(&copy->lock);
}

static void *read_rings(void *context)
{
	struct ring_reader *reader = context;
	struct readers *readers = reader->readers;

	pthread_setname_np(pthread_self(), "lrec-read");
	copy_for_each(copy, readers) if (copy->reader == reader) take_pages(copy);
	while (!readers->quit) {
		bool started = readers->started, by_ring = await_work(reader, started);

		if (by_ring)
			wake_others(reader);
		copy_for_each(copy, readers) if (started && copy->reader == reader)
			ring_fetch(copy);
		if (by_ring)
			eventfd_write(readers->fd, 1);
	}
	return NULL;
}

static int give_ring(struct ring_reader *reader, struct ring_copy *copy, struct error *err)
{
	if (ARRAY_RESERVE(reader->polled, reader->polled_capacity, reader->polled_count + 1) < 0)
		return error_no_memory(err);
	copy->data = mmap(NULL, copy_size(copy), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy->data == MAP_FAILED)
		return error_set(err, errno, "--threads: cannot map a copy of a ring");
	madvise(copy->data, copy_size(copy), MADV_DONTFORK);
	/* A huge page would take a neighbouring copy to this one's node. */
	madvise(copy->data, copy_size(copy), MADV_NOHUGEPAGE);
	pthread_mutex_init(&copy->lock, NULL);
	copy->reader = reader;
	reader->polled[reader->polled_count++] = (struct pollfd){ copy->kernel.fd, POLLIN, 0 };
	return 0;
}

/* Returns an errno. `affinity` may be NULL. */
static int create_thread(struct ring_reader *reader, const struct cpuset *affinity)
{
	pthread_attr_t attributes;
	sigset_t all, before;
	int code = 0;

	pthread_attr_init(&attributes);
	if (affinity)
		code = pthread_attr_setaffinity_np(&attributes, sizeof(*affinity),
						   (const cpu_set_t *)affinity);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	code = code ?: pthread_create(&reader->thread, &attributes, read_rings, reader);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	return code;
}

/* Adds to `unpinned` the CPUs that it was refused. */
static int launch(struct ring_reader *reader, const struct cpuset *affinity, int priority,
		  struct cpuset *unpinned, struct error *err)
{
	reader->polled[0] = (struct pollfd){ reader->wake_fd, POLLIN, 0 };

	int code = create_thread(reader, affinity);

	if (affinity && (code == EINVAL || code == EPERM || code == ENOSYS)) {
		cpuset_for_each(cpu, affinity)
			cpuset_add(unpinned, cpu);
		code = create_thread(reader, NULL);
	}
	reader->running = !code;
	if (!code && priority)
		code = pthread_setschedparam(reader->thread, SCHED_FIFO,
					     &(struct sched_param){ priority });
	if (!code)
		return 0;

	int rc = error_set(err, code, "--threads: cannot start a thread");

	error_hint(err, "ask for fewer, as with --threads=numa, or leave the option out");
	return rc;
}

/* The first group with the ring's CPU. Rings of threads have none, and are dealt out in turn. */
static size_t group_of(const struct thread_spec *spec, const struct ring *ring, size_t index)
{
	size_t group = 0;

	if (ring->cpu < 0 && spec->count)
		return index % spec->count;
	while (group < spec->count && !cpuset_has(&spec->groups[group].cpus, ring->cpu))
		group++;
	return group;
}

static int make_eventfd(int *ret, struct error *err)
{
	*ret = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return *ret < 0 ? error_set(err, errno, "--threads: cannot make an eventfd") : 0;
}

static int deal_rings(struct readers *readers, const struct thread_spec *spec, struct error *err)
{
	readers->copies = calloc(readers->set->count + 1, sizeof(*readers->copies));
	readers->threads = calloc(spec->count + 1, sizeof(*readers->threads));
	if (!readers->copies || !readers->threads)
		return error_no_memory(err);
	readers->copy_count = readers->set->count;
	while (readers->thread_count < spec->count)
		readers->threads[readers->thread_count++] =
			(struct ring_reader){ readers, .wake_fd = -1, .polled_count = 1 };
	for (size_t i = 0; i < readers->copy_count; i++) {
		size_t group = group_of(spec, &readers->set->items[i], i);

		readers->copies[i].kernel = readers->set->items[i];
		if (group < spec->count)
			TRY(give_ring(&readers->threads[group], &readers->copies[i], err));
	}
	return 0;
}

static int set_up(struct readers *readers, const struct thread_spec *spec, int priority,
		  struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct cpuset unpinned = { 0 };

	TRY(access_reserve_descriptors(spec->count + 1, err));
	TRY(make_eventfd(&readers->fd, err));
	TRY(deal_rings(readers, spec, err));
	for (size_t i = 0; i < spec->count; i++) {
		struct ring_reader *reader = &readers->threads[i];

		if (!reader->polled)
			continue;
		TRY(make_eventfd(&reader->wake_fd, err));
		TRY(launch(reader,
			   readers->set->target->per_thread ? NULL : &spec->groups[i].affinity,
			   priority, &unpinned, err));
	}
	cpuset_format(&unpinned, &text);
	if (cpuset_count(&unpinned))
		notice("--threads: lrec may not run on CPUs %s, so their threads are not pinned",
		       buf_text(&text));
	return 0;
}

int readers_new(struct ring_set *set, const struct thread_spec *spec, int priority,
		struct readers **ret, struct error *err)
{
	struct readers *readers = calloc(1, sizeof(*readers));

	if (!readers)
		return error_no_memory(err);
	readers->set = set;
	readers->fd = -1;

	int rc = set_up(readers, spec, priority, err);

	if (rc < 0)
		readers_free(readers);
	else
		*ret = readers;
	return rc;
}

static void wake_all(const struct readers *readers)
{
	for (size_t i = 0; i < readers->thread_count; i++)
		if (readers->threads[i].running)
			eventfd_write(readers->threads[i].wake_fd, 1);
}

void readers_free(struct readers *readers)
{
	if (!readers)
		return;
	readers->quit = true;
	wake_all(readers);
	for (size_t i = 0; i < readers->thread_count; i++)
		if (readers->threads[i].running)
			pthread_join(readers->threads[i].thread, NULL);
	for (size_t i = 0; i < readers->thread_count; i++) {
		fd_close(&readers->threads[i].wake_fd);
		free(readers->threads[i].polled);
	}
	copy_for_each(copy, readers) if (copy->reader)
	{
		readers->set->items[copy - readers->copies] = copy->kernel;
		munmap(copy->data, copy_size(copy));
		pthread_mutex_destroy(&copy->lock);
	}
	fd_close(&readers->fd);
	free(readers->threads);
	free(readers->copies);
	free(readers);
}

int readers_start(struct readers *readers)
{
	if (readers->started)
		return -1;
	copy_for_each(copy, readers)
	{
		struct ring *ring = &readers->set->items[copy - readers->copies];

		if (!copy->reader)
			continue;
		copy->control.data_head = copy->control.data_tail = ring_tail(ring);
		ring->control = &copy->control;
		ring->data = copy->data;
		ring->size = copy_size(copy);
		ring->copy = copy;
	}
	readers->started = true;
	wake_all(readers);
	return readers->fd;
}
