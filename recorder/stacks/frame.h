/* recorder/stacks/frame.h: the frame that a walk has reached, which a DWARF expression reads too.
 */
#pragma once
#include <string.h>

#include "recorder/stacks/walk.h"

/* A miss further up than this is taken for another stack. It is the usual 'ulimit -s'. */
#define STACK_REACH (8 * MIB)

struct walk_frame {
	struct walk *walk;
	uint64_t stack_start; /* the address of the copy */
	uint64_t floor;       /* no caller's frame lies below this */
	bool interrupted;     /* the address is that of an instruction, not one to return to */
	bool by_pointer;      /* it was found through a frame pointer */

	uint64_t sampled_fp;

	/* Once the walk has left the copy: how much of `fp_chain` it has used, and why it left. */
	size_t chain_used;
	enum walk_end copy_end;
};

static inline enum walk_end frame_load(const struct walk_frame *frame, uint64_t address,
				       size_t size, uint64_t *ret)
{
	const struct walk *walk = frame->walk;
	uint64_t offset = address - frame->stack_start;

	if (offset > walk->stack_size || size > walk->stack_size - offset)
		return walk->stack_is_cut && offset < STACK_REACH ? WALK_SHORT : WALK_UNCOPIED;
	*ret = 0;
	memcpy(ret, walk->stack + offset, size);
	return WALK_GOES_ON;
}

static inline bool frame_knows(const struct walk_frame *frame, unsigned number)
{
	return frame->walk->registers.known & register_bit(number);
}

enum walk_end expression_run(const struct walk_frame *frame, const struct operation *operations,
			     size_t count, uint64_t *ret);
