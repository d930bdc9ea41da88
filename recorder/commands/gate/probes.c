#include "recorder/commands/gate/probes.h"

#include <stdio.h>
#include <string.h>

#include "common/shortage.h"
#include "recorder/commands/gate/traits.h"
#include "recorder/counters/counter.h"

#define ALL_LEVELS "user+kernel"
#define MANY_EVENTS 64
#define SYSCALLS_WORD "syscalls"

static const struct {
	const char *name;
	enum usage_field field;
	enum figure_source source;
	enum figure_unit unit;
} own_figures[] = {
	{ "wall-time", USAGE_WALL_TIME, SOURCE_CLOCK, UNIT_NS },
	{ "cpu-time", USAGE_CPU_TIME, SOURCE_WAIT4, UNIT_NS },
	{ "peak-rss", USAGE_PEAK_RSS, SOURCE_WAIT4, UNIT_BYTES },
};

/* A figure and its probe, before they join the lists. */
struct candidate {
	struct figure figure;
	struct probe probe;
	struct error why; /* its code is set if the figure is missing */
};

#define CANDIDATE_INIT              \
	{                           \
		.probe.held_fd = -1 \
	}

static void probe_done(struct probe *probe)
{
	for (size_t i = 0; i < probe->part_count; i++)
		event_done(&probe->parts[i]);
	probe->part_count = 0;
	fd_close(&probe->held_fd);
}

static void candidate_done(struct candidate *candidate)
{
	figure_done(&candidate->figure);
	probe_done(&candidate->probe);
}

void probes_done(struct probes *probes)
{
	AUTO_FREE int *tracepoints = calloc(probes->count + 1, sizeof(*tracepoints));
	size_t count = 0;

	for (size_t i = 0; tracepoints && i < probes->count; i++)
		if (probes->items[i].held_fd >= 0 && probes->items[i].parts->tracepoint)
			tracepoints[count++] = fd_take(&probes->items[i].held_fd);
	counter_close_quickly(tracepoints, count);
	for (size_t i = 0; i < probes->count; i++)
		probe_done(&probes->items[i]);
	if (probes->fault_check.part_count)
		probe_done(&probes->fault_check);
	function_finder_done(&probes->finder);
	free(TAKE(probes->items));
	probes->count = probes->capacity = 0;
}

/* Adds the candidate unless its figure is there already, and visits whichever stands. */
static int admit(struct probes *probes, struct candidate *candidate,
		 const struct probe_request *request, struct error *err)
{
	struct figure_list *figures = &probes->result->figures;
	struct figure *figure = &candidate->figure;
	const struct error *why = candidate->why.code ? &candidate->why : NULL;

	figure->selector = figure->selector ?: strdup(request->selector);
	if (!figure->name || !figure->event || !figure->selector || !figure->levels ||
	    (request->filter && !(figure->filter = strdup(request->filter))) ||
	    (why && !(figure->missing = strdup(why->message))) ||
	    ARRAY_RESERVE(probes->items, probes->capacity, probes->count + 1) < 0)
		return error_no_memory(err);
	figures_for_each(other, figures) {
		if (figure_same_event(other, figure) && !strcmp(other->levels, figure->levels) &&
		    !other->missing == !why)
			return request->visit(request->context, other, why, err);
		if (!strcmp(other->name, figure->name))
			return error_usage(err,
					   "two different events are called %s; rename one, "
					   "as in EVENT/name=NAME/",
					   figure->name);
	}
	TRY(figure_list_append(figures, figure, err));
	probes->items[probes->count++] = candidate->probe;
	candidate->probe = (struct probe){ .held_fd = -1 };
	return request->visit(request->context, &figures->items[figures->count - 1], why, err);
}

static struct figure plain_figure(const char *name)
{
	struct figure figure = { strdup(name), strdup(name), strdup(name), NULL,
				 strdup(ALL_LEVELS) };

	if (!figure.selector) /* admit() would take it for one to fill in */
		shortage_note(-ENOMEM);
	return figure;
}

/* Opens the event on lrec itself, where it never counts, to learn which fallbacks it needs. Groups
 * are dissolved: they make partial counts comparable, and a gate takes only whole ones. */
static int try_part(struct probes *probes, struct probe *probe, struct event *part,
		    struct error *why)
{
	const unsigned allowed = FALLBACK_USER_ONLY | FALLBACK_HOST_ONLY | FALLBACK_WITH_GUESTS;
	struct counter_place self = { 0, -1, -1 };
	unsigned taken = 0;

	fd_close(&probe->held_fd);
	part->attr.perf.inherit = 0; /* or each run would pay for a copy */
	probe->held_fd = counter_probe(part, &self, allowed, &taken, why);
	part->attr.perf.inherit = 1;
	why->usage = false; /* a rejected filter may be the baseline's */
	TRY(probe->held_fd);

