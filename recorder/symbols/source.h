/* recorder/symbols/source.h: the lines and inlined functions at some addresses of an image.
 * libdw has no limits of its own, and believes the sizes that a file claims. So it runs in a fork
 * of this process that the kernel limits, once for all of an image's addresses. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

struct source_limits {
	uint64_t ns, memory; /* for each image. The time is the CPU's */
};

#define SOURCE_LIMITS_DEFAULT ((struct source_limits){ 60 * NS_PER_SEC, 4 * GIB })

/* A line, in a function that may be inlined. Texts are offsets in `names`, where 0 is "". */
struct source_line {
	uint32_t file, line;
	uint32_t function;   /* as the linker would name it, if it is inlined */
	uint32_t first_line; /* of the function, or 0 */
	uint32_t caller;     /* if it is inlined, the index of the line that calls it; or 0 */
};

/* The first lines are those of the addresses, and their callers follow. A zeroed one is empty. */
struct source_table {
	struct buf lines, names;
	uint32_t missing; /* a file of split DWARF that was not found, so its units have only lines
			   */
};

struct source_query {
	int fd, supplement_fd;     /* the second may be negative */
	const uint64_t *addresses; /* ascending */
	size_t count;
};

/* Call libdw_load() first. It blocks. A failure's message can follow "since". Gives -ETIMEDOUT or
 * -EFBIG past a limit, and -EBADMSG for damage. */
int source_read(const struct source_query *query, struct source_limits limits,
		struct source_table *ret, struct error *err);

/* The fork's work. It frees nothing but what is in `table`. */
int source_parse_dwarf(const struct source_query *query, struct source_table *table,
		       struct error *err);

/* Whether every index of a table for `count` addresses is in range, and no callers form a circle.
 */
bool source_table_is_sound(const struct source_table *table, size_t count);
void source_table_done(struct source_table *table);

static inline size_t source_line_count(const struct source_table *table)
{
	return table->lines.size / sizeof(struct source_line);
}

static inline struct source_line *source_line_at(const struct source_table *table, size_t index)
{
	return (struct source_line *)table->lines.data + index;
}

static inline const char *source_text(const struct source_table *table, uint32_t offset)
{
	return (const char *)table->names.data + offset;
}
