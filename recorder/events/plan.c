#include "recorder/events/plan.h"

#include <string.h>

#include "common/notice.h"
#include "common/sideband_kinds.h"
#include "recorder/events/attr_text.h"
#include "recorder/events/configure.h"
#include "recorder/events/off_cpu.h"
#include "recorder/events/select.h"

/* Copies the sideband bits of the given kinds, and those that belong to no kind. */
static void copy_sideband(struct perf_event_attr *to, const struct perf_event_attr *from,
			  unsigned kinds)
{
	bool mmap = kinds & SIDEBAND_MMAP, comm = kinds & SIDEBAND_COMM;

	to->mmap = mmap && from->mmap;
	to->mmap2 = mmap && from->mmap2;
	to->mmap_data = mmap && from->mmap_data;
	to->build_id = mmap && from->build_id;
	to->ksymbol = mmap && from->ksymbol;
	to->bpf_event = mmap && from->bpf_event;
	to->comm = comm && from->comm;
	to->comm_exec = comm && from->comm_exec;
	to->task = kinds & SIDEBAND_TASK && from->task;
	to->context_switch = from->context_switch;
	to->namespaces = from->namespaces;
	to->cgroup = from->cgroup;
}

/* Whether a stage follows the tasks, whatever the file is to say of them. */
static bool needs_all_sideband(const struct plan *plan)
{
	return plan_unwinds(plan) || plan_waits(plan) || plan_defers(plan);
}

static int add_tracking(struct plan *plan, const struct event_options *options,
			const struct plan_scope *scope, struct error *err)
{
	struct event *event = &plan->events[plan->count];
	struct perf_event_attr *attr = &event->attr.perf;
	struct perf_event_attr wanted = {
		.mmap = 1,
		.mmap2 = 1,
		.build_id = options->buildid_mmap ? options->buildid_mmap == CHOICE_YES
						  : scope->kernel_build_ids,
		.ksymbol = 1,
		.bpf_event = !options->no_bpf_event,
		.comm = 1,
		.comm_exec = 1,
		.task = 1,
		.context_switch = options->switch_events,
		.namespaces = options->namespaces,
		.cgroup = options->all_cgroups,
	};

	plan->tracking_fields = configure_dummy(options, scope);
	plan->tracking_folded = scope->target->kind != TARGET_CPUS && !scope->delayed;
	event->attr = plan->tracking_fields;
	attr->sample_type &= PERF_SAMPLE_IP | TRAILER_FIELDS;
	attr->sample_regs_user = attr->sample_stack_user = attr->sample_max_stack = 0;
	attr->exclude_callchain_user = attr->exclude_callchain_kernel = 0;
	/* Folded, its READ records would pass for the first event's. */
	attr->inherit_stat = 0;
	for (const struct event *other = plan->events; other < event; other++) {
		attr->inherit |= other->attr.perf.inherit;
		plan->tracking_folded &= !cpuset_count(&other->cpus);
	}

	/* As in perf, data mappings follow the event that the file shows as tracking. */
	const union attr *shown =
		plan->tracking_folded ? &plan->events->attr : &plan->tracking_fields;

	wanted.mmap_data = !!(shown->perf.sample_type & PERF_SAMPLE_ADDR);
	copy_sideband(attr, &wanted,
		      needs_all_sideband(plan) ? SIDEBAND_ALL : scope->sideband_asked);
	if (plan_defers(plan))
		ATTR_FLAGS(&event->attr) |= ATTR_DEFER_OUTPUT;
	event->unwound = options->call_graph.mode == CALL_GRAPH_UNWIND;
	event->leader = plan->count++;
	event->tracking = event->levels_given = true;
	event->name = strdup("dummy:u");
	return event->name ? 0 : error_no_memory(err);
}

/* Readers disagree on whose attr describes a trailer, so all events get the same one. */
static void unify_trailers(struct plan *plan, const struct event_options *options,
			   const struct plan_scope *scope)
{
	uint64_t trailer = scope->needs_time || needs_all_sideband(plan) ? PERF_SAMPLE_TIME : 0;
	bool needs_id = scope->pipe;

	for (size_t i = 0; i < plan->count && !plan->events[i].tracking; i++) {
		trailer |= plan->events[i].attr.perf.sample_type & TRAILER_FIELDS;
		needs_id |= !!(plan->events[i].attr.perf.sample_type & PERF_SAMPLE_READ);
	}
	if (plan_file_count(plan) > 1 || options->sample_identifier)
		trailer |= PERF_SAMPLE_IDENTIFIER;
	else if (needs_id)
		trailer |= PERF_SAMPLE_ID;
	for (size_t i = 0; i < plan->count; i++) {
		struct perf_event_attr *attr = &plan->events[i].attr.perf;

		attr->sample_type = (attr->sample_type & ~(uint64_t)TRAILER_FIELDS) | trailer;
	}
}

/* A file has one attr size. */
static void set_sizes(struct plan *plan)
{
	uint32_t size = ATTR_SIZE_PORTABLE;

	for (size_t i = 0; i < plan->count; i++)
		if (ATTR_CONFIG3(&plan->events[i].attr))
			size = ATTR_SIZE_CONFIG3;
	for (size_t i = 0; i < plan->count; i++)
		plan->events[i].attr.perf.size = size;
}

