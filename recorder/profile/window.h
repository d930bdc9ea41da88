/* recorder/profile/window.h: a span of time, from what a person typed to what captures mean. */
#pragma once
#include "common/error.h"

enum moment_kind {
	MOMENT_OPEN,      /* not given */
	MOMENT_TIMESTAMP, /* on the capture's clock */
	MOMENT_RELATIVE,
	MOMENT_EPOCH,
	MOMENT_CIVIL, /* as a clock on a wall shows it */
};

struct moment {
	enum moment_kind kind;
	uint64_t ns; /* for a civil one, into its day */

	bool dated, zoned;
	int64_t day;           /* since 1970 */
	long offset;           /* of its zone, in seconds east */
	char abbreviation[16]; /* of the local zone, which it must then be in; or empty */
};

/* As typed. A zeroed one is all time. */
struct time_request {
	const char *text; /* borrowed */
	struct moment from, to;
};

/* FROM,TO. Bad text is a usage error. */
int time_request_parse(const char *text, struct time_request *ret, struct error *err);

bool time_request_is_wall(const struct time_request *request);

static inline bool time_request_is_relative(const struct time_request *request)
{
	return !time_request_is_wall(request) &&
	       (request->from.kind == MOMENT_RELATIVE || request->to.kind == MOMENT_RELATIVE);
}

/* From `from` up to `to`, in nanoseconds. */
struct time_span {
	uint64_t from, to;
};

static inline bool time_spans_meet(struct time_span a, struct time_span b)
{
	return a.from < b.to && b.from < a.to;
}

/* For a request that is not of the wall clock. `origin` is the time of the first sample. */
static inline struct time_span time_request_from(const struct time_request *request,
						 uint64_t origin)
{
	const struct moment *from = &request->from, *to = &request->to;

	return (struct time_span){ from->ns + (from->kind == MOMENT_RELATIVE ? origin : 0),
				   to->kind ? to->ns + (to->kind == MOMENT_RELATIVE ? origin : 0)
					    : UINT64_MAX };
}

/* For one that is: finds the day, and the hour if the clocks show it twice, by what the files
 * cover. Gives the nearest reading if none meets them, and a usage error if several do. */
int time_request_place(const struct time_request *request, const struct time_span *covered,
		       size_t count, struct time_span *ret, struct error *err);

/* Local time, in a form that time_request_parse() takes. */
struct wall_text {
	char text[48];
};

struct wall_text format_wall_time(uint64_t ns);
