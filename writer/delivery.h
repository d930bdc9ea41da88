/* writer/delivery.h: how many samples each checkpoint or flush on its way covers. That tells what a
 * stalled output holds without reading it. A zeroed struct has none on their way. */
#pragma once
#include "common/tally.h"

struct delivery {
	struct buf marks; /* the last that arrived, then those on their way, in order */
	size_t mark_size;
	size_t placed; /* how many of them have an end */
};

/* A mark follows the records in `tally`. `delivered` is the size of the output that is safe. */
void delivery_add_mark(struct delivery *delivery, const struct tally *tally, uint64_t delivered);

/* The compressor has reached the next mark, and the output had `size` bytes there. */
void delivery_place_mark(struct delivery *delivery, uint64_t size);

/* Lowers the samples in `tally` to those before the last mark within `delivered`. */
void delivery_cut_tally(struct delivery *delivery, struct tally *tally, uint64_t delivered);
