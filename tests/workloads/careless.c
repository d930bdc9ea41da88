/* careless: prints a line, and handles each of its three allocations in another way. */
#include <stdio.h>
#include <string.h>

#include "workload.h"

int main(void)
{
	char *volatile checked = realloc(strdup("checked"), 16);

	if (!checked)
		err(255, "cannot start");

	char *volatile dropped = strndup(checked, 5);
	char *volatile trusted = calloc(1, 1);

	*(volatile char *)trusted = '\0';
	puts(dropped ? dropped : "");
	free(trusted);
	free(dropped);
	free(checked);
	return 0;
}
