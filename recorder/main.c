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
#include "recorder/host/path.h"
#include "recorder/host/privilege.h"
#include "recorder/host/signals.h"

static const struct {
	const char *name;
	subcommand_fn *run;
} subcommands[] = {
	{ "record", record_main },   { "doctor", doctor_main }, { "events", events_main },
	{ "inspect", inspect_main }, { "prune", prune_main },   { "repair", repair_main },
	{ "version", version_main }, { "list", list_main },     { "gate", gate_main },
	{ "profile", profile_main },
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
static subcommand_fn *find_subcommand(const char *word, struct nearest *nearest)
{
	for (size_t i = 0; i < ARRAY_SIZE(subcommands); i++) {
		if (strcmp(word, subcommands[i].name) == 0)
			return subcommands[i].run;
		nearest_offer(nearest, subcommands[i].name);
	}
	return NULL;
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
	subcommand_fn *run = topic ? find_subcommand(topic, &(struct nearest){ "" }) : record_main;

	return run ? run(2, (char *[]){ topic ?: argv[0], option, NULL }, err)
		   : real_perf_run(argv + 1, err);
}

static int dispatch(int argc, char **argv, struct error *err)
{
	if (argc > 0 && (link_is_perf(argv[0]) || link_is_pager_option(argv[1])))
		return link_main(argc, argv, record_main, err);
	if (argc < 2 || argv[1][0] == '-' || strchr(argv[1], '/'))
		return record_main(argc, argv, err);

	struct nearest nearest = { argv[1] };
	subcommand_fn *run = find_subcommand(argv[1], &nearest);

	if (run)
		return run(argc - 1, argv + 1, err);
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

	privilege_init();
	say_set_level(NOTICE_NORMAL);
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
