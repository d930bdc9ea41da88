/* recorder/main.c: picks the subcommand, and is the one place that prints a failure. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "recorder/capture/record.h"
#include "recorder/cli/say.h"
#include "recorder/doctor/doctor.h"
#include "recorder/inspect/commands.h"
#include "recorder/target/privilege.h"
#include "recorder/target/signals.h"

static const struct {
	const char *name;
	subcommand_fn *run;
} subcommands[] = {
	{ "record", record_main },
	{ "doctor", doctor_main },
	{ "events", events_main },
	{ "inspect", inspect_main },
	{ "prune", prune_main },
	{ "repair", repair_main },
};

/* Otherwise a capture could be opened as descriptor 2, and get messages written into it. The
 * stand-ins refuse use as closed descriptors do, and a command does not inherit them. */
static void fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/", O_PATH | O_CLOEXEC);
}

static int dispatch(int argc, char **argv, struct error *err)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(subcommands); i++)
		if (strcmp(argv[1], subcommands[i].name) == 0)
			return subcommands[i].run(argc - 1, argv + 1, err);
	return record_main(argc, argv, err);
}

int main(int argc, char **argv)
{
	struct error err = { 0 };

	privilege_init();
	fill_standard_descriptors();

	int status = dispatch(argc, argv, &err);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == 0)
		status = error_set(&err, errno, "cannot write to standard output");
	if (status && err.code)
		say_error(&err);
	if (status >= EXIT_BY_SIGNAL)
		signals_die_by(status - EXIT_BY_SIGNAL);
	if (status < 0)
		return err.usage ? EXIT_USAGE : EXIT_FAILED;
	return status;
}
