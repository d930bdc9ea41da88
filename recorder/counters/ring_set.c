#include "recorder/counters/ring_set.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/counters/counter.h"
#include "recorder/host/privilege.h"

#define RING_DEFAULT (512 * KIB) /* perf's */

/* Samples that copy the stack get a ring for this many, within these bounds. At a low -F,
 * a quarter of a second's will do. */
#define STACK_SAMPLES 256
#define STACK_SAMPLES_LEAST 72 /* at -F 99, the loop looks before half of these wake it */
#define STACK_RING_MAX (8 * MIB)
#define STACK_RINGS_TOTAL_MAX (256 * MIB)

#define SWITCHES_RING (4 * MIB) /* a tenth of a second of the fastest switching */
#define SWITCH_STACKS_RING (32 * MIB)

#define SMALL_RECORDS_ROOM (4 * KIB)
#define SAMPLE_FIXED_MAX 160
#define CHAIN_DEFAULT_MAX 127
#define CHAIN_MARKERS_MAX 8
#define BRANCHES_MAX 32

static uint64_t page_size(void)
{
	return (uint64_t)sysconf(_SC_PAGESIZE);
}

static uint64_t sample_size(const struct perf_event_attr *attr)
{
	uint64_t words = (uint64_t)__builtin_popcountll(attr->sample_regs_user) +
			 (uint64_t)__builtin_popcountll(attr->sample_regs_intr);

	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
		words += (attr->sample_max_stack ?: CHAIN_DEFAULT_MAX) + CHAIN_MARKERS_MAX;
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		words += BRANCHES_MAX * sizeof(struct perf_branch_entry) / 8;
	return MIN(SAMPLE_FIXED_MAX + 8 * words + attr->sample_stack_user, RECORD_SIZE_MAX);
}

static uint64_t largest_sample(const struct plan *plan)
{
	uint64_t largest = 0;

	for (size_t i = 0; i < plan->count; i++)
		largest = MAX(largest, sample_size(&plan->events[i].attr.perf));
	return largest;
}

static uint64_t smallest_ring(const struct plan *plan)
{
	uint64_t sample = largest_sample(plan);
	uint64_t size = page_size();

	/* Some small record is always there first, so a sample cannot have the whole ring. */
	while (size < sample + MIN(sample, SMALL_RECORDS_ROOM))
		size *= 2;
	return size;
}

static uint64_t samples_wanted(const struct plan *plan)
{
	uint64_t samples = 0;

	for (size_t i = 0; i < plan->count; i++) {
		const struct perf_event_attr *attr = &plan->events[i].attr.perf;

		if (!plan->events[i].tracking)
			samples += attr->freq ? attr->sample_freq / 4 : STACK_SAMPLES;
	}
	return MIN(MAX(samples, STACK_SAMPLES_LEAST), STACK_SAMPLES);
}

static uint64_t default_ring(const struct plan *plan, size_t count)
{
	uint64_t wanted = MIN(largest_sample(plan) * samples_wanted(plan), STACK_RING_MAX);
	uint64_t size = MAX(RING_DEFAULT, page_size());

	if (plan_waits(plan))
		wanted = plan_unwinds_samples(plan) ? SWITCH_STACKS_RING : SWITCHES_RING;
	wanted = MIN(wanted, STACK_RINGS_TOTAL_MAX / MAX(count, (size_t)1));
	while (size * 2 <= wanted)
		size *= 2;
	return size;
}

static int open_owner(const struct ring_set *set, pid_t tid, int cpu, struct error *err)
{
	const struct event *first = &set->plan->events[0];
	struct event owner = { first->name, counter_dummy(&first->attr.perf),
			       .implied = first->implied };
	/* An event on any task, even lrec, would switch on the kernel's context-switch hooks for
	 * the whole machine. A capture of whole CPUs does without them. */
	struct counter_place place = { set->target->kind == TARGET_CPUS ? -1 : tid, cpu, -1 };

	return counter_open(&owner, &place, START_DISABLED, err);
}

static uint64_t place_key(pid_t tid, int cpu)
{
	return (uint64_t)(cpu < 0 ? tid : cpu);
}

