#include "recorder/commands/gate/dump_sum.h"

#include <string.h>

#include "recorder/commands/gate/dump_file.h"
#include "recorder/commands/gate/dump_stacks.h"
#include "recorder/commands/gate/explain.h"
#include "recorder/commands/gate/region.h"

/* What a waiting parent may do on either side of a marker without a warning. */
#define STRADDLING_ALLOWED 100000

/* Callgrind loses a name that is a prefix of an earlier one. */
const char *const fork_functions[] = { "fork", "_Fork", "vfork", "clone", NULL };
const char *const exec_functions[] = { "execve", "execveat", "fexecve", NULL };
const char *const open_functions[] = { "open",  "open64",         "openat", "openat64",
				       "fopen", "syscall.openat", NULL };

/* A process, from its fork or exec to its exec or end. */
struct dumping_process {
	bool forked, ended;
	uint64_t parts;
	char trigger[sizeof(((struct dump_summary *)0)->trigger)]; /* of its latest part */
	size_t marks; /* how many there had been when its next part began */
};

struct dump_sum {
	const struct dump_log *log;
	const struct dump_request *request;
	struct hashmap processes;
	struct hashmap fork_points; /* by block, how many children may still begin there */
	struct dump_stacks stacks;
	uint64_t total;

	/* With markers. */
	bool inside;
	size_t marks;
	pid_t opener;        /* the process that was last about to open a file */
	uint64_t straddling; /* in the parts of other processes that span a marker */

	/* With a function. */
	char *function; /* its name in full, once it has been entered */
};

static void dump_sum_done(struct dump_sum *sum)
{
	hashmap_done_with_values(&sum->processes);
	hashmap_done_with_values(&sum->fork_points);
	dump_stacks_done(&sum->stacks);
	free(sum->function);
}

static bool is_among(const char *name, const char *const *names)
{
	while (*names && strcmp(*names, name))
		names++;
	return *names;
}

static int refuse_unseen(const char *what, struct error *err)
{
	int rc = error_plain(err, ENOTSUP,
			     "the command %s other than through a function that Valgrind knows by "
			     "name, so its instructions cannot be counted once each",
			     what);

	error_hint(err, "call the C library for that, and do not strip a static program");
	return rc;
}

static int take_start(struct dump_sum *sum, pid_t pid, struct error *err)
{
	bool first = !sum->processes.count, known = hashmap_get(&sum->processes, (uint64_t)pid);
	struct dumping_process *process =
		hashmap_get_or_add(&sum->processes, (uint64_t)pid, sizeof(*process));

	if (!process)
		return error_no_memory(err);

	bool by_exec = known && !process->ended;

	if (by_exec && !is_among(process->trigger, exec_functions)) {
		/* As in Go, where a child does little else. */
		if (!process->forked || process->parts)
			return refuse_unseen("calls exec", err);
		result_warn(sum->request->result,
			    "a child called exec without the C library, so what it did between its "
			    "fork and that is not counted");
	}
	*process = (struct dumping_process){ .forked = !first && !by_exec, .marks = sum->marks };
	return 0;
}

static int take_cost(void *reader, const struct dump_cost *cost, struct error *err)
{
	struct dump_sum *sum = reader;
	const char *wanted = sum->request->options->region;
	AUTO_FREE char *copy = wanted ? strdup(cost->context) : NULL;
	const char *function = dump_next_function(&(char *){ copy });

	if (wanted && !function)
		return error_no_memory(err);
	if (wanted && region_is_function(wanted, function))
		TRY(region_note_function(&sum->function, function, err));
	if (wanted && is_among(function, fork_functions))
		result_warn(sum->request->result,
			    "%s starts threads or programs, whose work Valgrind leaves out of "
			    "--region; --markers covers them",
			    wanted);
	if (sum->request->stacks && dump_stacks_add(&sum->stacks, cost) < 0)
		return error_no_memory(err);
	return 0;
}

