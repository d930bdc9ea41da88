/* perf_event_open gives one of a few errnos for dozens of causes. This finds the cause, mostly by
 * asking again without one thing at a time. */
#include <string.h>

#include "common/file.h"
#include "recorder/counters/counter.h"
#include "recorder/host/privilege.h"
#include "recorder/host/users.h"

struct refusal {
	const struct event *event;
	const struct counter_place *place;
	int code;
	struct buf cause, fix;
};

static void refusal_done(struct refusal *refusal)
{
	buf_done(&refusal->cause);
	buf_done(&refusal->fix);
}

static bool blame(struct refusal *refusal, const char *cause, const char *fix)
{
	buf_printf(&refusal->cause, "%s", cause);
	buf_printf(&refusal->fix, "%s", fix);
	return true;
}

static bool opens(union attr attr, struct counter_place place)
{
	attr.perf.disabled = 1;

	AUTO_CLOSE int fd = counter_try(&attr, &place);

	return fd >= 0;
}

static bool is_on_task(const struct counter_place *place)
{
	return place->pid >= 0 && !place->cgroup;
}

/* Branches that name no level take the event's, and the hypervisor's count as the kernel's. */
static bool sees_kernel(const struct perf_event_attr *attr)
{
	uint64_t levels = attr->branch_sample_type & PERF_SAMPLE_BRANCH_PLM_ALL;

	if (!attr->exclude_kernel)
		return true;
	if (!(attr->sample_type & PERF_SAMPLE_BRANCH_STACK))
		return false;
	return levels ? levels != PERF_SAMPLE_BRANCH_USER : !attr->exclude_hv;
}

static enum paranoid_level level_needed(const struct refusal *refusal, const char **ret_what)
{
	const struct perf_event_attr *attr = &refusal->event->attr.perf;

	*ret_what = "reading a tracepoint's data";
	if (attr->type == PERF_TYPE_TRACEPOINT && (attr->sample_type & PERF_SAMPLE_RAW))
		return PARANOID_TRACEPOINT_DATA;
	*ret_what = "recording whole CPUs";
	if (!is_on_task(refusal->place))
		return PARANOID_CPUS;
	*ret_what = "recording the kernel";
	if (sees_kernel(attr))
		return PARANOID_KERNEL;
	*ret_what = "recording physical addresses";
	return attr->sample_type & PERF_SAMPLE_PHYS_ADDR ? PARANOID_KERNEL : PARANOID_OWN_TASKS;
}

static bool blame_owner(struct refusal *refusal)
{
	struct counter_place self = *refusal->place;
	struct thread_owner owner;

	self.pid = 0;
	self.group_fd = -1;
	if (!is_on_task(refusal->place) || thread_owner(refusal->place->pid, &owner) < 0)
		return false;
	if (owner.user != geteuid()) {
		buf_printf(&refusal->cause, "process %d belongs to another user (", owner.pid);
		user_add_name(&refusal->cause, owner.user);
		buf_printf(&refusal->cause, ")");
	} else if (opens(refusal->event->attr, self)) {
		buf_printf(&refusal->cause, "process %d is privileged or not dumpable", owner.pid);
	} else {
		return false;
	}
	buf_printf(&refusal->cause, ", and lrec lacks CAP_PERFMON");
	access_fix_capabilities(&refusal->fix);
	return true;
}

static int explain_permission(struct refusal *refusal, struct error *err)
{
	const struct perf_event_attr *attr = &refusal->event->attr.perf;
	const char *what;
	enum paranoid_level level = level_needed(refusal, &what);
	int paranoid = access_paranoid();

	/* Where nothing is allowed, ask for no more than the user-space fallback needs. */
	bool falls_back = level == PARANOID_KERNEL && !refusal->event->levels_given &&
			  !(attr->sample_type & (PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_BRANCH_STACK));

	TRY(counter_check_any(falls_back ? PARANOID_OWN_TASKS : level, err));
	if (privilege_may_monitor()) {
		blame(refusal,
		      "the kernel refuses it even with CAP_PERFMON, as it does under lockdown, and "
		      "for a few kernel-only events",
		      "run lrec as root on the host");
	} else if (blame_owner(refusal)) {
		return 0;
	} else if (!attr->namespaces && level < PARANOID_OWN_TASKS && paranoid > (int)level) {
		buf_printf(&refusal->cause,
			   "%s needs CAP_PERFMON, or kernel.perf_event_paranoid at %d or less (it "
			   "is %d)",
			   what, level, paranoid);
		access_fix_refusal(&refusal->fix, level);
	} else {
		buf_printf(&refusal->cause, "%s needs CAP_PERFMON",
			   attr->namespaces ? "--namespaces" : "this event");
		access_fix_capabilities(&refusal->fix);
	}
	return 0;
}

