#include "recorder/counters/sites.h"

#include <sys/ioctl.h>

#define GROUP_TRIES 16
#define CHANGE_SLICE_NS NS_PER_MS
#define CHANGE_SLICE_SITES 256

void sites_init(struct sites *sites, const struct sources *sources, const struct ring_set *rings)
{
	struct error ignored;

	*sites = (struct sites){ sources, rings };
	if (cpuset_read("/sys/devices/system/cpu/present", &sites->present, &ignored) < 0)
		sites->present = (struct cpuset){ 0 };
	cpuset_for_each(cpu, &sources->target->online)
		cpuset_add(&sites->present, cpu);
}

static void site_close(const struct sites *sites, struct site *site)
{
	/* Members go first, or each would briefly count on its own. */
	for (size_t i = sites->sources->count; i-- > 0;)
		fd_close(&site->counters[i].fd);
	fd_close(&site->shallow.fd);
}

void sites_done(struct sites *sites)
{
	while (sites->count) {
		struct site *site = sites->items[--sites->count];

		site_close(sites, site);
		free(site);
	}
	free(TAKE(sites->items));
}

size_t sites_descriptors(const struct sites *sites)
{
	return (sites->sources->count + (sites->sources->copy != COPY_FIXED)) *
	       (sites->sources->target->per_thread ? 1 : (size_t)cpuset_count(&sites->present));
}

struct site *sites_add(struct sites *sites, pid_t tid, int cpu)
{
	size_t count = sites->sources->count;

	if (ARRAY_RESERVE(sites->items, sites->capacity, sites->count + 1) < 0)
		return NULL;

	struct site *site = calloc(1, sizeof(*site) + count * sizeof(site->counters[0]));

	if (!site)
		return NULL;
	site->tid = tid;
	site->cpu = cpu;
	site->shallow.fd = -1;
	for (size_t i = 0; i < count; i++)
		site->counters[i].fd = -1;
	sites->items[sites->count++] = site;
	return site;
}

/* Running tasks get their events already enabled, since a later enable could race with a fork. */
static enum counter_start start_of(const struct sources *sources, size_t index)
{
	if (!sources->items[index].enabled)
		return START_DISABLED;
	return sources->target->kind == TARGET_COMMAND &&
			       sources->items[index].event->leader == index
		       ? START_AT_EXEC
		       : START_NOW;
}

static int open_counter(struct counter *counter, const struct event *event,
			const struct counter_place *place, enum counter_start start,
			struct error *err)
{
	TRY(counter->fd = counter_open(event, place, start, err));
	if (ioctl(counter->fd, PERF_EVENT_IOC_ID, &counter->id) < 0)
		return error_set(err, errno, "cannot get the id of %s", event->name);
	return 0;
}

/* *ret_member tells whether the event at fault has a leader. */
static int open_events(const struct sources *sources, struct site *site, bool *ret_member,
		       struct error *err)
{
	for (size_t i = 0; i < sources->count; i++) {
		const struct source *source = &sources->items[i];
		size_t leader = source->event->leader;
		enum stack_copy copy = i ? COPY_FIXED : sources->copy;
		enum counter_start start = start_of(sources, i);
		struct counter_place place = {
			.pid = source->cgroup_fd >= 0 ? source->cgroup_fd : site->tid,
			.cpu = site->cpu,
			.group_fd = leader == i ? -1 : site->counters[leader].fd,
			.cgroup = source->cgroup_fd >= 0,
		};

		if (!source_runs_on(sources, i, site->cpu))
			continue;
		*ret_member = leader != i;
		TRY(open_counter(&site->counters[i], source->event, &place,
				 copy == COPY_SHALLOW ? START_DISABLED : start, err));
		if (copy != COPY_FIXED)
			TRY(open_counter(&site->shallow, &sources->shallow_event, &place,
					 copy == COPY_SHALLOW ? start : START_DISABLED, err));
	}
	return 0;
}

int site_open(const struct sites *sites, struct site *site, struct error *err)
{
	bool member = false;
	int rc = open_events(sites->sources, site, &member, err);

	/* Related threads swap their contexts, and a member then finds its leader in the other:
	 * EINVAL. If the thread has exited since, the leader is dead: ENODEV, where a new try gives
	 * ESRCH. */
	for (int tries = 1;
	     tries < GROUP_TRIES && (rc == -EINVAL || rc == -ENODEV) && site->tid > 0 && member;
	     tries++) {
		site_close(sites, site);
		*err = (struct error){ 0 };
		rc = open_events(sites->sources, site, &member, err);
	}
	if (rc == 0)
		rc = site_connect(sites, site, err);
	if (rc < 0)
		site_close(sites, site);
	return rc;
}

static int connect_counter(const struct counter *counter, const struct event *event,
			   const struct ring *ring, struct error *err)
{
	if (ring && counter->fd >= 0 && ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) < 0)
		return error_set(err, errno, "cannot make %s share a ring", event->name);
	return 0;
}

