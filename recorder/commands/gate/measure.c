#include "recorder/commands/gate/measure.h"

#include <string.h>

#include "recorder/commands/gate/tracer.h"
#include "recorder/commands/gate/traits.h"
#include "recorder/counters/counter.h"

#define REARRANGED 1 /* some events have moved to a new pass, so this one runs again */

/* The parts of a hybrid counter are read one after the other, and round differently. */
#define PARTS_SLACK 1000
/* CPU time that a counter may miss in the exec and the exit, besides half of the whole. */
#define UNCOUNTED_SLACK (30 * NS_PER_MS)

/* One run of the command, with the counters of one pass. */
struct gate_pass {
	struct probes *probes;
	size_t number;
	int fault_check; /* its descriptor, or -1 */
	struct launcher *launcher;
	struct run_usage usage;

	/* With a region. */
	struct tracer *tracer; /* NULL for markers */
	bool has_region, entered, inside;
};

static struct figure *figure_of(const struct probes *probes, const struct probe *probe)
{
	return &probes->result->figures.items[probe - probes->items];
}

static bool is_native(const struct figure *figure)
{
	return !figure->missing && figure->source != SOURCE_VALGRIND;
}

/* The pass's next probe after `probe`, which is NULL at first. */
static struct probe *next_probe(const struct gate_pass *pass, struct probe *probe)
{
	const struct probes *probes = pass->probes;

	for (size_t i = probe ? (size_t)(probe - probes->items) + 1 : 0; i < probes->count; i++)
		if (probes->items[i].pass == pass->number &&
		    is_native(figure_of(probes, &probes->items[i])))
			return &probes->items[i];
	return NULL;
}

#define pass_for_each(probe, pass) \
	for (struct probe *probe = NULL; (probe = next_probe(pass, probe));)

static size_t pass_count(const struct probes *probes)
{
	size_t last = 0;

	for (size_t i = 0; i < probes->count; i++)
		last = MAX(last, probes->items[i].pass);
	return last + 1;
}

static void pass_done(struct gate_pass *pass)
{
	tracer_free(pass->tracer);
	markers_disarm(&pass->launcher->markers);
	fd_close(&pass->fault_check);
	for (size_t i = 0; i < pass->probes->count; i++)
		for (size_t part = 0; part < PARTS_MOST; part++)
			fd_close(&pass->probes->items[i].fds[part]);
}

static int open_counters(struct gate_pass *pass, pid_t command, struct error *err)
{
	struct counter_place place = { command, -1, -1 };

	if (pass->probes->fault_check.part_count) {
		pass->fault_check =
			counter_open(pass->probes->fault_check.parts, &place, START_AT_EXEC, err);
		TRY(pass->fault_check);
	}
	pass_for_each(probe, pass) {
		for (size_t i = 0; i < probe->part_count; i++) {
			probe->fds[i] = counter_open(&probe->parts[i], &place, START_AT_EXEC, err);
			TRY(probe->fds[i]);
		}
	}
	return 0;
}

/* The counters run throughout, so that the checks on a whole run hold for a region too. */
static int cross_edge(void *context, bool inside, struct error *err)
{
	struct gate_pass *pass = context;

	pass->entered = true;
	pass->inside = inside;
	pass_for_each(probe, pass) {
		for (size_t i = 0; i < probe->part_count; i++) {
			struct counter_value value = { 0 };
			int rc = counter_read(probe->fds[i], &probe->parts[i], 0, &value);

			if (rc < 0 && rc != -ENODATA)
				return error_set(err, -rc, "cannot read %s", probe->parts->name);
			probe->in_region += inside ? -value.count : value.count;
		}
	}
	return 0;
}

static int tend_region(void *context, struct command *command, struct error *err)
{
	struct gate_pass *pass = context;

	return pass->tracer ? tracer_tend(pass->tracer, command, err)
			    : markers_tend(&pass->launcher->markers, cross_edge, pass, err);
}

static int watch_region(struct gate_pass *pass, pid_t command, struct error *err)
{
	const struct gate_options *options = pass->launcher->options;

	pass_for_each(probe, pass) {
		pass->has_region |= probe->part_count && gate_has_region(options);
		probe->in_region = 0;
	}
	if (!pass->has_region)
		return 0;
	if (options->markers)
		return markers_arm(&pass->launcher->markers, err);
	pass->probes->finder.wanted = options->region;
	return tracer_attach(command, &pass->probes->finder, cross_edge, pass, &pass->tracer, err);
}

static int close_region(struct gate_pass *pass, struct error *err)
{
	const struct gate_options *options = pass->launcher->options;

	if (!pass->entered)
		return region_refuse_unentered(options->region, err);
	if (pass->tracer && tracer_missed_return(pass->tracer))
		result_warn(pass->probes->result,
			    "%s did not return, as after exit, longjmp or an exception, so it was "
			    "counted until its thread ended",
			    options->region);
	return pass->inside ? cross_edge(pass, false, err) : 0;
}

/* Moves half of the pass's hardware events to a new pass. Returns false if it has only one. */
static bool split(const struct gate_pass *pass)
{
	size_t fresh = pass_count(pass->probes), competing = 0;

	pass_for_each(probe, pass)
		if (probe->part_count && attr_uses_hardware(&probe->parts->attr.perf) &&
		    competing++ % 2)
			probe->pass = fresh;
	return competing > 1;
}

