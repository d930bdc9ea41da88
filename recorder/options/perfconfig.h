/* recorder/options/perfconfig.h: the keys of perf's configuration files that shape a recording. */
#pragma once
#include "common/buf.h"
#include "recorder/events/call_graph.h"

enum perfconfig_build_id {
	PERFCONFIG_CACHE,
	PERFCONFIG_NO_CACHE,
	PERFCONFIG_SKIP,
	PERFCONFIG_MMAP,
	PERFCONFIG_NO_MMAP,
};

/* Zeroed means nothing was set. */
struct perfconfig {
	enum perfconfig_build_id build_id;
	struct call_graph call_graph; /* what -g stands for */
	struct buf cache_folder;
};

/* Reads the files that perf would. A setting that cannot be used is said, and passed over. */
void perfconfig_load(struct perfconfig *config);
void perfconfig_done(struct perfconfig *config);
