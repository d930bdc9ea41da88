#include "recorder/host/modules.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "common/file.h"
#include "recorder/host/privilege.h"

#define MODULES_FOLDER "/lib/modules/%s"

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

static uint64_t name_key(const char *name)
{
	return hash_bytes(name, strlen(name));
}

static PRINTF(3, 4) int set_path(struct modules *modules, const char *name, const char *format, ...)
{
	va_list arguments;
	char *path;

	va_start(arguments, format);

	int length = vasprintf(&path, format, arguments);

	va_end(arguments);
	if (length < 0)
		return -ENOMEM;
	free(hashmap_remove(&modules->paths, name_key(name)));
	if (hashmap_put(&modules->paths, name_key(name), path) == 0)
		return 0;
	free(path);
	return -ENOMEM;
}

/* kernel/fs/a-b.ko.xz: DEPENDENCY... is the module a_b. perf takes no other ending for a module's.
 */
static int take_dependency_line(struct modules *modules, const char *release, char *line)
{
	const char *file = strsep(&line, ":"), *tail = basename(file),
		   *ending = strstr(tail, ".ko");
	char name[MODULE_NAME_MAX] = "";

	if (!ending ||
	    (ending[3] && strcmp(ending, ".ko.xz") != 0 && strcmp(ending, ".ko.gz") != 0))
		return 0;
	for (size_t i = 0; tail + i < ending && i < sizeof(name) - 1; i++)
		name[i] = (char)(tail[i] == '-' ? '_' : tail[i]);
	if (!hashmap_get(&modules->paths, name_key(name)))
		return 0;
	return *file == '/' ? set_path(modules, name, "%s", file)
			    : set_path(modules, name, MODULES_FOLDER "/%s", release, file);
}

/* depmod's list is one file, where perf walks the whole tree. It is read only for a new module. */
static int find_paths(struct modules *modules)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct module *first = modules->items, *end = first + modules->count;
	size_t known = modules->paths.count;
	struct utsname host;

	for (const struct module *module = first; module < end; module++)
		if (!hashmap_get(&modules->paths, name_key(module->name)))
			TRY(set_path(modules, module->name, "[%s]", module->name));
	if (modules->paths.count > known && uname(&host) == 0 &&
	    file_read_text(&text, MODULES_FOLDER "/modules.dep", host.release) == 0 && text.size)
		for (char *rest = (char *)buf_text(&text); rest && !text.failed;)
			TRY(take_dependency_line(modules, host.release, strsep(&rest, "\n")));
	for (struct module *module = first; module < end; module++)
		module->path = hashmap_get(&modules->paths, name_key(module->name));
	return 0;
}

int modules_read(struct modules *modules)
{
	AUTO(buf_done) struct buf text = { 0 };

	*modules = (struct modules){ .items = modules->items,
				     .capacity = modules->capacity,
				     .paths = modules->paths };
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
	return find_paths(modules);
}

void modules_done(struct modules *modules)
{
	hashmap_done_with_values(&modules->paths);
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
