#include "recorder/events/configure.h"

#include <inttypes.h>
#include <string.h>

#include "common/file.h"
#include "common/notice.h"
#include "common/schema.h"
#include "recorder/events/groups.h"

#define DEFAULT_FREQUENCY 4000
#define FORMAT_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

#if defined(__x86_64__)
#define SAMPLE_WEIGHT PERF_SAMPLE_WEIGHT_STRUCT
#else
#define SAMPLE_WEIGHT PERF_SAMPLE_WEIGHT
#endif

/* What has been said, so that a wildcard does not say it for every event. */
enum attr_notice {
	SAID_FREQUENCY = 1,
	SAID_DEPTH = 2,
	SAID_LBR = 4,
	SAID_EVERY_HIT = 8,
	SAID_NOT_DEFERRED = 16,
};

struct attr_setup {
	const struct event_options *options;
	const struct plan_scope *scope;
	uint64_t max_frequency, max_depth; /* 0 until read */
	unsigned said;
	struct error *err;
};

static bool first_time(struct attr_setup *setup, enum attr_notice note)
{
	bool first = !(setup->said & note);

	setup->said |= note;
	return first;
}

/* A sysctl's value, or UINT64_MAX if it is hidden, which leaves the kernel to judge. */
static uint64_t limit(const struct attr_setup *setup, const char *name, uint64_t *known)
{
	int64_t value;

	if (!*known) {
		const char *folder = setup->scope->sysctls ?: "/proc/sys/kernel";

		*known = file_read_number(&value, "%s/%s", folder, name) == 0 && value > 0
				 ? (uint64_t)value
				 : UINT64_MAX;
	}
	return *known;
}

static void set_levels(const struct event_options *options, struct draft *draft)
{
	struct event *event = &draft->event;
	struct perf_event_attr *attr = &event->attr.perf;
	unsigned flags = draft->modifiers.flags;

	if (options->all_user || options->all_kernel) {
		event->levels_given = true;
		attr->exclude_kernel = options->all_user;
		attr->exclude_user = options->all_kernel;
	}
	if (!(flags & (MODIFIER_USER | MODIFIER_KERNEL | MODIFIER_HYPERVISOR)))
		return;
	attr->exclude_hv = !(flags & MODIFIER_HYPERVISOR);
	if (!options->all_user && !options->all_kernel) {
		attr->exclude_user = !(flags & MODIFIER_USER);
		attr->exclude_kernel = !(flags & MODIFIER_KERNEL);
	}
	event->levels_given = true;
}

static void set_modifiers(struct draft *draft, bool leads)
{
	struct event *event = &draft->event;
	struct perf_event_attr *attr = &event->attr.perf;
	unsigned flags = draft->modifiers.flags;

	if (flags & (MODIFIER_GUEST | MODIFIER_HOST)) {
		event->guest_given = true;
		attr->exclude_guest = !(flags & MODIFIER_GUEST);
		attr->exclude_host = !(flags & MODIFIER_HOST);
	} else if (!draft->vendor_levels) {
		/* perf's rule: modifiers let guests in, unless u or p is among them. */
		attr->exclude_guest = !(draft->has_own_modifiers || event->implied) ||
				      flags & MODIFIER_USER || draft->modifiers.precise;
	}
	event->most_precise = flags & MODIFIER_MOST_PRECISE || event->implied;
	event->weak_group = flags & MODIFIER_WEAK;
	if (event->most_precise || draft->modifiers.precise)
		attr->precise_ip = event->most_precise ? 3 : draft->modifiers.precise;
	attr->exclude_idle = !!(flags & MODIFIER_NOT_IDLE);
	attr->pinned = leads && flags & MODIFIER_PINNED;
	attr->exclusive = leads && flags & MODIFIER_EXCLUSIVE;
}

