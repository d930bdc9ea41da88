/* Another build with spin's layout, so that mistaking one for the other gives a wrong name. */
#define spin_inner twin_inner
#include "../workloads/spin.c" /* NOLINT(bugprone-suspicious-include) */