static int give_up(struct figure *figure, const char *why, struct error *err)
{
	if (figure->required)
		return error_plain(err, ENODATA, "%s cannot count: %s", figure->name, why);
	figure->missing = strdup(why);
	return figure->missing ? 0 : error_no_memory(err);
}

static int check_counted(const struct gate_pass *pass, struct error *err)
{
	struct counter_value faults = { 0 };

	if (pass->fault_check < 0 ||
	    (counter_read(pass->fault_check, pass->probes->fault_check.parts, 0, &faults) == 0 &&
	     faults.count))
		return 0;

	int rc = error_plain(err, EPERM,
			     "the kernel does not count a command that is setuid, has "
			     "file capabilities or is unreadable");

	error_hint(err, "measure a plain copy of it, or use --source wait4");
	return rc;
}

static int read_counter(const struct gate_pass *pass, struct probe *probe, struct error *err)
{
	struct figure *figure = figure_of(pass->probes, probe);
	uint64_t enabled = 0, running = 0;
	bool evicted = false;

	probe->value = 0;
	for (size_t i = 0; i < probe->part_count; i++) {
		struct counter_value value = { 0 };
		int rc = counter_read(probe->fds[i], &probe->parts[i], 0, &value);

		if (rc < 0 && rc != -ENODATA)
			return error_set(err, -rc, "cannot read %s", figure->name);
		evicted |= rc < 0;
		probe->value += value.count;
		running += value.time_running;
		enabled = MAX(enabled, value.time_enabled);
	}
	if (probe->part_count > 1)
		running += enabled / PARTS_SLACK;
	if (attr_uses_hardware(&probe->parts->attr.perf) && (evicted || running < enabled)) {
		if (split(pass))
			return REARRANGED;
		return give_up(figure,
			       "even alone it had a counter for only part of the run; another "
			       "profiler holds them, or some cores lack the event",
			       err);
	}
	if (!probe->value && trait_always_fires(probe->parts))
		return give_up(figure, "it opens but stays at 0, as in some virtual machines", err);
	if (pass->usage.values[USAGE_CPU_TIME] > 2 * enabled + UNCOUNTED_SLACK)
		result_warn(pass->probes->result,
			    "the counters saw less than half of a run's CPU time; the kernel stops "
			    "them in a setuid program such as sudo, which --source wait4 covers");
	if (pass->has_region)
		probe->value = probe->in_region;
	return 0;
}

static void read_usage(const struct gate_pass *pass, struct probe *probe)
{
	struct figure *figure = figure_of(pass->probes, probe);

	probe->value = pass->usage.values[probe->field];
	if (probe->field == USAGE_PEAK_RSS && figure->required &&
	    probe->value <= pass->usage.rss_floor)
		result_warn(pass->probes->result,
			    "peak-rss is an upper bound: the command stayed smaller than the copy "
			    "of lrec that started it");
}

static int run_pass(struct probes *probes, size_t number, struct launcher *launcher, enum side side,
		    struct error *err)
{
	AUTO(command_done) struct command command = COMMAND_INIT;
	AUTO(pass_done) struct gate_pass pass = { probes, number, -1, launcher };

	for (size_t i = 0; i < probes->count; i++)
		memset(probes->items[i].fds, -1, sizeof(probes->items[i].fds));
	TRY(launch_hold(launcher, side, NULL, &command, err));
	TRY(open_counters(&pass, command.pid, err));
	TRY(watch_region(&pass, command.pid, err));

	struct run_watch watch = { -1, tend_region, &pass, .reaps = pass.tracer };

	TRY(launch_finish(launcher, &command, pass.has_region ? &watch : NULL, &pass.usage, err));
	TRY(check_counted(&pass, err));
	if (pass.has_region)
		TRY(close_region(&pass, err));
	if (pass.usage.outlived)
		result_warn(probes->result, "the command did not wait for all its processes, so "
					    "their work may be counted only in part");
	pass_for_each(probe, &pass) {
		if (!probe->part_count) {
			read_usage(&pass, probe);
			continue;
		}

		int rc = read_counter(&pass, probe, err);

		if (rc != 0)
			return rc;
	}
	return 0;
}

int measure_sample(struct probes *probes, struct launcher *launcher, enum side side, bool warm_up,
		   struct error *err)
{
	for (size_t number = 0; number < pass_count(probes);) {
		int rc = run_pass(probes, number, launcher, side, err);

		if (rc < 0)
			return side == SIDE_BASE ? error_prefix(err, "--versus") : rc;
		if (rc == REARRANGED)
			result_say(probes->result,
				   "the PMU cannot count all the events at once, so "
				   "they were split over further runs");
		else
			number++;
	}
	for (size_t i = 0; i < probes->count && !warm_up; i++) {
		struct figure *figure = &probes->result->figures.items[i];

		if (is_native(figure) && series_add(side == SIDE_NOW ? &figure->now : &figure->base,
						    probes->items[i].value) < 0)
			return error_no_memory(err);
	}
	return 0;
}