	const char *silence = counter_why_silent(part);

	if (silence)
		return error_plain(why, ENODATA, "%s cannot count: %s", part->name, silence);
	if (taken & FALLBACK_USER_ONLY)
		result_say(probes->result, "events marked :u leave out the kernel, which needs "
					   "CAP_PERFMON or kernel.perf_event_paranoid at 1");
	return 0;
}

/* Every system call is made by user code, but the tracepoint fires in the kernel, where :u would
 * see none. */
static void count_users_calls(struct event *part)
{
	if (part->tracepoint && !strcmp(part->tracepoint, SYSCALLS_EVENT) &&
	    !part->attr.perf.exclude_user)
		part->attr.perf.exclude_kernel = 0;
}

static int open_fault_check(struct probes *probes, struct error *why)
{
	struct probe *fault_check = &probes->fault_check;
	struct event *event = fault_check->parts;

	*fault_check = (struct probe){ .part_count = 1, .held_fd = -1 };
	event->attr.perf = (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
						     .size = PERF_ATTR_SIZE_VER0,
						     .config = PERF_COUNT_SW_PAGE_FAULTS,
						     .exclude_kernel = 1,
						     .exclude_hv = 1 };
	event->name = strdup("page-faults:u");

	int rc = event->name ? try_part(probes, fault_check, event, why) : error_no_memory(why);

	if (rc < 0)
		probe_done(fault_check);
	return rc;
}

static int try_counter(struct probes *probes, struct candidate *candidate)
{
	struct probe *probe = &candidate->probe;

	if (probes->source == USE_WAIT4)
		return error_plain(&candidate->why, ENOTSUP,
				   "--source wait4 was given, and wait4 does not report %s",
				   probe->parts->name);
	count_users_calls(probe->parts);
	for (size_t i = 0; i < probe->part_count; i++)
		TRY(try_part(probes, probe, &probe->parts[i], &candidate->why));
	return probes->fault_check.part_count ? 0 : open_fault_check(probes, &candidate->why);
}

/* Turns a counter that failed into a figure from wait4, if that has it. */
static void fall_back(struct probes *probes, struct candidate *candidate, int cause)
{
	const struct event *event = candidate->probe.parts;
	bool refused = counter_is_forbidden(cause);
	enum usage_field field = trait_usage_field(event);

	if (probes->source == USE_PERF || field == USAGE_COUNT || event->levels_given ||
	    !(refused || cause == ENODATA || probes->source == USE_WAIT4))
		return;
	if (refused)
		result_say(probes->result,
			   "faults, context switches and CPU time come from wait4, since %s",
			   candidate->why.message);
	else if (cause == ENODATA)
		result_say(probes->result, "%s comes from wait4, since %s", candidate->figure.name,
			   candidate->why.message);
	probes->refused |= refused;
	probe_done(&candidate->probe);
	candidate->probe.field = field;
	candidate->figure.source = SOURCE_WAIT4;
	candidate->why.code = 0;
}

/* A gate under Valgrind is to give the same on any runner, as any user. So it takes from wait4 all
 * that wait4 has. Returns whether the figure needs no counter. */
static bool count_portably(const struct probes *probes, struct candidate *candidate)
{
	const struct event *event = candidate->probe.parts;
	struct figure *figure = &candidate->figure;

	if (probes->source != USE_VALGRIND)
		return false;
	candidate->probe.field = trait_usage_field(event);
	if (trait_is_user_instructions(event)) {
		figure->source = SOURCE_VALGRIND;
		free(figure->name);
		figure->name = strdup("instructions");
	} else if (candidate->probe.field != USAGE_COUNT && !event->levels_given) {
		figure->source = SOURCE_WAIT4;
	} else {
		return false;
	}
	probe_done(&candidate->probe);
	return true;
}

/* A fallback changes the name, parts are shown under one, and a tracepoint's lacks its levels. */
static void name_counter(struct candidate *candidate)
{
	struct figure *figure = &candidate->figure;
	const struct event *first = candidate->probe.parts;
	const struct perf_event_attr *attr = &first->attr.perf;
	const char *slash = strrchr(first->name, '/'), *stem = first->name, *modifiers = "";

	if (candidate->probe.part_count > 1 && slash && figure->event) {
		stem = figure->event;
		modifiers = slash + 1;
	} else if (first->tracepoint && !strcmp(first->name, first->tracepoint)) {
		modifiers = attr->exclude_kernel ? "u" : attr->exclude_user ? "k" : "";
	}
	free(figure->name);
	if (asprintf(&figure->name, "%s%s%s", stem, *modifiers ? ":" : "", modifiers) < 0)
		figure->name = NULL;
}

