#include "recorder/stacks/cfi.h"

#include <string.h>

#include "common/hashmap.h"
#include "common/shortage.h"
#include "recorder/images/go_table.h"
#include "recorder/stacks/arm64_vdso.h"
#include "recorder/stacks/cfi_table.h"
#include "recorder/stacks/layout.h"
#include "recorder/stacks/rule_make.h"

#define ENTRY_REACH 128 /* the dynamic linker's start-up code is shorter than this */
#define FUNCTION_ALIGNMENT_MAX 64
#define ARM64_PLT_HEADER 32 /* pushes 16 bytes with its first instruction */

/* Go's stacks end at these. A thread's frame pointer goes on from there into its parent's stack. */
static const char *const go_roots[] = { "runtime.goexit", "runtime.mstart", "runtime.rt0_go" };

struct cfi {
	const struct machine *machine;
	struct hashmap by_offset, distinct; /* the second owns the rules */
	size_t bytes;

	struct layout layout;
	struct cfi_table *eh_frame, *debug_frame; /* either may be NULL */

	/* Code that is known to lack CFI, by address. */
	struct range plt_header, entry;
	struct arm64_vdso vdso;

	/* By address too. A name in Go may stand for a function and for its wrapper. */
	struct range go_code, go_signal_return, go_roots[2 * ARRAY_SIZE(go_roots)];
	size_t go_root_count;
};

static bool has_cfi(const struct cfi *cfi, uint64_t address)
{
	return cfi_table_covers(cfi->eh_frame, address) ||
	       cfi_table_covers(cfi->debug_frame, address);
}

static int read_debug_frame(struct cfi *cfi, int fd, const struct layout *layout)
{
	return cfi_table_open(fd, cfi->machine, &layout->debug_frame,
			      CFI_BYTES_MAX - cfi_table_bytes(cfi->eh_frame), &cfi->debug_frame);
}

static void note_code_without_cfi(struct cfi *cfi, int fd, bool is_vdso)
{
	const struct layout *layout = &cfi->layout;

	if (layout->entry && !has_cfi(cfi, layout->entry))
		cfi->entry = (struct range){ layout->entry, ENTRY_REACH };
	if (cfi->machine != &machine_arm64)
		return;
	if (layout->lazy_plt)
		cfi->plt_header = (struct range){ layout->lazy_plt + 4, ARM64_PLT_HEADER - 4 };
	if (is_vdso)
		cfi->vdso = arm64_vdso_read(fd, layout->text);
}

static int note_go_function(void *context, const char *name, uint64_t address, uint64_t size)
{
	struct cfi *cfi = context;

	cfi->go_code.start = cfi->go_code.start ?: address;
	cfi->go_code.size = address + size - cfi->go_code.start;
	/* From a byte earlier, as with the C library's CFI for its own. */
	if (cfi->machine == &machine_x86_64 &&
	    (!strcmp(name, "runtime.sigreturn") || !strcmp(name, "runtime.sigreturn__sigaction")))
		cfi->go_signal_return = (struct range){ address - 1, size + 1 };
	for (size_t i = 0; i < ARRAY_SIZE(go_roots); i++)
		if (cfi->go_root_count < ARRAY_SIZE(cfi->go_roots) && !strcmp(name, go_roots[i]))
			cfi->go_roots[cfi->go_root_count++] = (struct range){ address, size };
	return 0;
}

static int read_image(struct cfi *cfi, int fd, bool is_vdso)
{
	const struct layout *layout = &cfi->layout;

	TRY(layout_read(fd, cfi->machine, &cfi->layout));
	TRY(cfi_table_open(fd, cfi->machine, &layout->eh_frame, CFI_BYTES_MAX, &cfi->eh_frame));

	int rc = read_debug_frame(cfi, fd, layout);

	if (shortage_note(rc) < 0 && !cfi->eh_frame)
		return rc;
	note_code_without_cfi(cfi, fd, is_vdso);
	if (layout->is_go && shortage_note(go_table_each(fd, note_go_function, cfi)) < 0)
		cfi->go_code = (struct range){ 0, UINT64_MAX };
	return 0;
}

int cfi_open(int fd, const struct machine *machine, bool is_vdso, struct cfi **ret)
{
	struct cfi *cfi = malloc(sizeof(*cfi));

	if (!cfi)
		return -ENOMEM;
	*cfi = (struct cfi){ machine, .bytes = sizeof(*cfi) };

	int rc = read_image(cfi, fd, is_vdso);

	if (rc < 0) {
		cfi_free(cfi);
		return rc;
	}
	*ret = cfi;
	return 0;
}

