/* recorder/symbols/section.h: the names that a capture carries in its appendix, as bytes and as
 * tables to search. docs/file-format.md has the layout. */
#pragma once
#include "common/feature_parse.h"
#include "common/hashmap.h"
#include "recorder/images/image.h"
#include "recorder/symbols/code_list.h"
#include "recorder/symbols/symbols.h"

enum name_table_kind {
	NAMES_OF_IMAGE = 1, /* by offset in the file; the key is section_image_key() */
	NAMES_AS_OTHER,     /* has no entries: the image's names are under the key in `more` */
	NAMES_OF_KERNEL,    /* by address, like the rest */
	NAMES_OF_MODULES,   /* each is NAME, a tab and [MODULE] */
	NAMES_OF_JIT,       /* the key is a pid, and `more` has these two flags */
};

#define JIT_HAS_MAP 1
#define JIT_CONTAINED 2

struct name_table_head {
	uint64_t kind, key, more;
};

static inline uint64_t name_table_key(uint64_t kind, uint64_t key)
{
	return hash_mix(key) + kind;
}

struct section_entry {
	uint64_t start, size;
	uint64_t order, since; /* of modules and JIT code, as in struct code_entry */
	bool open_ended;
	const char *name;
};

/* For a mapping's own id or inode, as image_ref_make() gives them. */
uint64_t section_image_key(const struct image_ref *ref);

/* Appends a table, whose entries are in the order of their starts. */
void section_add_table(struct buf *plain, const struct name_table_head *head,
		       const struct section_entry *const *entries, size_t count);

/* Appends tables to a section. `thorough` takes some milliseconds more, to make them smaller. */
void section_pack(struct buf *section, const struct buf *plain, bool thorough);

struct name_table {
	uint64_t more;
	struct symbols symbols; /* of an image or the kernel */
	struct code_list code;  /* of the others */
};

/* A zeroed one is empty. */
struct embedded_names {
	struct hashmap tables;
};

/* Returns 0, -EBADMSG or -ENOMEM. After a failure it is empty. */
int embedded_names_read(struct embedded_names *names, struct feature_cursor section);
void embedded_names_done(struct embedded_names *names);

/* Gives NULL if there is none. For an image it follows NAMES_AS_OTHER. */
const struct name_table *embedded_table(const struct embedded_names *names,
					enum name_table_kind kind, uint64_t key);