int site_connect(const struct sites *sites, const struct site *site, struct error *err)
{
	const struct ring *ring = ring_set_find(sites->rings, site->tid, site->cpu);

	for (size_t i = 0; i < sites->sources->count; i++)
		TRY(connect_counter(&site->counters[i], sites->sources->items[i].event, ring, err));
	return connect_counter(&site->shallow, &sites->sources->shallow_event, ring, err);
}

int sites_open_cpus(struct sites *sites, struct error *err)
{
	cpuset_for_each(cpu, &sites->present) {
		struct site *site = sites_add(sites, -1, cpu);

		if (!site)
			return error_no_memory(err);
		if (cpuset_has(&sites->sources->target->online, cpu))
			TRY(site_open(sites, site, err));
	}
	return 0;
}

static int open_thread_site(struct sites *sites, pid_t tid, int cpu, bool late, struct error *err)
{
	struct site *site = sites_add(sites, tid, cpu);

	if (!site)
		return error_no_memory(err);
	site->late = late;

	int rc = site_open(sites, site, err);

	sites->any_late |= late && rc == 0;
	/* Some PMUs know nothing of a CPU until it has been online. */
	if (rc < 0 && cpu >= 0 && !cpuset_has(&sites->sources->target->online, cpu)) {
		*err = (struct error){ 0 };
		return 0;
	}
	return rc;
}

int sites_open_thread(struct sites *sites, pid_t tid, bool late, struct error *err)
{
	if (sites->sources->target->per_thread)
		return open_thread_site(sites, tid, -1, late, err);
	/* Offline CPUs are included, since an event added later would miss the children. */
	cpuset_for_each(cpu, &sites->present)
		TRY(open_thread_site(sites, tid, cpu, late, err));
	return 0;
}

static int switch_counter(const struct counter *counter, bool on)
{
	unsigned long request = on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;

	return counter->fd >= 0 && ioctl(counter->fd, request, 0) < 0 ? -errno : 0;
}

/* The one that is not in turn goes off just before, so that the two neither compete for a hardware
 * counter nor leave a long gap. */
static int site_switch(const struct sites *sites, const struct site *site, size_t index, bool on)
{
	bool shallow = sites->sources->copy == COPY_SHALLOW;

	if (index)
		return switch_counter(&site->counters[index], on);
	TRY(switch_counter(shallow ? &site->counters[0] : &site->shallow, false));
	return switch_counter(shallow ? &site->shallow : &site->counters[0], on);
}

int sites_switch(const struct sites *sites, size_t index, bool on)
{
	const struct target *target = sites->sources->target;
	/* A fork under way copies the old state, and joins the list just too late to be told. */
	int passes = target->kind != TARGET_CPUS && target->inherit ? 2 : 1;
	int rc = 0;

	while (passes--)
		for (size_t i = 0; i < sites->count; i++)
			rc = site_switch(sites, sites->items[i], index, on) ?: rc;
	return rc;
}

static void value_add(struct counter_value *sum, const struct counter_value *value)
{
	sum->count += value->count;
	sum->time_enabled += value->time_enabled;
	sum->time_running += value->time_running;
	sum->lost += value->lost;
}

static int add_count(const struct counter *counter, const struct event *event, size_t member,
		     struct counter_value *sum)
{
	struct counter_value value;

	value_add(sum, &counter->retired);
	if (counter->fd < 0)
		return 0;
	TRY(counter_read(counter->fd, event, member, &value));
	value_add(sum, &value);
	return 0;
}

int site_read(const struct sites *sites, const struct site *site, size_t index,
	      struct counter_value *sum)
{
	const struct source *sources = sites->sources->items;
	const struct event *event = sources[index].event;
	size_t member = 0;

	for (size_t i = event->leader; i < index; i++)
		member += sources[i].event->leader == event->leader && site->counters[i].fd >= 0;
	TRY(add_count(&site->counters[index], event, member, sum));
	return index ? 0 : add_count(&site->shallow, event, 0, sum);
}

/* The kernel goes through every thread that has inherited a counter, for each call on it. */
int sites_change_copy(const struct sites *sites, size_t *unchanged)
{
	const struct sources *sources = sites->sources;
	uint64_t deadline = clock_ns(CLOCK_MONOTONIC) + CHANGE_SLICE_NS;
	int closing[CHANGE_SLICE_SITES], rc = 0;
	size_t count = 0;

	while (*unchanged && count < ARRAY_SIZE(closing) && rc == 0) {
		struct site *site = sites->items[--*unchanged];

		rc = site_switch(sites, site, 0, sources->items[0].enabled);
		if (sources->copy == COPY_FIXED && site->shallow.fd >= 0) {
			add_count(&site->shallow, &sources->shallow_event, 0,
				  &site->counters[0].retired);
			closing[count++] = fd_take(&site->shallow.fd);
		}
		if (clock_ns(CLOCK_MONOTONIC) >= deadline)
			break;
	}
	counter_close_quickly(closing, count);
	return rc;
}

void site_retire(const struct sites *sites, struct site *site)
{
	for (size_t i = 0; i < sites->sources->count; i++) {
		struct counter_value total = { 0 };

		site_read(sites, site, i, &total);
		site->counters[i].retired = total;
	}
	site_close(sites, site);
}
