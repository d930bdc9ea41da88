#include "recorder/commands/gate/valgrind_log.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/file.h"

#define QUOTED_MOST 600

struct log_piece {
	char text[128];
};

/* What follows `opening`, up to one of `ends`. It is empty if there is none. */
static struct log_piece piece_after(const char *log, const char *opening, const char *ends)
{
	struct log_piece piece = { "" };
	const char *at = strstr(log, opening);

	if (at) {
		at += strlen(opening);
		(void)snprintf(piece.text, sizeof(piece.text), "%.*s", (int)strcspn(at, ends), at);
	}
	return piece;
}

static int check_gave_up(const char *log, const char *program, struct error *err)
{
	static const char *const signs[] = { "Valgrind: debuginfo reader",
					     "\nvalgrind: ",
					     "\nvex: ",
					     "\nCallgrind: ",
					     "\nCachegrind: ",
					     "Valgrind's memory management",
					     "EXEC FAILED",
					     "Error: can not open" };

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
		const char *sign = strstr(log, signs[i]);

		if (!sign)
			continue;

		int rc = error_plain(err, ECHILD, "Valgrind gave up on %s", program);

		error_hint(err, "%s; its log says:\n%.*s",
			   i ? "try a newer Valgrind"
			     : "build with -gdwarf-4, or try a newer Valgrind",
			   QUOTED_MOST, sign + (*sign == '\n'));
		return rc;
	}
	return 0;
}

static int check_log(const char *log, struct error *err)
{
	struct log_piece program = piece_after(log, "== Command: ", " \n");
	const char *death = strstr(log, "Process terminating with default action of signal ");
	long number = death ? strtol(piece_after(death, "of signal ", " ").text, NULL, 10) : 0;
	int rc;

	TRY(check_gave_up(log, program.text, err));
	if (number != SIGILL && number != SIGSEGV && number != SIGBUS && number != SIGFPE &&
	    number != SIGABRT)
		return 0;

	struct log_piece place = piece_after(strstr(death, "   at 0x") ?: "", ": ", "\n");

	if (number == SIGILL && strstr(log, "Unrecognised instruction")) {
		rc = error_plain(err, ENOEXEC,
				 "%s has an instruction that Valgrind does not know, in %s",
				 program.text, place.text);
		error_hint(err,
			   "Valgrind has no AVX-512 or SVE: build for an older processor, as with "
			   "-march=x86-64-v3 in place of -march=native");
	} else {
		rc = error_plain(err, ECHILD,
				 "%s crashed under Valgrind, by signal %ld (%s), in %s",
				 program.text, number, strsignal((int)number), place.text);
		error_hint(err, "run it under valgrind by hand, which reports misuse of memory; a "
				"build with a sanitizer cannot run there at all");
	}
	return rc;
}

int valgrind_check_logs(const struct dump_log *log, char version[static VALGRIND_VERSION_SIZE],
			struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };

	for (size_t i = 0; i < log->count; i++) {
		if (log->events[i].kind != DUMP_START)
			continue;

		int rc = file_read(&text, "%s/" LOG_PREFIX "%d", log->folder.path,
				   log->events[i].pid);

		if (rc < 0)
			return error_set(err, -rc, "cannot read Valgrind's log");
		if (!*version)
			(void)snprintf(version, VALGRIND_VERSION_SIZE, "%.31s",
				       piece_after(buf_text(&text), "Using Valgrind-", " \n").text);
		TRY(check_log(buf_text(&text), err));
	}
	return 0;
}