static bool blame_missing_counter(struct refusal *refusal)
{
	uint32_t type = refusal->event->attr.perf.type;

	if (type != PERF_TYPE_HARDWARE && type != PERF_TYPE_HW_CACHE && type != PERF_TYPE_RAW)
		return blame(refusal, "this kernel has no such event",
			     "'lrec events' lists those that open here");
	if (counter_has_pmu())
		return blame(refusal, "this processor's PMU has no such event",
			     "'lrec events' lists those that open here");
	return blame(refusal, "this machine has no PMU (hardware counters), like most virtual ones",
		     "use a software event such as cpu-clock; 'lrec events' lists them");
}

static bool blame_extended_type(struct refusal *refusal)
{
	union attr plain = refusal->event->attr;
	struct counter_place on_cpu = { 0, cpuset_next(&refusal->event->cpus, -1), -1 };

	if (refusal->place->cpu >= 0 || !counter_is_generic(&plain.perf) ||
	    plain.perf.config <= PERF_HW_EVENT_MASK)
		return false;
	plain.perf.config &= PERF_HW_EVENT_MASK;
	plain.perf.exclude_kernel = 1;
	return opens(plain, on_cpu) &&
	       blame(refusal,
		     "this kernel cannot follow a thread over several kinds of core with this "
		     "event (arm64 before Linux 6.6)",
		     "use cycles or instructions, or a PMU's own event from 'lrec events'");
}

/* In cgroup2 the controller needs no enabling, but it stays at the root until some other is. */
static bool blame_cgroup(struct refusal *refusal)
{
	struct counter_place anywhere = { -1, refusal->place->cpu, -1 };

	if (!refusal->place->cgroup || refusal->place->group_fd >= 0 ||
	    !opens(refusal->event->attr, anywhere))
		return false;
	buf_printf(&refusal->cause, "the perf_event controller does not reach cgroup '%s'",
		   refusal->event->cgroup);
	if (refusal->code == ENOENT)
		buf_printf(&refusal->fix, "to hand it down: echo +pids | sudo tee "
					  "/sys/fs/cgroup/cgroup.subtree_control");
	else
		buf_printf(&refusal->fix, "use a kernel built with CONFIG_CGROUP_PERF");
	return true;
}