/* Takes over the plan's event at `index`, and its twins on other kinds of core. */
static int add_counter(struct probes *probes, struct plan *plan, size_t index,
		       const struct probe_request *request, struct error *err)
{
	AUTO(candidate_done) struct candidate candidate = CANDIDATE_INIT;
	struct probe *probe = &candidate.probe;
	const struct event *first = probe->parts;

	for (size_t i = index; i < plan->count && probe->part_count < PARTS_MOST; i++) {
		struct event *event = &plan->events[i];

		if (i == index || (event->name && trait_twins(first, event))) {
			probe->parts[probe->part_count++] = *event;
			*event = (struct event){ 0 };
		}
	}
	candidate.figure = (struct figure){ .name = strdup(first->name),
					    .event = trait_usual_name(first),
					    .unit = trait_unit(first),
					    .noisy = trait_is_noisy(first),
					    .cpu_work = trait_is_cpu_work(first) };
	if (!candidate.figure.name)
		return error_no_memory(err);

	int rc = count_portably(probes, &candidate) ? 0 : try_counter(probes, &candidate);

	if (rc < 0)
		fall_back(probes, &candidate, -rc);
	if (probe->part_count)
		name_counter(&candidate);
	if (probe->part_count)
		candidate.figure.levels = trait_levels(first);
	else
		candidate.figure.levels =
			strdup(candidate.figure.source == SOURCE_VALGRIND ? "user" : ALL_LEVELS);
	return admit(probes, &candidate, request, err);
}

static int add_events(struct probes *probes, const struct probe_request *request, struct error *err)
{
	struct target target = { .kind = TARGET_COMMAND, .inherit = true };
	struct plan_scope scope = { .target = &target, .counting = true };
	struct event_step steps[] = { { STEP_EVENTS, request->selector },
				      { STEP_FILTER, request->filter } };
	struct event_options options = { .steps = { steps, request->filter ? 2 : 1 } };
	AUTO(candidate_done) struct candidate unplanned = CANDIDATE_INIT;
	AUTO(plan_done) struct plan plan = { 0 };

	if (plan_make(&options, &scope, &plan, &unplanned.why) < 0) {
		unplanned.figure = plain_figure(request->selector);
		return admit(probes, &unplanned, request, err);
	}
	/* A held descriptor for each, and one in the run. */
	if (probes->count + plan.count > MANY_EVENTS)
		TRY(access_reserve_descriptors(probes->count + 2 * plan.count, err));
	for (size_t i = 0; i < plan.count; i++)
		if (plan.events[i].name)
			TRY(add_counter(probes, &plan, i, request, err));
	return 0;
}

/* Gives 1 if `word` is a figure that is no event, and was added. */
static int add_own(struct probes *probes, const char *word, const struct probe_request *request,
		   struct error *err)
{
	AUTO(candidate_done) struct candidate candidate = CANDIDATE_INIT;

	for (size_t i = 0; i < ARRAY_SIZE(own_figures); i++) {
		if (strcmp(word, own_figures[i].name))
			continue;
		if (request->filter)
			return error_usage(err, "--filter applies to tracepoints, not to %s", word);
		candidate.figure = plain_figure(word);
		candidate.figure.source = own_figures[i].source;
		candidate.figure.unit = own_figures[i].unit;
		candidate.figure.noisy = true;
		candidate.figure.cpu_work = own_figures[i].unit == UNIT_NS;
		candidate.probe.field = own_figures[i].field;
		TRY(admit(probes, &candidate, request, err));
		return 1;
	}
	return 0;
}

void probes_spell_out(struct buf *out, const char *item)
{
	size_t before = strspn(item, " {");
	const char *rest = item + before + strnlen(item + before, strlen(SYSCALLS_WORD));
	/* After a colon come modifiers, or the name of a tracepoint such as sys_enter_read. */
	const char *end = *rest == ':' ? rest + 1 + strspn(rest + 1, EVENT_MODIFIERS) : rest;

	if (!strncmp(item + before, SYSCALLS_WORD, strlen(SYSCALLS_WORD)) && strchr(" }/", *end))
		buf_printf(out, "%.*s" SYSCALLS_EVENT "%s", (int)before, item, rest);
	else
		buf_printf(out, "%s", item);
}

/* The gate's own words are taken out of the list, and the rest goes to the recorder's parser. */
int probes_add(struct probes *probes, const struct probe_request *request, struct error *err)
{
	AUTO_FREE char *copy = strdup(request->selector);
	AUTO(buf_done) struct buf list = { 0 };
	struct probe_request events = *request;
	size_t words = 0;

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		int own = add_own(probes, word + strspn(word, " "), request, err);

		TRY(own);
		if (own)
			continue;
		buf_printf(&list, "%s", words++ ? "," : "");
		probes_spell_out(&list, word);
	}
	if (!copy || list.failed)
		return error_no_memory(err);
	events.selector = buf_text(&list);
	return words ? add_events(probes, &events, err) : 0;
}
