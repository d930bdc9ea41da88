/* common/reader_header.h: all of a capture that describes its data: the header, the attrs and the
 * features, as a file's sections or as a pipe's records. What they say goes into the input's
 * capture.
 */
#pragma once
#include "common/reader_input.h"

/* Leaves the input at its first record. `ret` is set only for the file format. */
int header_read(struct input *input, struct file_header *ret, struct error *err);

/* See reader_adopt_table(). */
bool header_adopt_table(struct input *input, struct file_header header, uint64_t offset,
			bool may_trail);

static inline bool record_type_is_header(uint32_t type)
{
	return type == RECORD_HEADER_ATTR || type == RECORD_HEADER_FEATURE ||
	       type == RECORD_HEADER_TRACING_DATA;
}

/* Consumes such a record, which is whole in the window, and whatever belongs to it. */
int header_take_record(struct input *input, struct error *err);

/* After the last of those that open the input: checks the whole, and names the events. */
int header_finish(struct input *input, struct error *err);