static bool blame_sample_field(struct refusal *refusal)
{
	static const struct {
		uint64_t bits;
		const char *what, *option;
	} fields[] = {
		{ PERF_SAMPLE_BRANCH_STACK, "such branch stacks", "-b, -j or --call-graph lbr" },
		{ PERF_SAMPLE_CODE_PAGE_SIZE, "code page sizes", "--code-page-size" },
		{ PERF_SAMPLE_DATA_PAGE_SIZE, "data page sizes", "--data-page-size" },
		{ PERF_SAMPLE_CGROUP, "cgroups", "--all-cgroups" },
		{ PERF_SAMPLE_REGS_INTR, "these registers", "--intr-regs" },
		{ PERF_SAMPLE_REGS_USER, "these user registers", "--user-regs" },
		{ PERF_SAMPLE_READ, "counter values", "the :S modifier" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		union attr attr = refusal->event->attr;

		if (!(attr.perf.sample_type & fields[i].bits))
			continue;
		attr.perf.sample_type &= ~fields[i].bits;
		attr.perf.cgroup &= fields[i].bits != PERF_SAMPLE_CGROUP;
		if (!opens(attr, *refusal->place))
			continue;
		buf_printf(&refusal->cause, "its samples cannot hold %s here", fields[i].what);
		buf_printf(&refusal->fix, "leave out %s", fields[i].option);
		return true;
	}
	return false;
}

/* Whether the event opens once `field` of its attr is 0. */
#define OPENS_WITHOUT(refusal, field)                                \
	({                                                           \
		union attr attr_ = (refusal)->event->attr;           \
		bool was_set_ = attr_.perf.field;                    \
		attr_.perf.field = 0;                                \
		(bool)(was_set_ && opens(attr_, *(refusal)->place)); \
	})

static bool blame_setting(struct refusal *refusal)
{
	const struct perf_event_attr *attr = &refusal->event->attr.perf;
	int64_t rate;

	if (attr->freq && !file_read_number(&rate, "/proc/sys/kernel/perf_event_max_sample_rate") &&
	    attr->sample_freq > (uint64_t)rate)
		return blame(refusal, "the frequency is above kernel.perf_event_max_sample_rate",
			     "use -F max");
	if (OPENS_WITHOUT(refusal, precise_ip))
		return blame(refusal, "it cannot be sampled that precisely here",
			     "use :P, which takes the highest precision there is");
	if (OPENS_WITHOUT(refusal, use_clockid))
		return blame(refusal, "its samples cannot be timed by that clock",
			     "use -k monotonic or -k monotonic_raw");
	if (OPENS_WITHOUT(refusal, context_switch))
		return blame(refusal, "this kernel does not report context switches",
			     "leave out --switch-events");
	if (OPENS_WITHOUT(refusal, sample_max_stack))
		return blame(refusal, "the stack depth is above kernel.perf_event_max_stack",
			     "ask for fewer frames, or raise that sysctl");
	if (OPENS_WITHOUT(refusal, exclude_idle))
		return blame(refusal, "its PMU cannot leave out idle time", "leave out :I");
	return blame_sample_field(refusal);
}

static bool blame_use(struct refusal *refusal)
{
	const struct perf_event_attr *attr = &refusal->event->attr.perf;
	struct counter_place alone = *refusal->place;
	union attr counting = { .perf = { .type = attr->type,
					  .size = attr->size,
					  .config = attr->config,
					  .config1 = attr->config1,
					  .config2 = attr->config2 } };

	alone.group_fd = -1;
	if (refusal->place->group_fd >= 0 && opens(refusal->event->attr, alone))
		return blame(refusal, "it opens alone, but does not fit in its group",
			     "make the group smaller, or add :W to let lrec split it");
	if (attr->type == PERF_TYPE_BREAKPOINT)
		return blame(
			refusal, "the processor cannot watch that address, length and access",
			"align the address to a length of 1, 2, 4 or 8; x86-64 has no read-only "
			"breakpoints");
	if (attr->type < PERF_TYPE_MAX && refusal->code != EOPNOTSUPP)
		return false;
	if (attr->sample_period && opens(counting, alone))
		return blame(refusal, "it can be counted, but not sampled",
			     "read it in another event's samples: -e '{cpu-clock,EVENT}:S'");
	if (is_on_task(&alone) &&
	    opens(counting, (struct counter_place){ -1, MAX(alone.cpu, 0), -1, false }))
		return blame(refusal, "it counts for a whole CPU or socket, not for a task",
			     "use -a");
	return false;
}

static bool blame_topdown(struct refusal *refusal)
{
	return refusal->event->role == ROLE_TOPDOWN_METRIC &&
	       blame(refusal, "a top-down metric can only be read, in a group that slots leads",
		     refusal->event->attr.perf.sample_type
			     ? "let another member sample: -e '{slots,cycles,topdown-retiring}:S'"
			     : "lrec counts each event on its own; use perf stat for this one");
}

static bool explain(struct refusal *refusal)
{
	switch (refusal->code) {
	case ENOENT:
	case ENXIO:
	case ENODEV:
		return blame_cgroup(refusal) || blame_extended_type(refusal) ||
		       blame_missing_counter(refusal);
	case EINVAL:
	case EOPNOTSUPP:
	case EOVERFLOW:
		return blame_cgroup(refusal) || blame_extended_type(refusal) ||
		       blame_setting(refusal) || blame_topdown(refusal) || blame_use(refusal);
	case ENODATA:
		return blame(refusal, "this PMU gives a load's data source only with mem-loads-aux",
			     "make that its leader: -e '{mem-loads-aux,mem-loads}:P'");
	case E2BIG:
		return blame(refusal, "it is too large or too new for this kernel",
			     "leave out config3, or make its group smaller");
	case ENOSPC:
		return blame(refusal, "the processor has no free debug register",
			     "use fewer breakpoints; most processors have four");
	case EBUSY:
		return blame(refusal, "another program has its PMU to itself",
			     "stop the other profiler");
	case EMFILE:
		return blame(refusal, "lrec has run out of file descriptors", "raise 'ulimit -n'");
	default:
		return false;
	}
}

int counter_refusal(const struct event *event, const struct counter_place *place, int code,
		    struct error *err)
{
	AUTO(refusal_done) struct refusal refusal = { event, place, code };

	if (counter_is_forbidden(code))
		TRY(explain_permission(&refusal, err));
	else if (!explain(&refusal))
		return error_set(err, code, "the kernel will not open %s", event->name);

	/* The default event's name would only distract from a missing permission. */
	int rc = error_plain(err, code, "cannot %s%s: %s", event->implied ? "record" : "open ",
			     event->implied ? "" : event->name, buf_text(&refusal.cause));

	error_hint(err, "%s", buf_text(&refusal.fix));
	return rc;
}
