/* recorder/host/exit_status.h: the statuses that lrec and its children end with. */
#pragma once

enum exit_status {
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
	EXIT_USAGE = 129,
	EXIT_FAILED = 255,
	EXIT_BY_SIGNAL = 256, /* plus a signal's number: main ends the process by it */
};
