/* recorder/embed/kept.h: the names that the file being written needs, and their section.
 * Each has the time of its latest sample, so that those of an earlier file can be told apart.
 * A zeroed set is empty. */
#pragma once
#include "recorder/embed/touches.h"
#include "recorder/symbols/section.h"

#define KEPT_BYTES_MAX (8 * MIB) /* before compression; one table may have a quarter */
#define KEPT_MEMO_BITS 12

struct kept_name;

struct kept_table {
	struct name_table_head head;
	uint64_t needed_at;
	struct hashmap names;
	size_t bytes;
	bool changed; /* since the section was last brought up to date */
};

struct kept_names {
	struct hashmap tables;
	size_t bytes, count;
	uint64_t left_out; /* times that there was no room */

	struct buf section;
	size_t whole_size; /* of the section, when it was last made anew */
	bool changed, shrunk;

	/* Most addresses have been met, and a search of an image's table is slow when it is cold.
	 */
	struct kept_memo {
		uint64_t key;
		struct kept_name *name;
	} memo[1 << KEPT_MEMO_BITS];
};

struct kept_table *kept_find_table(const struct kept_names *kept, uint64_t kind, uint64_t key);

/* Finds or adds one. NULL if there is no room. It lasts until kept_forget(). */
struct kept_table *kept_table(struct kept_names *kept, struct name_table_head head, uint64_t time);

/* The table may be NULL, here and below. The name is copied. */
struct kept_name *kept_add(struct kept_names *kept, struct kept_table *table,
			   const struct section_entry *entry, uint64_t time);

/* Adds what a reader will need of `symbols` to name a place as it would with them all. */
void kept_add_symbols(struct kept_names *kept, struct kept_table *table,
		      const struct symbols *symbols, const struct touch *touch);

/* Quickly does what that did for the same place in the table with this key, if it can. */
bool kept_repeat(struct kept_names *kept, uint64_t key, const struct touch *touch);

/* Drops what no sample has needed since `before`. */
void kept_forget(struct kept_names *kept, uint64_t before);

/* Brings `section` up to date, and returns whether it changed. With `last`, it is made small. */
bool kept_update_section(struct kept_names *kept, bool last);
void kept_done(struct kept_names *kept);
