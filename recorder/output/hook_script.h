/* recorder/output/hook_script.h: where the segment's path goes in the text of --on-segment. */
#pragma once
#include "common/buf.h"

/* Appends the text for `sh -c`: the command, with "$1" as the last argument of its last program
 * unless it mentions that itself. Returns false if the path may reach no program. */
bool hook_script(const char *command, struct buf *out);
