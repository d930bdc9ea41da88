#include "recorder/counters/counter.h"

#include <liburing.h>
#include <string.h>
#include <sys/ioctl.h>

#include "common/shortage.h"
#include "recorder/events/terms.h"

#define PRECISE_MAX 3
#define GROUP_READ_MAX (16 * KIB) /* the kernel refuses a group that would need more */

/* The changes made so far on the way to an open event. */
struct open_attempt {
	const struct event *event;
	const struct counter_place *place;
	unsigned taken;
	bool user_chains; /* exclude_callchain_kernel, which costs a user-only event nothing */
	union attr attr;  /* the last one tried */
};

/* What an older kernel or a simpler PMU answers with EINVAL, newest first. */
static const unsigned optional_features[] = {
	FALLBACK_NO_INHERIT,       FALLBACK_NO_LOST_COUNT,   FALLBACK_NO_BUILD_ID,
	FALLBACK_PLAIN_WEIGHT,     FALLBACK_NO_BRANCH_INDEX, FALLBACK_NO_BPF,
	FALLBACK_NO_EXTENDED_TYPE, FALLBACK_WITH_GUESTS,
};

static void apply_fallbacks(struct perf_event_attr *attr, unsigned taken)
{
	if (taken & FALLBACK_CPU_CLOCK) {
		attr->type = PERF_TYPE_SOFTWARE;
		attr->config = PERF_COUNT_SW_CPU_CLOCK;
		attr->precise_ip = 0;
	}
	if ((taken & FALLBACK_NO_EXTENDED_TYPE) && counter_is_generic(attr))
		attr->config &= PERF_HW_EVENT_MASK;
	if (taken & FALLBACK_USER_ONLY)
		attr->exclude_kernel = attr->exclude_hv = 1;
	if (taken & FALLBACK_HOST_ONLY)
		attr->exclude_guest = 1;
	if (taken & FALLBACK_WITH_GUESTS)
		attr->exclude_guest = 0;
	if (taken & FALLBACK_NO_LOST_COUNT)
		attr->read_format &= ~(uint64_t)PERF_FORMAT_LOST;
	if (taken & FALLBACK_NO_BUILD_ID)
		attr->build_id = 0;
	if ((taken & FALLBACK_PLAIN_WEIGHT) && (attr->sample_type & PERF_SAMPLE_WEIGHT_STRUCT))
		attr->sample_type ^= PERF_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_WEIGHT;
	if (taken & FALLBACK_NO_BRANCH_INDEX)
		attr->branch_sample_type &= ~(uint64_t)PERF_SAMPLE_BRANCH_HW_INDEX;
	if (taken & FALLBACK_NO_BPF)
		attr->bpf_event = attr->ksymbol = 0;
	if ((taken & FALLBACK_NO_INHERIT) && (attr->sample_type & PERF_SAMPLE_READ))
		attr->inherit = 0;
}

static int attempt_open(struct open_attempt *attempt)
{
	struct perf_event_attr *attr = &attempt->attr.perf;

	attempt->attr = attempt->event->attr;
	attr->disabled = attempt->place->group_fd < 0;
	attr->enable_on_exec = 0;
	apply_fallbacks(attr, attempt->taken);
	attr->exclude_callchain_kernel |= attempt->user_chains;
	if (!attempt->event->most_precise || (attempt->taken & FALLBACK_CPU_CLOCK))
		return counter_try(&attempt->attr, attempt->place);
	for (attr->precise_ip = PRECISE_MAX;; attr->precise_ip--) {
		int fd = counter_try(&attempt->attr, attempt->place);

		if (fd >= 0 || !attr->precise_ip)
			return fd;
	}
}

/* Takes a fallback, if it is allowed and would change what was last tried. */
static bool take(struct open_attempt *attempt, unsigned allowed, unsigned fallback)
{
	union attr changed = attempt->attr;

	apply_fallbacks(&changed.perf, fallback);
	if (!(allowed & fallback & ~attempt->taken) ||
	    !memcmp(changed.words, attempt->attr.words, sizeof(changed.words)))
		return false;
	attempt->taken |= fallback;
	return true;
}

/* The fallbacks that do not go against something that the user wrote. */
static unsigned fallbacks_for(const struct event *event, const struct counter_place *place)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	unsigned allowed = FALLBACK_ALL;

	if (attr->type != PERF_TYPE_HARDWARE || attr->config != PERF_COUNT_HW_CPU_CYCLES ||
	    (attr->precise_ip && !event->most_precise))
		allowed &= ~FALLBACK_CPU_CLOCK;
	if (event->levels_given || attr->exclude_user || attr->type == PERF_TYPE_TRACEPOINT)
		allowed &= ~FALLBACK_USER_ONLY;
	/* With no CPU to go by, the kernel would give every kind of core's event to one PMU. */
	if (place->cpu < 0)
		allowed &= ~FALLBACK_NO_EXTENDED_TYPE;
	if (event->guest_given)
		allowed &= ~(FALLBACK_HOST_ONLY | FALLBACK_WITH_GUESTS);
	return allowed;
}