static int set_frequency(struct attr_setup *setup, uint64_t asked, struct perf_event_attr *attr)
{
	uint64_t most = limit(setup, "perf_event_max_sample_rate", &setup->max_frequency);
	uint64_t wanted = asked ?: DEFAULT_FREQUENCY;

	attr->freq = 1;
	attr->sample_freq = MIN(wanted, most);
	if (wanted == FREQUENCY_MAX && most == UINT64_MAX)
		return error_plain(setup->err, ENOENT,
				   "-F max: cannot read kernel.perf_event_max_sample_rate");
	if (wanted <= most)
		return 0;
	if (wanted != FREQUENCY_MAX && setup->options->strict_frequency) {
		int rc = error_plain(setup->err, ERANGE,
				     "%" PRIu64 " Hz is above the kernel's limit of %" PRIu64 " Hz",
				     wanted, most);

		error_hint(setup->err,
			   "use -F max, or: sudo sysctl kernel.perf_event_max_sample_rate=%" PRIu64,
			   wanted);
		return rc;
	}
	if (!first_time(setup, SAID_FREQUENCY))
		return 0;
	if (wanted == FREQUENCY_MAX)
		notice("sampling at %" PRIu64 " Hz, the kernel's limit", most);
	else
		notice("sampling at %" PRIu64 " Hz, not %" PRIu64
		       ": that is the limit in kernel.perf_event_max_sample_rate",
		       most, wanted);
	return 0;
}

static int set_rate(struct attr_setup *setup, struct draft *draft)
{
	const struct event_options *options = setup->options;
	struct perf_event_attr *attr = &draft->event.attr.perf;
	uint64_t period = options->period, frequency = options->frequency;

	if (draft->overrides.rate_given) {
		period = draft->overrides.period;
		frequency = draft->overrides.frequency;
	} else if (draft->event.switches_output) {
		period = 1;
	} else if (!period && !frequency) {
		period = attr->type == PERF_TYPE_TRACEPOINT ? 1 : attr->sample_period;
	}
	if (period > INT64_MAX)
		return error_usage(setup->err, "the period of %s must be below 2^63",
				   draft->event.name);
	attr->sample_period = period;
	attr->freq = 0;
	if (!period && (frequency || !draft->overrides.rate_given))
		TRY(set_frequency(setup, frequency, attr));
	if (options->no_samples && !draft->overrides.rate_given && !draft->event.switches_output)
		attr->sample_period = 0;
	return 0;
}

/* Whether the kernel counts it in software, one hit at a time. */
static bool counts_hits(const struct perf_event_attr *attr)
{
	if (attr->type == PERF_TYPE_SOFTWARE)
		return attr->config > PERF_COUNT_SW_TASK_CLOCK;
	return attr->type == PERF_TYPE_TRACEPOINT || attr->type == PERF_TYPE_BREAKPOINT;
}

/* With this field and a fixed period, the kernel samples every hit of a software event whatever the
 * period. So there it is left out unless -P insists; readers then take the attr's period. */
static void set_period_field(struct attr_setup *setup, struct event *event)
{
	struct perf_event_attr *attr = &event->attr.perf;
	bool defeats_period = counts_hits(attr) && !attr->freq && attr->sample_period > 1;
	bool wanted = attr->freq || (attr->type == PERF_TYPE_TRACEPOINT && !defeats_period);

	if (setup->options->period_field != CHOICE_DEFAULT)
		wanted = setup->options->period_field == CHOICE_YES;
	if (wanted)
		attr->sample_type |= PERF_SAMPLE_PERIOD;
	if (wanted && defeats_period && first_time(setup, SAID_EVERY_HIT))
		notice("with -P the kernel samples every hit of %s, whatever its period",
		       event->name);
}

static bool wants_time(const struct event_options *options, const struct plan_scope *scope)
{
	if (options->timestamp != CHOICE_DEFAULT)
		return options->timestamp == CHOICE_YES;
	return !scope->target->per_thread || scope->needs_time || scope->wall_clock;
}

