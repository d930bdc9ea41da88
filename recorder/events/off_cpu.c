#include "recorder/events/off_cpu.h"

#include <string.h>

#include "recorder/events/configure.h"

/* Each switch takes this much of a ring, however little of it is copied. */
#define STACK_SIZE_DEFAULT 16384

static struct call_graph graph_of_waits(const struct event_options *options,
					const struct plan_scope *scope)
{
	struct call_graph graph = { CALL_GRAPH_FP, .depth = options->call_graph.depth };

	/* Copies of stacks could not be summed, and a deferred chain never comes in a deadlock. */
	if (call_graph_copies_stack(&options->call_graph) && !scope->kernel_barred) {
		graph.mode = CALL_GRAPH_UNWIND;
		graph.stack_size = options->call_graph.stack_size ?: STACK_SIZE_DEFAULT;
	}
	return graph;
}

static int add_event(struct drafts *drafts, struct event event, const char *cgroup,
		     struct error *err)
{
	struct draft *draft;

	TRY(drafts_add(drafts, &draft, err));
	event.leader = draft->event.leader;
	event.name = strdup(event.waits == WAIT_BLOCKED ? OFF_CPU_BLOCKED : OFF_CPU_RUNNABLE);
	event.cgroup = cgroup ? strdup(cgroup) : NULL;
	draft->event = event;
	return event.name && (event.cgroup || !cgroup) ? 0 : error_no_memory(err);
}

static int add_pair(const struct event_options *options, const struct plan_scope *scope,
		    struct drafts *drafts, const char *cgroup, struct error *err)
{
	struct call_graph graph = graph_of_waits(options, scope);
	struct event event = { .attr = configure_dummy(options, scope), .levels_given = true };
	struct perf_event_attr *attr = &event.attr.perf;
	uint64_t cgroup_field = attr->sample_type & PERF_SAMPLE_CGROUP;

	attr->sample_type &= PERF_SAMPLE_IP | TRAILER_FIELDS;
	attr->sample_regs_user = attr->sample_stack_user = attr->sample_max_stack = 0;
	attr->exclude_callchain_user = attr->exclude_callchain_kernel = attr->inherit_stat = 0;
	attr->disabled = 1;
	attr->enable_on_exec &= !scope->delayed;
	attr->inherit = scope->target->inherit && !scope->target->per_thread;

	attr->sample_type |= PERF_SAMPLE_PERIOD | cgroup_field;

	struct event switches = event;

	switches.waits = WAIT_RUNNABLE;
	switches.attr.perf.context_switch = 1;
	event.waits = WAIT_BLOCKED;
	event.unwound = graph.mode == CALL_GRAPH_UNWIND;
	call_graph_apply(&graph, attr);
	attr->sample_max_stack = MIN(graph.depth, drafts->items->event.attr.perf.sample_max_stack);
	/* /proc gives no frame pointer, so a sleeper's callers can only be unwound. */
	if (!event.unwound && scope->target->kind == TARGET_TASKS && scope->can_unwind &&
	    scope->can_unwind()) {
		switches.unwound = true;
		call_graph_apply(&(struct call_graph){ CALL_GRAPH_UNWIND, STACK_SIZE_DEFAULT },
				 &switches.attr.perf);
		switches.attr.perf.sample_max_stack = attr->sample_max_stack;
	}
	attr->exclude_callchain_kernel = !options->off_cpu.kernel || scope->kernel_barred;
	if (!scope->kernel_barred) {
		attr->config = PERF_COUNT_SW_CONTEXT_SWITCHES;
		attr->exclude_kernel = 0;
	}
	TRY(add_event(drafts, event, cgroup, err));
	return add_event(drafts, switches, cgroup, err);
}

static bool is_first_of_its_cgroup(const struct drafts *drafts, size_t index)
{
	const char *cgroup = drafts->items[index].event.cgroup ?: "";

	for (size_t i = 0; i < index; i++)
		if (strcmp(drafts->items[i].event.cgroup ?: "", cgroup) == 0)
			return false;
	return true;
}

int off_cpu_add_events(const struct event_options *options, const struct plan_scope *scope,
		       struct drafts *drafts, struct error *err)
{
	const struct target *target = scope->target;

	if (!options->off_cpu.on && (options->off_cpu.kernel || options->off_cpu.thresh.given))
		return error_usage(err, "--off-cpu-%s has no use without --off-cpu",
				   options->off_cpu.kernel ? "kernel" : "thresh");
	if (!options->off_cpu.on)
		return 0;
	if (cpuset_count(&target->cpus) < cpuset_count(&target->online))
		return error_usage(err,
				   "--off-cpu needs every CPU, since a wait that begins on one "
				   "may end on another: leave out -C");
	for (size_t i = 0, count = drafts->count; i < count; i++)
		if (!drafts->items[i].event.switches_output && is_first_of_its_cgroup(drafts, i))
			TRY(add_pair(options, scope, drafts, drafts->items[i].event.cgroup, err));
	return 0;
}

/* perf's own is a BPF output event, but perf 5.10 expects raw data of every such event. */
union attr off_cpu_file_attr(const union attr *sampler, enum wait_kind kind)
{
	union attr attr = *sampler;

	attr.perf.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
	attr.perf.config1 = kind;
	attr.perf.exclude_kernel = attr.perf.exclude_callchain_kernel;
	return attr;
}

const char *off_cpu_derived_name(const struct perf_event_attr *attr)
{
	if (attr->type != PERF_TYPE_SOFTWARE || attr->config != PERF_COUNT_SW_CONTEXT_SWITCHES)
		return NULL;
	if (attr->config1 == WAIT_BLOCKED)
		return OFF_CPU_BLOCKED;
	return attr->config1 == WAIT_RUNNABLE ? OFF_CPU_RUNNABLE : NULL;
}

bool off_cpu_is_perfs(const struct schema_event *event)
{
	return event->attr.perf.type == PERF_TYPE_SOFTWARE &&
	       event->attr.perf.config == PERF_COUNT_SW_BPF_OUTPUT &&
	       strcmp(event->name, OFF_CPU_BLOCKED) == 0;
}
