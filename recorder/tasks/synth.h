/* recorder/tasks/synth.h: records that describe what existed before the kernel began to report.
 * They have time 0. Everything here blocks on /proc or /sys; one thread uses a struct synth. */
#pragma once
#include <sys/types.h>

#include "common/record.h"
#include "common/stage.h"
#include "recorder/host/modules.h"

struct synth {
	const struct schema_event *event; /* whose trailer the records get */
	struct stage *sink;               /* takes them in batches; if NULL, they stay in `out` */
	unsigned kinds;                   /* of task records */
	bool data_mappings;               /* also those that are not executable */
	bool namespaces;

	struct buf out;
	struct buf text;       /* the file being parsed */
	struct buf unreadable; /* the u32 ids of the processes whose mappings were refused */
};

void synth_done(struct synth *synth);

/* Hands `out` to the sink once it holds more than `threshold` bytes. */
int synth_flush(struct synth *synth, size_t threshold, struct error *err);

/* Where the kernel's code lies. All is 0 if its addresses are hidden. */
struct kernel_text {
	const char *symbol; /* the one at `start`, by which readers undo KASLR */
	uint64_t start, length;
};

struct kernel_text kernel_text_find(void);

/* These add to `out`. What the host lacks or refuses adds nothing. */
void synth_kernel_text(struct synth *synth, const struct kernel_text *text);
void synth_modules(struct synth *synth, const struct modules *modules);
void synth_bpf_symbols(struct synth *synth);
void synth_cgroups(struct synth *synth);
void synth_comm(struct synth *synth, pid_t pid, pid_t tid, const char *name);
void synth_namespaces(struct synth *synth, pid_t pid, pid_t tid);
void synth_mappings(struct synth *synth, pid_t pid, pid_t tid); /* read through a live thread */

/* A process that has gone adds nothing. */
void synth_process(struct synth *synth, pid_t pid);
int synth_all_processes(struct synth *synth, struct error *err);
