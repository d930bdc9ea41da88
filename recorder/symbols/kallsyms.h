/* recorder/symbols/kallsyms.h: one line of /proc/kallsyms. */
#pragma once
#include "recorder/symbols/symbols.h"

#define KALLSYMS_PATH "/proc/kallsyms"

struct kallsyms_line {
	struct symbol symbol;
	const char *name;   /* empty where the kernel's text ends */
	const char *module; /* in brackets, or NULL */
};

/* Cuts up the line of that number. False for one that names no code, or hides its address. */
bool kallsyms_parse(char *line, uint32_t number, struct kallsyms_line *ret);
