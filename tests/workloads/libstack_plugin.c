/* A library for stack_shapes to load. Its two builds have their code at the same offsets, and
 * frames of different sizes, so one's rules are wrong for the other. */
#include "workload.h"

#ifdef LARGE
#define FRAME_SIZE 1000
#define plugin_small plugin_large
#else
#define FRAME_SIZE 200
#endif

void plugin_enter(void (*work)(void));

NAMED static int plugin_small(void (*work)(void))
{
	volatile char room[FRAME_SIZE];

	room[0] = 1;
	work();
	return room[0];
}

void plugin_enter(void (*work)(void))
{
	plugin_small(work);
}