static void note_times_kept(const struct plan *plan, const struct drafts *drafts)
{
	for (size_t i = 0; i < drafts->count; i++) {
		if (drafts->items[i].overrides.time == CHOICE_NO &&
		    plan->events[i].attr.perf.sample_type & PERF_SAMPLE_TIME) {
			notice("%s keeps its times, since the rest of the capture has them",
			       plan->events[i].name);
			return;
		}
	}
}

static void say_attrs(const struct plan *plan)
{
	for (size_t i = 0; i < plan_file_count(plan); i++) {
		AUTO(buf_done) struct buf text = { 0 };
		union attr attr = plan_file_attr(plan, i);

		attr_format(&attr, &text);
		notice("attr of %s: %s", plan->events[i].name, buf_text(&text));
	}
}

static bool needs_tracking(const struct event_options *options, const struct plan_scope *scope)
{
	return !scope->counting && (scope->sideband_asked || options->switch_events ||
				    options->namespaces || options->all_cgroups);
}

static struct event_options with_implied(const struct event_options *given)
{
	struct event_options options = *given;

	options.switch_events |= options.latency;
	if (options.off_cpu.on && !options.call_graph.mode)
		event_options_use_call_graph(&options);
	return options;
}

int plan_make(const struct event_options *given, const struct plan_scope *scope, struct plan *ret,
	      struct error *err)
{
	const struct event_options settled = with_implied(given), *options = &settled;
	AUTO(drafts_done) struct drafts drafts = { 0 };
	AUTO(plan_done)
	struct plan plan = {
		.sideband_written = scope->sideband_written,
		.sysfs = scope->sysfs,
		.tracefs = scope->tracefs,
	};

	TRY(select_events(options, scope, &drafts, err));
	TRY(configure_drafts(&drafts, options, scope, err));
	TRY(off_cpu_add_events(options, scope, &drafts, err));
	plan.events = calloc(drafts.count + 1, sizeof(*plan.events));
	if (!plan.events)
		return error_no_memory(err);
	for (; plan.count < drafts.count; plan.count++) {
		plan.events[plan.count] = drafts.items[plan.count].event;
		drafts.items[plan.count].event = (struct event){ 0 };
	}
	if (needs_tracking(options, scope) || needs_all_sideband(&plan))
		TRY(add_tracking(&plan, options, scope, err));
	if (!scope->counting)
		unify_trailers(&plan, options, scope);
	note_times_kept(&plan, &drafts);
	set_sizes(&plan);
	if (notice_wanted(NOTICE_VERBOSE + 1))
		say_attrs(&plan);
	*ret = plan;
	plan = (struct plan){ 0 };
	return 0;
}

int plan_make_one(const char *list, const struct plan_scope *scope, struct plan *ret,
		  struct error *err)
{
	struct event_step step = { STEP_EVENTS, list };
	struct event_options options = { .steps = { &step, 1 } };

	return plan_make(&options, scope, ret, err);
}

void event_done(struct event *event)
{
	free(event->name);
	free(event->filter);
	free(event->cgroup);
	free(event->group_name);
	free(event->tracepoint);
	*event = (struct event){ 0 };
}

void plan_done(struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		event_done(&plan->events[i]);
	free(plan->events);
	*plan = (struct plan){ 0 };
}

bool plan_unwinds(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->events[i].unwound)
			return true;
	return false;
}

bool plan_unwinds_samples(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->events[i].unwound && plan->events[i].waits != WAIT_RUNNABLE)
			return true;
	return false;
}

bool plan_waits(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->events[i].waits)
			return true;
	return false;
}

bool plan_defers(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (ATTR_FLAGS(&plan->events[i].attr) & ATTR_DEFER_CALLCHAIN)
			return true;
	return false;
}

size_t plan_file_count(const struct plan *plan)
{
	return plan->count - plan->tracking_folded;
}

static void show_tracking_fields(struct perf_event_attr *attr, const struct perf_event_attr *fields)
{
	attr->sample_type |= fields->sample_type & ~(uint64_t)TRAILER_FIELDS;
	attr->sample_regs_user = fields->sample_regs_user;
	attr->sample_stack_user = fields->sample_stack_user;
	attr->sample_max_stack = fields->sample_max_stack;
	attr->exclude_callchain_user = fields->exclude_callchain_user;
	attr->exclude_callchain_kernel = fields->exclude_callchain_kernel;
	attr->inherit_stat = fields->inherit_stat;
}

union attr plan_file_attr(const struct plan *plan, size_t index)
{
	const struct event *event = &plan->events[index];
	const struct event *last = &plan->events[plan->count - 1];
	union attr attr = event->attr;

	attr_show_joined(&attr);
	if (event->tracking)
		show_tracking_fields(&attr.perf, &plan->tracking_fields.perf);
	if (event->tracking || (index == 0 && plan->tracking_folded))
		copy_sideband(&attr.perf, &last->attr.perf, plan->sideband_written);
	return attr;
}