/* What the options alone decide. */
static void set_common(const struct event_options *options, const struct plan_scope *scope,
		       struct perf_event_attr *attr)
{
	const struct {
		bool wanted;
		uint64_t bits;
	} fields[] = {
		{ true, PERF_SAMPLE_IP | PERF_SAMPLE_TID },
		{ wants_time(options, scope), PERF_SAMPLE_TIME },
		{ scope->target->kind == TARGET_CPUS || options->sample_cpu, PERF_SAMPLE_CPU },
		{ options->raw || attr->type == PERF_TYPE_TRACEPOINT,
		  PERF_SAMPLE_RAW | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU },
		{ options->data, PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC },
		{ options->phys_data, PERF_SAMPLE_PHYS_ADDR },
		{ options->data_page_size, PERF_SAMPLE_DATA_PAGE_SIZE },
		{ options->code_page_size, PERF_SAMPLE_CODE_PAGE_SIZE },
		{ options->weight, SAMPLE_WEIGHT },
		{ options->transaction, PERF_SAMPLE_TRANSACTION },
		{ options->all_cgroups, PERF_SAMPLE_CGROUP },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		attr->sample_type |= fields[i].wanted ? fields[i].bits : 0;
	attr->sample_id_all = 1;
	attr->read_format = PERF_FORMAT_ID | PERF_FORMAT_LOST;
	if (options->stat || options->running_time)
		attr->read_format |= FORMAT_TIMES;
	attr->inherit_stat = options->stat;
	attr->use_clockid = options->clock.given || scope->wall_clock;
	if (attr->use_clockid)
		attr->clockid = options->clock.given ? options->clock.id : CLOCK_MONOTONIC;
}

static void apply_call_graph(const struct event_options *options, const struct call_graph *graph,
			     struct perf_event_attr *attr)
{
	call_graph_apply(graph, attr);
	if (call_graph_on(graph)) {
		attr->exclude_callchain_user |= options->kernel_callchains;
		attr->exclude_callchain_kernel |= options->user_callchains;
	}
}

static int note_unwinding(struct attr_setup *setup, const struct call_graph *graph,
			  struct event *event)
{
	event->unwound = graph->mode == CALL_GRAPH_UNWIND;
	event->size_is_free = event->unwound && !graph->stack_size;
	if (event->unwound && setup->options->kernel_callchains)
		return error_usage(setup->err,
				   "--kernel-callchains leaves nothing to unwind: use -g");
	if (event->unwound && event->attr.perf.sample_regs_user)
		return error_usage(setup->err, "--call-graph unwind writes no registers: leave out "
					       "--user-regs, or use --call-graph dwarf");
	return 0;
}

static void defer_user_chains(struct attr_setup *setup, struct event *event)
{
	if (!setup->scope->cannot_defer || !setup->scope->cannot_defer())
		ATTR_FLAGS(&event->attr) |= ATTR_DEFER_CALLCHAIN;
	else if (first_time(setup, SAID_NOT_DEFERRED))
		notice("this kernel cannot defer call chains, so each is taken with its sample");
}

static int set_call_graph(struct attr_setup *setup, struct draft *draft)
{
	const struct call_graph *own = &draft->overrides.call_graph;
	struct call_graph graph = setup->options->call_graph;
	struct perf_event_attr *attr = &draft->event.attr.perf;

	graph.deferred = own->mode ? own->deferred : graph.deferred;
	graph.mode = own->mode ?: graph.mode;
	graph.stack_size = own->stack_size ?: graph.stack_size;
	graph.depth = own->depth ?: graph.depth;
	if (own->depth && !own->mode && !call_graph_on(&graph))
		graph.mode = CALL_GRAPH_FP;
	if (own->stack_size && !call_graph_copies_stack(&graph))
		return error_usage(setup->err, "%s: stack-size needs call-graph=dwarf or unwind",
				   draft->event.name);
	if (graph.mode == CALL_GRAPH_LBR && (attr->branch_sample_type || attr->exclude_user)) {
		graph.mode = CALL_GRAPH_FP;
		if (first_time(setup, SAID_LBR))
			notice("%s uses frame pointers, since lbr call graphs %s",
			       draft->event.name,
			       attr->exclude_user ? "cover only user space"
						  : "need the branch stack to themselves");
	}
	if (graph.depth && graph.depth > limit(setup, "perf_event_max_stack", &setup->max_depth)) {
		if (first_time(setup, SAID_DEPTH))
			notice("call chains end at %" PRIu64
			       " frames, not %u: that is the limit in kernel.perf_event_max_stack",
			       setup->max_depth, graph.depth);
		graph.depth = 0;
	}
	TRY(note_unwinding(setup, &graph, &draft->event));
	apply_call_graph(setup->options, &graph, attr);
	if (graph.deferred && graph.mode == CALL_GRAPH_FP)
		defer_user_chains(setup, &draft->event);
	/* PEBS and IBS give the IP of an instruction that retired before the interrupt, which is
	 * when the stack is copied. Unwinding needs both from one instant. */
	if (draft->event.implied && call_graph_copies_stack(&graph)) {
		draft->event.most_precise = false;
		attr->precise_ip = 0;
	}
	/* The kernel refuses otherwise: a user stack can fault, and faults are traced functions. */
	if (draft->event.tracepoint && strcmp(draft->event.tracepoint, "ftrace:function") == 0)
		attr->exclude_callchain_user = 1;
	return 0;
}

/* The fields that only an event with samples can have. */
static void set_machine_state(const struct event_options *options, struct draft *draft)
{
	const struct overrides *own = &draft->overrides;
	struct perf_event_attr *attr = &draft->event.attr.perf;

	if (attr_is_dummy(attr) || draft->event.switches_output)
		return;
	attr->branch_sample_type = own->has_branches == CHOICE_NO ? 0
								  : own->branches ?: options->branches;
	attr->sample_regs_intr = options->intr_regs;
	attr->sample_regs_user = options->user_regs;
	attr->sample_type |= (attr->branch_sample_type ? PERF_SAMPLE_BRANCH_STACK : 0) |
			     (attr->sample_regs_intr ? PERF_SAMPLE_REGS_INTR : 0) |
			     (attr->sample_regs_user ? PERF_SAMPLE_REGS_USER : 0);
}

static int set_sampling(struct attr_setup *setup, struct draft *draft)
{
	struct perf_event_attr *attr = &draft->event.attr.perf;

	set_common(setup->options, setup->scope, attr);
	if (draft->overrides.time == CHOICE_YES)
		attr->sample_type |= PERF_SAMPLE_TIME;
	if (draft->overrides.time == CHOICE_NO)
		attr->sample_type &= ~(uint64_t)PERF_SAMPLE_TIME;
	if (draft->modifiers.flags & MODIFIER_READ)
		attr->sample_type |= PERF_SAMPLE_READ;
	TRY(set_rate(setup, draft));
	set_period_field(setup, &draft->event);
	set_machine_state(setup->options, draft);
	return set_call_graph(setup, draft);
}

static bool inherits(const struct plan_scope *scope, enum choice own)
{
	if (own != CHOICE_DEFAULT)
		return own == CHOICE_YES;
	return scope->target->inherit && !scope->target->per_thread;
}

static int configure(struct attr_setup *setup, struct drafts *drafts, size_t index)
{
	struct draft *draft = &drafts->items[index];
	const struct plan_scope *scope = setup->scope;
	struct event *event = &draft->event;
	struct perf_event_attr *attr = &event->attr.perf;
	bool leads = event->leader == index;

	set_levels(setup->options, draft);
	set_modifiers(draft, leads);
	attr->disabled = leads;
	attr->enable_on_exec = leads && scope->target->kind == TARGET_COMMAND && !scope->delayed;
	attr->inherit = inherits(scope, draft->overrides.inherit);
	if (scope->counting) {
		attr->sample_period = 0;
		attr->freq = 0;
		attr->read_format = FORMAT_TIMES;
		return 0;
	}
	return set_sampling(setup, draft);
}

static int check_options(const struct event_options *options, const struct plan_scope *scope,
			 struct error *err)
{
	if (options->frequency && options->period)
		return error_usage(err,
				   "-F and -c cannot be used together: -F is samples a second, "
				   "and -c is events for each sample");
	if (options->all_kernel && options->all_user)
		return error_usage(err, "--all-kernel and --all-user cannot be used together");
	if (options->kernel_callchains && options->user_callchains)
		return error_usage(
			err, "--kernel-callchains and --user-callchains cannot be used together");
	if (options->latency && scope->target->kind == TARGET_CPUS && scope->target->every_cpu)
		return error_usage(err,
				   "--latency weighs samples by how many of one program's "
				   "threads run, so it cannot go with -a: give a command or -p");
	if (options->timestamp == CHOICE_NO && scope->needs_time)
		return error_usage(err, "--no-timestamp cannot be used here: the other options "
					"need records in time order");
	return 0;
}

int configure_drafts(struct drafts *drafts, const struct event_options *options,
		     const struct plan_scope *scope, struct error *err)
{
	struct attr_setup setup = { options, scope, .err = err };

	TRY(check_options(options, scope, err));
	for (size_t i = 0; i < drafts->count; i++)
		TRY(configure(&setup, drafts, i));
	return groups_reconcile(drafts, scope, err);
}

union attr configure_dummy(const struct event_options *options, const struct plan_scope *scope)
{
	union attr dummy = { 0 };
	struct perf_event_attr *attr = &dummy.perf;

	attr->type = PERF_TYPE_SOFTWARE;
	attr->config = PERF_COUNT_SW_DUMMY;
	attr->sample_period = 1;
	attr->exclude_kernel = attr->exclude_hv = attr->exclude_guest = 1;
	attr->disabled = attr->enable_on_exec = scope->target->kind == TARGET_COMMAND;
	set_common(options, scope, attr);
	apply_call_graph(options, &options->call_graph, attr);
	attr->sample_type &= ~(uint64_t)PERF_SAMPLE_BRANCH_STACK;
	attr->branch_sample_type = 0;
	return dummy;
}
