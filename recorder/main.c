/* recorder/main.c: picks the subcommand, and is the one place that prints a failure. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/json.h"
#include "common/shortage.h"
#include "recorder/cli/say.h"
#include "recorder/commands/doctor/doctor.h"
#include "recorder/commands/gate/gate.h"
#include "recorder/commands/inspect/commands.h"
#include "recorder/commands/perf/link.h"
#include "recorder/commands/perf/probes.h"
#include "recorder/commands/perf/real_perf.h"
#include "recorder/commands/profile/command.h"
#include "recorder/commands/record/record.h"
#include "recorder/embed/helper.h"
#include "recorder/host/path.h"
#include "recorder/host/privilege.h"
#include "recorder/host/signals.h"

/* --help lists these, and the man pages, the completion and their tests read that list. */
static const struct subcommand subcommands[] = {
	{ "doctor", doctor_main, "what this host allows, and how to fix the rest",
	  .opens_events = true },
	{ "events", events_main, "the events that open here", .opens_events = true },
	{ "gate", gate_main, "fail a CI job when counters regress", .opens_events = true },
	{ "inspect", inspect_main, "what a capture holds, and why it is large" },
	{ "list", list_main, "this host's events, in the layout of perf list",
	  .opens_events = true },
	{ "profile", profile_main, "hot functions, flame graphs and differences" },
	{ "prune", prune_main, "make a capture small" },
	{ "record", record_main,
	  "the same as no subcommand, but it follows a piped output, as perf does",
	  .opens_events = true },
	{ "repair", repair_main, "mend a cut capture" },
	{ "version", version_main, "the version, and what this build can do" },
	{ NULL },
};

/* Otherwise a capture could be opened as descriptor 2, and get messages written into it. The
 * stand-ins refuse use as closed descriptors do, and a command does not inherit them. */
static void fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/", O_PATH | O_CLOEXEC);
}

/* Each subcommand that `word` is not is offered to `nearest`. */
static const struct subcommand *find_subcommand(const char *word, struct nearest *nearest)
{
	for (const struct subcommand *row = subcommands; row->name; row++) {
		if (strcmp(word, row->name) == 0)
			return row;
		nearest_offer(nearest, row->name);
	}
	return NULL;
}

static int run(const struct subcommand *subcommand, int argc, char **argv, struct error *err)
{
	if (!subcommand->opens_events)
		privilege_shed();
	return subcommand->run(argc, argv, err);
}

static int run_perf(char **arguments, struct error *err)
{
	int status = real_perf_run(arguments, err);

	if (status == EXIT_NOT_FOUND && path_has_program(*arguments))
		error_hint(err, "to record the program of that name: lrec -- %s", *arguments);
	return status;
}

static int help(char **argv, struct error *err)
{
	static char option[] = "--help";
	char *topic = argv[2];
	const struct subcommand *found =
		find_subcommand(topic ?: "record", &(struct nearest){ "" });

	return found ? run(found, 2, (char *[]){ topic ?: argv[0], option, NULL }, err)
		     : real_perf_run(argv + 1, err);
}

static int dispatch(int argc, char **argv, struct error *err)
{
	if (argc > 0 && (link_is_perf(argv[0]) || link_is_pager_option(argv[1])))
		return link_main(argc, argv, record_main, err);
	if (argc < 2 || argv[1][0] == '-' || strchr(argv[1], '/'))
		return record_main(argc, argv, err);

	struct nearest nearest = { argv[1] };
	const struct subcommand *found = find_subcommand(argv[1], &nearest);

	if (found)
		return run(found, argc - 1, argv + 1, err);
	if (strcmp(argv[1], "help") == 0)
		return help(argv, err);
	if (real_perf_has(argv[1], &nearest))
		return run_perf(argv + 1, err);
	if (!nearest.best || path_has_program(argv[1]))
		return record_main(argc, argv, err);
	error_fill(err, ENOENT, false, "cannot run %s: command not found", argv[1]);
	error_hint(err, "did you mean 'lrec %s'?", nearest.best);
	return EXIT_NOT_FOUND;
}

/* A result that may lack something is no success, and a failure may have blamed the wrong thing. */
static int admit_shortage(int status, const struct error *failure)
{
	struct error shortage;

	if (shortage_check(&shortage) == 0)
		return status;
	if (shortage.code != failure->code)
		say_error(&shortage);
	return status ?: EXIT_FAILED;
}

int main(int argc, char **argv)
{
	struct error err = { 0 };

	if (argc == 1 && !strcmp(argv[0], HELPER_NAME))
		helper_main();
	privilege_init();
	say_set_level(NOTICE_NORMAL);
	help_set_subcommands(subcommands);
	json_init();
	fill_standard_descriptors();

	int status = dispatch(argc, argv, &err);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0)
		status = error_set(&err, errno, "cannot write to standard output");
	if (status && err.code)
		say_error(&err);
	status = admit_shortage(status, &err);
	if (status >= EXIT_BY_SIGNAL)
		signals_die_by(status - EXIT_BY_SIGNAL);
	if (status < 0)
		return err.usage ? EXIT_USAGE : EXIT_FAILED;
	return status;
}