static int read_dump(struct dump_sum *sum, const struct dump_event *event, struct dump_summary *ret,
		     struct error *err)
{
	bool by_function = sum->inside && (sum->request->stacks || sum->request->options->region);
	FILE *file = fopen(dump_log_file(sum->log, event).text, "re");
	int rc = file ? dump_file_read(file, by_function ? take_cost : NULL, sum, ret, err)
		      : error_set(err, errno, "it cannot be opened");

	if (file)
		fclose(file);
	return rc < 0 && rc != -EINVAL ? error_prefix(err, "a file of Valgrind's counts") : rc;
}

/* A child that inherited nothing begins where a dump before a fork ended. */
static int follow_forks(struct dump_sum *sum, const struct dumping_process *process,
			const struct dump_summary *dump, struct error *err)
{
	size_t *children = hashmap_get(&sum->fork_points, dump->first_block);

	if (process->forked && !process->parts) {
		if (!children || !*children)
			return refuse_unseen("forks", err);
		--*children;
	}
	if (!is_among(dump->trigger, fork_functions))
		return 0;
	children = hashmap_get_or_add(&sum->fork_points, dump->last_block, sizeof(*children));
	if (!children)
		return error_no_memory(err);
	++*children;
	return 0;
}

static int take_dump(struct dump_sum *sum, const struct dump_event *event, struct error *err)
{
	struct dumping_process *process = hashmap_get(&sum->processes, (uint64_t)event->pid);
	struct dump_summary dump = { 0 };

	TRY(read_dump(sum, event, &dump, err));
	if (!process || (dump.part && dump.part != process->parts + 1))
		return dump_log_refuse_late(err);
	TRY(follow_forks(sum, process, &dump, err));
	if (sum->inside)
		sum->total += dump.instructions;
	if (process->marks != sum->marks)
		sum->straddling += dump.instructions;
	if (is_among(dump.trigger, open_functions))
		sum->opener = event->pid;
	memcpy(process->trigger, dump.trigger, sizeof(dump.trigger));
	process->marks = sum->marks;
	process->parts++;
	process->ended = event->kind == DUMP_LAST;
	return 0;
}

static int take_mark(struct dump_sum *sum, bool inside, struct error *err)
{
	struct dumping_process *opener = hashmap_get(&sum->processes, (uint64_t)sum->opener);

	if (!opener)
		return refuse_unseen("opens its marker", err);
	sum->opener = 0;
	sum->inside = inside;
	opener->marks = ++sum->marks;
	return 0;
}

static int check_whole(const struct dump_sum *sum, struct error *err)
{
	const struct gate_options *options = sum->request->options;
	struct gate_result *result = sum->request->result;

	if (gate_has_region(options) && !sum->marks && !sum->function)
		return region_refuse_unentered(options->region, err);
	hashmap_for_each(slot, &sum->processes)
		if (!((const struct dumping_process *)slot->value)->ended)
			result_warn(result, "a process got SIGKILL or outlived the command, so "
					    "Valgrind did not write all its instructions");
	if (sum->straddling > MAX(sum->total / 100, (uint64_t)STRADDLING_ALLOWED))
		result_warn(result, "other processes were at work across a marker, and Valgrind "
				    "cannot tell how much of that lay in the region");
	return 0;
}

int dumps_sum(const struct dump_log *log, const struct dump_request *request, uint64_t *ret,
	      struct error *err)
{
	AUTO(dump_sum_done)
	struct dump_sum sum = { log, request, .stacks = { request->places },
				.inside = !request->options->markers };

	for (size_t i = 0; i < log->count; i++) {
		const struct dump_event *event = &log->events[i];

		if (event->kind == DUMP_START)
			TRY(take_start(&sum, event->pid, err));
		else if (event->kind == DUMP_PART || event->kind == DUMP_LAST)
			TRY(take_dump(&sum, event, err));
		else
			TRY(take_mark(&sum, event->kind == DUMP_ENTER, err));
	}
	TRY(check_whole(&sum, err));
	if (request->stacks && (explain_read_places(request->places, request->result) < 0 ||
				dump_stacks_finish(&sum.stacks, request->stacks) < 0))
		return error_no_memory(err);
	*ret = sum.total;
	return 0;
}
