/* recorder/commands/gate/dump_log.h: the folder that a run under Valgrind writes into, and what
 * happened there in order. Valgrind names its files by pid, so after an exec it would overwrite
 * those of the program before. Each dump is therefore moved aside as soon as it is closed. */
#pragma once
#include <sys/types.h>

#include "common/hashmap.h"
#include "recorder/commands/gate/scratch.h"

/* The names that Valgrind is to use, before the pid. */
#define LOG_PREFIX "log."
#define DUMP_PREFIX "out."

enum dump_event_kind {
	DUMP_START, /* a process opened its log: at the start, or after a fork or an exec */
	DUMP_PART,  /* it wrote its counts so far */
	DUMP_LAST,  /* it wrote the rest, and ended */
	DUMP_ENTER, /* a marker */
	DUMP_LEAVE,
};

struct dump_event {
	enum dump_event_kind kind;
	pid_t pid;
};

struct dump_log {
	struct scratch folder;
	int notices;       /* inotify's descriptor */
	bool checks_first; /* as Callgrind does, a process makes its last file empty beforehand */
	struct hashmap checked; /* the pids that have */
	struct dump_event *events;
	size_t count, capacity;
};

#define DUMP_LOG_INIT         \
	{                     \
		.notices = -1 \
	}

int dump_log_open(struct dump_log *log, bool checks_first, struct error *err);
void dump_log_done(struct dump_log *log);

/* Takes in all that has happened. Call it whenever `notices` can be read. */
int dump_log_tend(struct dump_log *log, struct error *err);

/* A region_edge_fn, whose context is the log. */
int dump_log_mark(void *context, bool inside, struct error *err);

/* The file of a DUMP_PART or a DUMP_LAST. */
struct scratch_path dump_log_file(const struct dump_log *log, const struct dump_event *event);

/* For when lrec was held up for so long that a dump was overwritten. */
int dump_log_refuse_late(struct error *err);
