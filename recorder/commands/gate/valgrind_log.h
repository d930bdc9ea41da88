/* recorder/commands/gate/valgrind_log.h: what Valgrind's own messages say of a run. */
#pragma once
#include "recorder/commands/gate/dump_log.h"

#define VALGRIND_VERSION_SIZE 32

/* Fails, with the cause and the fix, if any process crashed or Valgrind gave up on it: its parent
 * may have hidden that. Fills in the version if a log has it. */
int valgrind_check_logs(const struct dump_log *log, char version[static VALGRIND_VERSION_SIZE],
			struct error *err);
