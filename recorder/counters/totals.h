/* recorder/counters/totals.h: what one event has counted, over all its sites. */
#pragma once
#include "common/error.h"

enum multiplexing {
	MULTIPLEXING_UNKNOWN,
	MULTIPLEXING_NONE,
	MULTIPLEXING_SHARED,  /* it took turns with other events for a counter */
	MULTIPLEXING_EVICTED, /* it is pinned, found no counter, and stopped for good */
};

struct event_totals {
	uint64_t count; /* over all CPUs, threads and children; never scaled */
	/* How long it should have counted, and how long it did. */
	uint64_t time_enabled, time_running;
	bool times_known;
	enum multiplexing multiplexing;
	uint64_t lost;   /* records that found the ring full */
	bool lost_known; /* false on a kernel without PERF_FORMAT_LOST */
	bool overcounts; /* a thread born during the attach may be in `count` and `lost` twice */
};

struct sites;
struct source;

/* Call it just after a source is enabled or just before it is disabled, with its old `enabled`. */
void totals_note_switch(const struct sites *sites, struct source *source, bool on);

int totals_read(const struct sites *sites, size_t index, struct event_totals *ret,
		struct error *err);
