/* Each ring belongs to a disabled dummy event. A recorded task's own event would hang up when the
 * task exits, and never again report the ring readable. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/counters/counters_private.h"
#include "recorder/host/access.h"
#include "recorder/host/privilege.h"

#define RING_DEFAULT (512 * KIB) /* perf's */

/* Samples that copy the stack get a ring for this many, within these bounds. At a low -F,
 * a quarter of a second's will do. */
#define STACK_SAMPLES 256
#define STACK_SAMPLES_LEAST 72 /* at -F 99, the loop looks before half of these wake it */
#define STACK_RING_MAX (8 * MIB)
#define STACK_RINGS_TOTAL_MAX (256 * MIB)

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
	uint64_t wanted = MIN(largest_sample(plan) * samples_wanted(plan),
			      MIN(STACK_RING_MAX, STACK_RINGS_TOTAL_MAX / MAX(count, (size_t)1)));
	uint64_t size = MAX(RING_DEFAULT, page_size());

	while (size * 2 <= wanted)
		size *= 2;
	return size;
}

/* Returns the descriptor, or -errno. */
static int open_owner(const struct counters *counters, pid_t tid, int cpu, struct error *err)
{
	const struct event *first = &counters->plan->events[0];
	struct event owner = {
		.name = first->name,
		.implied = first->implied,
		.attr.perf = { .type = PERF_TYPE_SOFTWARE,
			       .size = PERF_ATTR_SIZE_VER5,
			       .config = PERF_COUNT_SW_DUMMY,
			       .disabled = 1,
			       .exclude_kernel = 1,
			       .exclude_hv = 1,
			       .use_clockid = first->attr.perf.use_clockid,
			       .clockid = first->attr.perf.clockid },
	};
	/* An event on any task, even lrec, would switch on the kernel's context-switch hooks for
	 * the whole machine. A capture of whole CPUs does without them. */
	struct counter_place place = { counters->target->kind == TARGET_CPUS ? -1 : tid, cpu, -1 };
	int fd = counter_try(&owner.attr, &place);

	return fd < 0 ? counter_refusal(&owner, &place, -fd, err) : fd;
}

static uint64_t place_key(pid_t tid, int cpu)
{
	return (uint64_t)(cpu < 0 ? tid : cpu);
}

/* Gives -ENOBUFS when the locked-memory limit is in the way. */
static int add_ring(struct counters *counters, pid_t tid, int cpu, struct error *err)
{
	struct ring_set *set = &counters->rings;
	AUTO_CLOSE int fd = open_owner(counters, tid, cpu, err);

	TRY(fd);
	if (ARRAY_RESERVE(set->rings, set->capacity, set->count + 1) < 0)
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
	set->rings[set->count++] = (struct ring){
		.control = (struct perf_event_mmap_page *)base,
		.data = base + page_size(),
		.size = set->size,
		.fd = fd_take(&fd),
		.cpu = cpu,
	};
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the array moves, so the map holds indexes. */
	if (hashmap_put(&set->by_place, place_key(tid, cpu), (void *)set->count) < 0)
		return error_no_memory(err);
	return 0;
}

int rings_add_cpu(struct counters *counters, int cpu, struct error *err)
{
	return add_ring(counters, 0, cpu, err);
}

struct ring *rings_find(const struct ring_set *set, pid_t tid, int cpu)
{
	size_t number = (size_t)hashmap_get(&set->by_place, place_key(tid, cpu));

	return number ? &set->rings[number - 1] : NULL;
}

void rings_done(struct ring_set *set)
{
	for (size_t i = 0; i < set->count; i++) {
		munmap(set->rings[i].control, page_size() + set->rings[i].size);
		close(set->rings[i].fd);
	}
	free(set->rings);
	hashmap_done(&set->by_place);
	*set = (struct ring_set){ 0 };
}

static int map_all(struct counters *counters, uint64_t size, const struct thread_list *threads,
		   struct error *err)
{
	rings_done(&counters->rings);
	counters->rings.size = size;
	*err = (struct error){ 0 };
	if (!threads) {
		cpuset_for_each(cpu, &counters->target->online)
			TRY(rings_add_cpu(counters, cpu, err));
		return 0;
	}
	for (size_t i = 0; i < threads->count; i++) {
		pid_t tid = threads->items[i].tid;
		int rc = rings_find(&counters->rings, tid, -1) ? 0
							       : add_ring(counters, tid, -1, err);

		/* Opening the thread's events meets these two again, and deals with them. */
		if (rc != -ESRCH && rc != -EACCES)
			TRY(rc);
		*err = (struct error){ 0 };
	}
	return 0;
}

/* `fitting` is the largest size that could be mapped, or 0. */
static int refuse_size(const struct counters *counters, uint64_t wanted, size_t count,
		       uint64_t fitting, struct error *err)
{
	AUTO(buf_done) struct buf fix = { 0 };
	uint64_t cpus = (uint64_t)cpuset_count(&counters->target->online);
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (fitting)
		buf_printf(&fix, "the largest that fits is -m %ju (%s)\nor ",
			   (uintmax_t)(fitting / page_size()), format_size(fitting).text);
	/* The allowance is the user's, so leave the default for their other captures. */
	access_fix_locked_memory(&fix, (wanted + page_size()) * ((count + cpus - 1) / cpus) +
					       RING_DEFAULT + page_size());

	int rc = error_plain(err, EPERM,
			     "%zu rings of %s exceed the locked-memory limit, which is "
			     "kernel.perf_event_mlock_kb for each CPU plus 'ulimit -l' (%s)",
			     count, format_size(wanted).text, format_size(limit.rlim_cur).text);

	error_hint(err, "%s", buf_text(&fix));
	return rc;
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

int rings_map(struct counters *counters, uint64_t size_asked, const struct thread_list *threads,
	      struct error *err)
{
	size_t count = threads ? threads->count : (size_t)cpuset_count(&counters->target->online);
	uint64_t least = smallest_ring(counters->plan);
	uint64_t wanted =
		size_asked ? MAX(size_asked, page_size()) : default_ring(counters->plan, count);
	uint64_t size = wanted;
	int rc;

	if (size_asked)
		TRY(check_asked(counters->plan, wanted, count, err));

	/* The user's other captures share the limit, so only trying tells what fits. */
	while ((rc = map_all(counters, size, threads, err)) == -ENOBUFS && size > least)
		size /= 2;
	if (rc == -ENOBUFS)
		return refuse_size(counters, size_asked ? wanted : least, count, 0, err);
	TRY(rc);
	if (size_asked && size < wanted)
		return refuse_size(counters, wanted, count, size, err);
	if (!size_asked && size < RING_DEFAULT)
		notice("the locked-memory limit leaves room only for rings of %s, so loss is more "
		       "likely; see 'lrec doctor'",
		       format_size(size).text);
	notice_verbose("%zu rings of %s", counters->rings.count, format_size(size).text);
	return 0;
}
