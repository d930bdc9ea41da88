#include "recorder/symbols/symbols.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/shortage.h"

#define FUNCTION_ALIGNMENT 16

void symbols_add(struct symbols *symbols, struct symbol symbol, const char *name)
{
	size_t at = symbols->names.size;

	buf_add(&symbols->names, name, strlen(name) + 1);
	if (at > INT32_MAX || symbols->names.failed ||
	    ARRAY_RESERVE(symbols->items, symbols->capacity, symbols->count + 1) < 0) {
		symbols->failed = true;
		return;
	}
	symbol.name = at;
	symbols->items[symbols->count++] = symbol;
}

/* The one to keep comes last. */
static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	return (a->name < b->name) - (a->name > b->name);
}

static bool is_in_order(const struct symbols *symbols)
{
	for (size_t i = 1; i < symbols->count; i++)
		if (compare_symbols(&symbols->items[i - 1], &symbols->items[i]) > 0)
			return false;
	return true;
}

static bool covers(const struct symbol *symbol, uint64_t address)
{
	return address - symbol->start < symbol->size;
}

void symbols_sort(struct symbols *symbols)
{
	struct symbol *items = symbols->items;
	size_t kept = 0;

	if (!is_in_order(symbols))
		qsort(items, symbols->count, sizeof(*items), compare_symbols);
	for (size_t i = 0; i < symbols->count; i++) {
		bool is_alias = i + 1 < symbols->count && items[i + 1].start == items[i].start;
		bool is_inner_label = kept && items[i].open_ended && !items[kept - 1].open_ended &&
				      covers(&items[kept - 1], items[i].start);

		if (!is_alias && !is_inner_label)
			items[kept++] = items[i];
	}
	symbols->count = symbols->sorted = kept;
}

/* How many start at or below an address. */
static size_t count_up_to(const struct symbols *symbols, uint64_t address)
{
	size_t low = 0, high = symbols->sorted;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (symbols->items[middle].start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static const struct symbol *find(const struct symbols *symbols, uint64_t address)
{
	size_t low = count_up_to(symbols, address);

	return low && covers(&symbols->items[low - 1], address) ? &symbols->items[low - 1] : NULL;
}

const char *symbols_find(const struct symbols *symbols, uint64_t address)
{
	const struct symbol *symbol = find(symbols, address);
	const char *name = symbol ? symbols_name(symbols, symbol) : "";

	return *name ? name : NULL;
}

/* Assembly runs on from one label into the next, and a signal handler returns to the very start of
 * its trampoline, which only padding comes before. A wider gap may be a function with no symbol. */
const char *symbols_find_caller(const struct symbols *symbols, uint64_t address)
{
	const struct symbol *before = find(symbols, address - 1), *at = find(symbols, address);
	bool is_padded =
		!before && at &&
		(at->open_ended || (at > symbols->items &&
				    address - (at[-1].start + at[-1].size) < FUNCTION_ALIGNMENT));

	return symbols_find(symbols, address - !(before ? before->open_ended : is_padded));
}

size_t symbols_needed(const struct symbols *symbols, uint64_t address, bool is_return,
		      const struct symbol *ret[static 2])
{
	const struct symbol *at = find(symbols, address);
	size_t count = 0;

	if (at)
		ret[count++] = at;
	if (at && (!is_return || at->start != address))
		return count;

	/* Even a first frame may be just past the end of a function that ends with a system call.
	 */
	size_t low = address ? count_up_to(symbols, address - 1) : 0;
	const struct symbol *before = low ? &symbols->items[low - 1] : NULL;

	if (before &&
	    address - before->start < (uint64_t)before->size + (at ? FUNCTION_ALIGNMENT : 1))
		ret[count++] = before;
	return count;
}

uint64_t symbols_extent(const struct symbols *symbols, const struct symbol *symbol)
{
	return symbol + 1 < symbols->items + symbols->sorted
		       ? MIN(symbol->size, symbol[1].start - symbol->start)
		       : symbol->size;
}

void symbols_done(struct symbols *symbols)
{
	free(symbols->items);
	buf_done(&symbols->names);
	*symbols = (struct symbols){ 0 };
}

int lines_read(const char *path, void (*take)(void *context, char *line), void *context)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return shortage_note(-errno);
	if (!S_ISREG(status.st_mode))
		return -EINVAL;

	FILE *stream = fdopen(fd, "r");

	if (!stream)
		return shortage_note(-errno);
	fd_take(&fd);
	/* A last line with no newline is still being written. */
	for (ssize_t size;
	     (size = getline(&line, &capacity, stream)) > 0 && line[size - 1] == '\n';) {
		line[size - 1] = '\0';
		take(context, line);
	}

	/* Without memory, getline() sets neither flag. */
	int rc = feof(stream) ? 0 : shortage_note(-errno);

	(void)fclose(stream);
	return rc;
}