/* Chooses what to try after the error `code`. Returns false when nothing is left. */
static bool fall_back(struct open_attempt *attempt, unsigned allowed, int code)
{
	const struct perf_event_attr *attr = &attempt->attr.perf;

	switch (code) {
	case EOPNOTSUPP:
		return take(attempt, allowed, FALLBACK_HOST_ONLY) ||
		       take(attempt, allowed, FALLBACK_CPU_CLOCK);
	case ENOENT:
	case ENXIO:
	case ENODEV:
		return take(attempt, allowed, FALLBACK_NO_EXTENDED_TYPE) ||
		       take(attempt, allowed, FALLBACK_CPU_CLOCK);
	case EACCES:
		if (!attr->exclude_kernel)
			return take(attempt, allowed, FALLBACK_USER_ONLY);
		if (attr->exclude_callchain_kernel || !(attr->sample_type & PERF_SAMPLE_CALLCHAIN))
			return false;
		attempt->user_chains = true;
		return true;
	case EINVAL:
		for (size_t i = 0; i < ARRAY_SIZE(optional_features); i++)
			if (take(attempt, allowed, optional_features[i]))
				return true;
		return false;
	default:
		return false;
	}
}

/* EINVAL does not say what it objects to, so some of what was given up may have been innocent.
 * Takes over `fd`, and returns the descriptor of the best attempt. */
static int take_back_needless(struct open_attempt *attempt, int fd)
{
	unsigned doubtful = attempt->taken & FALLBACK_HOST_ONLY;

	for (size_t i = 0; i < ARRAY_SIZE(optional_features); i++)
		doubtful |= attempt->taken & optional_features[i];
	if (!doubtful)
		return fd;
	close(fd); /* it holds a place in its group, or a debug register */
	for (unsigned fallback = 1; fallback <= doubtful; fallback <<= 1) {
		if (!(doubtful & fallback))
			continue;
		attempt->taken &= ~fallback;

		AUTO_CLOSE int trial = attempt_open(attempt);

		if (trial < 0)
			attempt->taken |= fallback;
	}
	return attempt_open(attempt);
}

static int attempt_with_fallbacks(struct open_attempt *attempt, unsigned allowed)
{
	int fd = attempt_open(attempt);

	allowed &= fallbacks_for(attempt->event, attempt->place);
	while (fd < 0 && fall_back(attempt, allowed, -fd))
		fd = attempt_open(attempt);
	return fd < 0 ? fd : take_back_needless(attempt, fd);
}

static void add_modifier(struct buf *name, char letter)
{
	const char *text = buf_text(name);
	const char *colon = strrchr(text, ':');
	bool has_modifiers = (colon && !colon[1 + strspn(colon + 1, "ukhGHpPISDeWb")]) ||
			     (strchr(text, '/') != strrchr(text, '/'));

	buf_printf(name, "%s%c", has_modifiers ? "" : ":", letter);
}

/* Readers learn of a fallback from the name, which changes as it does in perf. */
static int rename_event(struct event *event, unsigned taken)
{
	AUTO(buf_done) struct buf name = { 0 };
	const char *rest = event->name + strcspn(event->name, ":/");

	if (!(taken & (FALLBACK_CPU_CLOCK | FALLBACK_USER_ONLY | FALLBACK_HOST_ONLY)))
		return 0;
	if ((taken & FALLBACK_CPU_CLOCK) &&
	    (!strncmp(event->name, "cycles", 6) || !strncmp(event->name, "cpu-cycles", 10)))
		buf_printf(&name, "cpu-clock%s", strcmp(rest, ":P") ? rest : "");
	else
		buf_printf(&name, "%s", event->name);
	if (taken & FALLBACK_USER_ONLY)
		add_modifier(&name, 'u');
	if (taken & FALLBACK_HOST_ONLY)
		add_modifier(&name, 'H');

	char *copy = name.failed ? NULL : strdup(buf_text(&name));

	if (!copy)
		return -ENOMEM;
	free(event->name);
	event->name = copy;
	return 0;
}

