/* stack_shapes as a hardened distribution without frame pointers would build it. */
#pragma GCC optimize("omit-frame-pointer")
#pragma GCC target("branch-protection=pac-ret+leaf")

#define STATIC
#include "../workloads/stack_shapes.c" /* NOLINT(bugprone-suspicious-include) */
