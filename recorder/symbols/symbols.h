/* recorder/symbols/symbols.h: a table from addresses to names. A zeroed table is empty. */
#pragma once
#include "common/buf.h"

struct symbol {
	uint64_t start;
	uint32_t size;
	uint32_t rank; /* of several at one address, the highest is kept */
	uint32_t name : 31;
	uint32_t open_ended : 1; /* `size` is only a bound: it ends where the next begins */
};

struct symbols {
	struct symbol *items;
	size_t count, capacity;
	size_t sorted; /* how many can be found */
	struct buf names;
	bool failed; /* memory ran out */
};

static inline uint32_t symbol_size(uint64_t size)
{
	return (uint32_t)MIN(size, UINT32_MAX);
}

/* One with an empty name only ends the one before it. */
void symbols_add(struct symbols *symbols, struct symbol symbol, const char *name);

/* Makes all that were added findable. */
void symbols_sort(struct symbols *symbols);

/* The name at an address, valid until the next addition, or NULL. */
const char *symbols_find(const struct symbols *symbols, uint64_t address);

/* The same for a return address, whose call may be the last thing in its function. */
const char *symbols_find_caller(const struct symbols *symbols, uint64_t address);

/* The symbols, two at most, that a table must have for those to give the same name as with all. */
size_t symbols_needed(const struct symbols *symbols, uint64_t address, bool is_return,
		      const struct symbol *ret[static 2]);

/* A symbol's size, up to where the next begins. */
uint64_t symbols_extent(const struct symbols *symbols, const struct symbol *symbol);

static inline const char *symbols_name(const struct symbols *symbols, const struct symbol *symbol)
{
	return (const char *)symbols->names.data + symbol->name;
}

static inline size_t symbols_bytes(const struct symbols *symbols)
{
	return symbols->count * sizeof(*symbols->items) + symbols->names.size;
}

void symbols_done(struct symbols *symbols);

/* Calls `take` with each line of a regular file, less its newline. Returns 0 or -errno. */
int lines_read(const char *path, void (*take)(void *context, char *line), void *context);
