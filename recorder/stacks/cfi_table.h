/* recorder/stacks/cfi_table.h: one .eh_frame or .debug_frame, and the rule for an address in it.
 * libdw never sees the file, or the table. For each look-up it gets an image with one function's
 * entry, once that has been measured. So a broken or hostile entry costs only its own function, and
 * opening a large table costs little more than reading it. One thread may open a table, and hand it
 * to another to ask. */
#pragma once
#include "recorder/stacks/layout.h"
#include "recorder/stacks/rule.h"

/* libdw runs a function's instructions anew for each address. Look-ups that take more work than the
 * first share the second, which is about a second of CPU. */
#define CFI_WORK_PLAIN (4 * KIB)
#define CFI_TABLE_WORK_MAX (256 * MIB)

struct cfi_table;

/* Blocks, and `fd` may be closed after it. An empty source gives NULL, which all these calls take.
 * Returns 0, -EFBIG if it would need more than `room` bytes, -EBADMSG, or another -errno. */
int cfi_table_open(int fd, const struct machine *machine, const struct cfi_source *source,
		   size_t room, struct cfi_table **ret);
void cfi_table_free(struct cfi_table *table);

/* Whether a function has an entry for the address, sound or not. */
bool cfi_table_covers(const struct cfi_table *table, uint64_t address);

/* Gives false if none has. The rule is RULE_UNUSABLE if the entry is broken or costs too much. */
bool cfi_table_rule(struct cfi_table *table, uint64_t address, union rule_room *ret);

/* No more than `room`, a MiB of rules, and the size of the largest entry that was looked up. */
size_t cfi_table_bytes(const struct cfi_table *table);
