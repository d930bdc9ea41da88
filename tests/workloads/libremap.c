/* A library for remaps. Its twin has the same code under another name. */
#include "workload.h"

typedef void touch_fn(volatile char *page);

/* It refers to nothing, so a copy runs anywhere. */
NAMED static void touch_first(volatile char *page)
{
	*page = 1;
}

touch_fn *const remap_touch = touch_first;
