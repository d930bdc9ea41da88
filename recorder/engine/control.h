/* recorder/engine/control.h: the --control channel, in perf's protocol. */
#pragma once
#include "common/error.h"

#define CONTROL_LINE_MAX 255

enum control_verb {
	CONTROL_ENABLE,
	CONTROL_DISABLE,
	CONTROL_SNAPSHOT,
	CONTROL_EVLIST,
	CONTROL_STOP,
	CONTROL_PING,
};

struct control_request {
	enum control_verb verb;
	const char *argument; /* NULL for none; valid until the next request */
};

struct control {
	int fd, ack_fd;
	bool hung_up;
	char line[CONTROL_LINE_MAX + 1];
	size_t allowance; /* the bytes that control_next() may still read; the caller sets it */
	size_t length;    /* of the line so far, which may be more than is kept */
};

#define CONTROL_INIT                   \
	{                              \
		.fd = -1, .ack_fd = -1 \
	}

/* `channel` is fifo:CTL[,ACK] or fd:CTL[,ACK]. */
int control_open(struct control *control, const char *channel, struct error *err);
void control_done(struct control *control);

/* Takes the next whole request, without blocking. Unknown ones are said, and get no answer. */
bool control_next(struct control *control, struct control_request *ret);
void control_acknowledge(const struct control *control);

/* Returns the number in `text`, if that descriptor is open for the purpose. */
int parse_descriptor(const char *text, bool for_writing, struct error *err);
