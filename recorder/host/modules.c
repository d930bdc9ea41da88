#include "recorder/host/modules.h"

#include <stdio.h>
#include <string.h>

#include "common/file.h"
#include "recorder/host/privilege.h"

/* name size users dependents state 0xaddress */
static int add_module(struct modules *modules, const char *line)
{
	const char *address = strstr(line, " 0x");
	size_t length = strcspn(line, " ");
	struct module module = { address ? strtoull(address, NULL, 16) : 0,
				 strtoull(line + length, NULL, 10) };

	if (!module.start)
		return 0;
	memcpy(module.name, line, MIN(length, sizeof(module.name) - 1));
	TRY(ARRAY_RESERVE(modules->items, modules->capacity, modules->count + 1));
	modules->items[modules->count++] = module;
	return 0;
}

static int by_address(const void *left, const void *right)
{
	const struct module *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

int modules_read(struct modules *modules)
{
	AUTO(buf_done) struct buf text = { 0 };

	*modules = (struct modules){ .items = modules->items, .capacity = modules->capacity };
	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);

	int rc = file_read(&text, "/proc/modules");

	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	if (rc < 0 || !text.size)
		return rc == -ENOMEM ? rc : 0;
	text.data[text.size - 1] = '\0'; /* the last newline */
	for (char *rest = (char *)text.data; rest;)
		TRY(add_module(modules, strsep(&rest, "\n")));
	if (!modules->count)
		return 0;
	qsort(modules->items, modules->count, sizeof(*modules->items), by_address);

	const struct module *last = &modules->items[modules->count - 1];

	modules->start = modules->items[0].start;
	modules->span = last->start + last->size - modules->start;
	return 0;
}

void modules_done(struct modules *modules)
{
	free(modules->items);
}

static void touch(struct modules *modules, struct module *module)
{
	modules->news |= !module->touched;
	module->touched = true;
}

void modules_touch(struct modules *modules, uint64_t address)
{
	size_t low = 0, high = modules->count;

	/* A size counts the module's data too, which may lie elsewhere, so ranges can overlap. The
	 * last module to start at or below the address is the one. */
	while (low < high) {
		size_t middle = (low + high) / 2;

		if (modules->items[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (low && address - modules->items[low - 1].start < modules->items[low - 1].size)
		touch(modules, &modules->items[low - 1]);
}

void modules_touch_all(struct modules *modules)
{
	for (size_t i = 0; i < modules->count; i++)
		touch(modules, &modules->items[i]);
}

struct module_path module_path(const struct module *module)
{
	struct module_path path;

	(void)snprintf(path.text, sizeof(path.text), "[%s]", module->name);
	return path;
}