void cfi_add_debug_file(struct cfi *cfi, int fd)
{
	struct layout layout;

	if (cfi->layout.debug_frame.entries.in_file.size ||
	    shortage_note(layout_read(fd, cfi->machine, &layout)) < 0)
		return;
	shortage_note(read_debug_frame(cfi, fd, &layout));
	if (has_cfi(cfi, cfi->entry.start))
		cfi->entry.size = 0;
}

void cfi_free(struct cfi *cfi)
{
	if (!cfi)
		return;
	hashmap_done_with_values(&cfi->distinct);
	hashmap_done(&cfi->by_offset);
	cfi_table_free(cfi->eh_frame);
	cfi_table_free(cfi->debug_frame);
	free(cfi);
}

static void make_rule_without_cfi(const struct cfi *cfi, uint64_t address, union rule_room *ret)
{
	/* Only some linkers describe their PLT. Where x86-64's has pushed a word, that word is no
	 * address of code, so the walk ends rather than goes wrong. */
	if (layout_has_stub_at(&cfi->layout, address) || in_range(cfi->vdso.frameless, address))
		rule_for_stub(cfi->machine, in_range(cfi->plt_header, address) ? 16 : 0, ret);
	else if (in_range(cfi->entry, address))
		ret->rule = (struct rule){ RULE_ENTRY };
	else if (has_cfi(cfi, address + 1) && has_cfi(cfi, address - FUNCTION_ALIGNMENT_MAX))
		ret->rule = (struct rule){ RULE_PADDING };
	else
		ret->rule = (struct rule){ RULE_ABSENT };
}

static void make_go_rule(struct cfi *cfi, uint64_t address, union rule_room *ret)
{
	bool usable = cfi_table_rule(cfi->debug_frame, address, ret) && ret->rule.kind == RULE_CALL;

	if (!usable)
		ret->rule = (struct rule){ 0 };
	ret->rule.kind = usable ? RULE_GO : RULE_GO_STRIPPED;
	ret->rule.slots_size = 0;
	for (size_t i = 0; i < cfi->go_root_count; i++)
		if (in_range(cfi->go_roots[i], address))
			ret->rule = (struct rule){ RULE_ROOT };
}

static void make_rule_at(struct cfi *cfi, uint64_t address, union rule_room *ret)
{
	if (cfi_table_rule(cfi->eh_frame, address, ret))
		return;
	if (in_range(cfi->go_signal_return, address))
		rule_for_go_signal(ret);
	else if (in_range(cfi->go_code, address) && !layout_has_stub_at(&cfi->layout, address))
		make_go_rule(cfi, address, ret);
	else if (!cfi_table_rule(cfi->debug_frame, address, ret))
		make_rule_without_cfi(cfi, address, ret);
}

static void make_rule(struct cfi *cfi, uint64_t offset, union rule_room *ret)
{
	uint64_t address;

	if (in_range(cfi->vdso.signal_return, offset))
		rule_for_arm64_signal(ret);
	else if (!layout_address_of(&cfi->layout, offset, &address))
		ret->rule = (struct rule){ RULE_ABSENT };
	else
		make_rule_at(cfi, address, ret);
}

/* A large program has a few hundred different rules, which so stay in the CPU's cache. */
static struct rule *intern(struct cfi *cfi, const struct rule *rule)
{
	size_t size = rule_size(rule);
	uint64_t key = hash_bytes(rule, size);

	for (struct rule *known; (known = hashmap_get(&cfi->distinct, key)); key++)
		if (rule_size(known) == size && !memcmp(known, rule, size))
			return known;

	struct rule *copy = hashmap_get_or_add(&cfi->distinct, key, size);

	if (!copy) {
		shortage_note(-ENOMEM);
		return NULL;
	}
	memcpy(copy, rule, size);
	cfi->bytes += size;
	return copy;
}

static __attribute__((noinline)) const struct rule *add_rule(struct cfi *cfi, uint64_t offset)
{
	union rule_room room;

	make_rule(cfi, offset, &room);

	struct rule *rule = intern(cfi, &room.rule);

	return rule && hashmap_put(&cfi->by_offset, offset, rule) == 0 ? rule : NULL;
}

const struct rule *cfi_known_rule(const struct cfi *cfi, uint64_t offset)
{
	return hashmap_get(&cfi->by_offset, offset);
}

const struct rule *cfi_rule(struct cfi *cfi, uint64_t offset)
{
	return cfi_known_rule(cfi, offset) ?: add_rule(cfi, offset);
}

size_t cfi_bytes(const struct cfi *cfi)
{
	return cfi->bytes + cfi_table_bytes(cfi->eh_frame) + cfi_table_bytes(cfi->debug_frame) +
	       (cfi->by_offset.capacity + cfi->distinct.capacity) * sizeof(struct hashmap_slot);
}
