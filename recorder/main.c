/* recorder/main.c: picks the subcommand, and is the one place that prints a failure. */
#include "recorder/cli/say.h"
#include "recorder/cli/subcommand.h"

int main(void)
{
	struct error err = { 0 };

	error_fill(&err, ENOSYS, false, "no subcommand is built in");
	say_error(&err);
	return EXIT_FAILED;
}
