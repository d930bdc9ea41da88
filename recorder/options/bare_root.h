/* recorder/options/bare_root.h: what a recording does without where /proc or /sys is not mounted,
 * as in an empty chroot or container. */
#pragma once

/* Says what is missing and what that costs, or nothing if both are there. */
void bare_root_say(void);
