/* recorder/profile/stream.h: an export that is written as it is made, since it can be many times
 * the size of the profile. */
#pragma once
#include "common/buf.h"
#include "common/file.h"

#define STREAM_CHUNK (256 * KIB)

struct stream {
	int fd;
	int rc;          /* of the first write that failed */
	struct buf text; /* yet to be written; the owner writes the last of it */
};

/* Call it after each piece. Returns whether it is worth going on. */
static inline bool stream_drain(struct stream *stream)
{
	if (stream->text.size >= STREAM_CHUNK && !stream->text.failed && !stream->rc) {
		stream->rc = file_write(stream->fd, stream->text.data, stream->text.size);
		stream->text.size = 0;
	}
	return stream->rc >= 0 && !stream->text.failed;
}

static inline void stream_done(struct stream *stream)
{
	buf_done(&stream->text);
}