static int refuse(const struct open_attempt *attempt, int code, struct error *err)
{
	struct event blamed = *attempt->event;

	/* A refused permission is explained for what was asked, so that its fix allows all of it.
	 * Anything else is explained for the attr that got furthest. */
	if (code != EACCES && code != EPERM)
		blamed.attr = attempt->attr;
	return counter_refusal(&blamed, attempt->place, code, err);
}

static int set_filter(const struct event *event, int fd, struct error *err)
{
	if (!event->filter || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, event->filter) == 0)
		return 0;
	if (errno != EINVAL)
		return error_set(err, errno, "cannot filter %s by '%s'", event->name,
				 event->filter);

	int rc = error_usage(err, "the kernel rejects the filter '%s' for %s", event->filter,
			     event->name);

	error_hint(err, "a filter compares the fields in the tracepoint's format file, such as "
			"'prev_pid == 1 && prev_comm ~ \"a*\"'");
	return rc;
}

int counter_probe(struct event *event, const struct counter_place *place, unsigned allowed,
		  unsigned *taken, struct error *err)
{
	struct open_attempt attempt = { .event = event, .place = place };
	struct event own = *event;
	AUTO_CLOSE int fd = attempt_with_fallbacks(&attempt, allowed);

	/* With neither the extended type nor a CPU, only a PMU's own event can choose that PMU. */
	if ((fd == -ENOENT || fd == -EINVAL) && place->cpu < 0 && terms_use_own_event(&own.attr)) {
		attempt = (struct open_attempt){ .event = &own, .place = place };
		fd = attempt_with_fallbacks(&attempt, allowed);
	}
	if (fd < 0)
		return refuse(&attempt, -fd, err);
	TRY(set_filter(event, fd, err));
	if (rename_event(event, attempt.taken) < 0)
		return error_no_memory(err);
	if (attempt.taken & FALLBACK_CPU_CLOCK)
		event->most_precise = false;
	if (event->most_precise && attempt.attr.perf.precise_ip < PRECISE_MAX)
		*taken |= FALLBACK_LESS_PRECISE;
	attempt.attr.perf.disabled = event->attr.perf.disabled;
	attempt.attr.perf.enable_on_exec = event->attr.perf.enable_on_exec;
	event->attr = attempt.attr;
	*taken |= attempt.taken;
	return fd_take(&fd);
}

uint64_t counter_read_format(const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;

	if ((attr->sample_type & PERF_SAMPLE_READ) && attr->sample_period)
		return attr->read_format;
	return attr->read_format | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
}

int counter_open(const struct event *event, const struct counter_place *place,
		 enum counter_start start, struct error *err)
{
	union attr attr = event->attr;

	attr.perf.read_format = counter_read_format(event);
	attr.perf.disabled = start != START_NOW;
	attr.perf.enable_on_exec = start == START_AT_EXEC;

	AUTO_CLOSE int fd = counter_try(&attr, place);

	if (fd < 0)
		return counter_refusal(event, place, -fd, err);
	TRY(set_filter(event, fd, err));
	return fd_take(&fd);
}

/* That wait is for an RCU grace period, and takes tens of ms. An io_uring drops its registered
 * files in a kernel worker, so one that outlives the descriptors spares lrec the wait. */
void counter_close_quickly(const int *fds, size_t count)
{
	struct io_uring holder;
	bool held = count &&
		    io_uring_queue_init_params(1, &holder, &(struct io_uring_params){ 0 }) == 0;

	if (held)
		io_uring_register_files(&holder, fds, (unsigned)count);
	for (size_t i = 0; i < count; i++)
		close(fds[i]);
	if (held)
		io_uring_queue_exit(&holder);
}

int counter_read(int fd, const struct event *event, size_t member, struct counter_value *ret)
{
	uint64_t read_format = counter_read_format(event);
	uint64_t words[GROUP_READ_MAX / 8];
	ssize_t got = read(fd, words, sizeof(words));
	size_t has_id = !!(read_format & PERF_FORMAT_ID);
	size_t has_lost = !!(read_format & PERF_FORMAT_LOST);
	struct counter_value value = { 0 };
	size_t at = 1;

	if (got <= 0)
		return got < 0 ? -errno : -ENODATA;
	value.count = words[0];
	if (read_format & PERF_FORMAT_TOTAL_TIME_ENABLED)
		value.time_enabled = words[at++];
	if (read_format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		value.time_running = words[at++];
	if (read_format & PERF_FORMAT_GROUP) {
		/* The exit of its task dissolves a group, and each event then stands alone. */
		at += (member < words[0] ? member : 0) * (1 + has_id + has_lost);
		value.count = words[at++];
	}
	if (has_lost)
		value.lost = words[at + has_id];
	*ret = value;
	return 0;
}
