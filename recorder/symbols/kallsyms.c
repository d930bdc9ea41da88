#include "recorder/symbols/kallsyms.h"

#include <string.h>

#define FUNCTION_SIZE_MAX (128 * KIB) /* kallsyms has no sizes */

/* ADDRESS TYPE NAME, and for a module a tab and [MODULE]. */
bool kallsyms_parse(char *line, uint32_t number, struct kallsyms_line *ret)
{
	uint64_t address = strtoull(line, &line, 16);

	if (!address || line[0] != ' ' || !line[1] || !strchr("tTwW", line[1]) || line[2] != ' ')
		return false;

	char *module = line + 3;
	const char *name = strsep(&module, "\t");

	if (!strcmp(name, "_etext") || !strcmp(name, "_einittext"))
		name = "";
	/* Of aliases, perf shows the last. */
	*ret = (struct kallsyms_line){ { address, FUNCTION_SIZE_MAX, number, .open_ended = true },
				       name,
				       module };
	/* Padding before a function. Only the return address of a call that ends another is there.
	 */
	return strncmp(name, "__pfx_", strlen("__pfx_")) != 0;
}