/* Gives -ENOBUFS when the locked-memory limit is in the way. */
static int add_ring(struct ring_set *set, pid_t tid, int cpu, struct error *err)
{
	AUTO_CLOSE int fd = open_owner(set, tid, cpu, err);

	TRY(fd);
	if (ARRAY_RESERVE(set->items, set->capacity, set->count + 1) < 0)
		return error_no_memory(err);
	privilege_raise(PRIVILEGE_LOCKED_MEMORY);
	uint8_t *base =
		mmap(NULL, page_size() + set->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	privilege_lower(PRIVILEGE_LOCKED_MEMORY);
	if (base == MAP_FAILED && errno == EPERM)
		return error_plain(err, ENOBUFS, "the locked-memory limit has no room for a ring");
	if (base == MAP_FAILED)
		return error_set(err, errno, "cannot map a ring of %s",
				 format_size(set->size).text);
	set->items[set->count++] = (struct ring){
		.control = (struct perf_event_mmap_page *)base,
		.data = base + page_size(),
		.size = set->size,
		.fd = fd_take(&fd),
		.cpu = cpu,
	};
	/* Linux 5.10 counts the first write to this page as a major fault, so it comes before any
	 * event could record that. */
	ring_release(&set->items[set->count - 1], 0);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the array moves, so the map holds indexes. */
	if (hashmap_put(&set->by_place, place_key(tid, cpu), (void *)set->count) < 0)
		return error_no_memory(err);
	return 0;
}

int ring_set_add_cpu(struct ring_set *set, int cpu, struct error *err)
{
	return add_ring(set, 0, cpu, err);
}

struct ring *ring_set_find(const struct ring_set *set, pid_t tid, int cpu)
{
	size_t number = (size_t)hashmap_get(&set->by_place, place_key(tid, cpu));

	return number ? &set->items[number - 1] : NULL;
}

void ring_set_done(struct ring_set *set)
{
	for (size_t i = 0; i < set->count; i++) {
		munmap(set->items[i].control, page_size() + set->items[i].size);
		close(set->items[i].fd);
	}
	free(set->items);
	hashmap_done(&set->by_place);
	*set = (struct ring_set){ set->plan, set->target };
}

static int map_all(struct ring_set *set, uint64_t size, const struct thread_list *threads,
		   struct error *err)
{
	ring_set_done(set);
	set->size = size;
	*err = (struct error){ 0 };
	if (!set->target->per_thread) {
		cpuset_for_each(cpu, &set->target->online)
			TRY(ring_set_add_cpu(set, cpu, err));
		return 0;
	}
	for (size_t i = 0; i < threads->count; i++) {
		pid_t tid = threads->items[i].tid;
		int rc = ring_set_find(set, tid, -1) ? 0 : add_ring(set, tid, -1, err);

		/* Opening the thread's events meets these two again, and deals with them. */
		if (rc != -ESRCH && rc != -EACCES)
			TRY(rc);
		*err = (struct error){ 0 };
	}
	return 0;
}

static void add_fix(const struct ring_set *set, uint64_t wanted, size_t count, struct buf *fix)
{
	uint64_t cpus = (uint64_t)cpuset_count(&set->target->online);

	/* The allowance is the user's, so leave the default for their other captures. */
	access_fix_locked_memory(fix, (wanted + page_size()) * ((count + cpus - 1) / cpus) +
					      RING_DEFAULT + page_size());
}

static int refuse_size(const struct ring_set *set, uint64_t wanted, size_t count, struct error *err)
{
	AUTO(buf_done) struct buf fix = { 0 };
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	add_fix(set, wanted, count, &fix);

	int rc = error_plain(err, EPERM,
			     "%zu rings of %s exceed the locked-memory limit, which is "
			     "kernel.perf_event_mlock_kb for each CPU plus 'ulimit -l' (%s)",
			     count, format_size(wanted).text, format_size(limit.rlim_cur).text);

	error_hint(err, "%s", buf_text(&fix));
	return rc;
}

static void say_shrunk(const struct ring_set *set, uint64_t wanted, size_t count)
{
	AUTO(buf_done) struct buf fix = { 0 };

	add_fix(set, wanted, count, &fix);
	notice("the locked-memory limit leaves room only for rings of %s (-m %ju), not %s, so loss "
	       "is more likely; %s",
	       format_size(set->size).text, (uintmax_t)(set->size / page_size()),
	       format_size(wanted).text, buf_text(&fix));
}

static int check_asked(const struct plan *plan, uint64_t size, size_t count, struct error *err)
{
	uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size();
	uint64_t fitting = size;
	int rc = 0;

	while (fitting > memory / 2 / MAX(count, (size_t)1) || fitting > GIB)
		fitting /= 2;
	if (size < smallest_ring(plan)) {
		rc = error_usage(err, "-m: a ring of %s cannot hold one sample of up to %s",
				 format_size(size).text, format_size(largest_sample(plan)).text);
		error_hint(err, "use at least -m %ju",
			   (uintmax_t)(smallest_ring(plan) / page_size()));
	} else if (fitting < size) {
		rc = error_usage(err, "-m: %zu rings of %s are more than this machine can lock",
				 count, format_size(size).text);
		error_hint(err, "its memory allows at most -m %ju (%s)",
			   (uintmax_t)(fitting / page_size()), format_size(fitting).text);
	}
	return rc;
}

int ring_set_map(struct ring_set *set, uint64_t size_asked, const struct thread_list *threads,
		 struct error *err)
{
	size_t count = set->target->per_thread ? threads->count
					       : (size_t)cpuset_count(&set->target->online);
	uint64_t least = smallest_ring(set->plan);
	uint64_t wanted =
		size_asked ? MAX(size_asked, page_size()) : default_ring(set->plan, count);
	uint64_t size = wanted;
	int rc;

	if (size_asked)
		TRY(check_asked(set->plan, wanted, count, err));

	/* The user's other captures share the limit, so only trying tells what fits. */
	while ((rc = map_all(set, size, threads, err)) == -ENOBUFS && size > least)
		size /= 2;
	if (rc == -ENOBUFS)
		return refuse_size(set, size_asked ? wanted : least, count, err);
	TRY(rc);
	if (size < (size_asked ? wanted : RING_DEFAULT))
		say_shrunk(set, wanted, count);
	notice_verbose("%zu rings of %s", set->count, format_size(size).text);
	return 0;
}
