/* recorder/tasks/task_table.h: the tasks, names and mappings that a reader would know.
 * Feed it sideband in time order (timeline.h sorts it), and ask it by pid and address. It never
 * looks at the host. One thread uses a table. Pointers last until the next change. */
#pragma once
#include <sys/queue.h>

#include "common/error.h"
#include "common/record.h"
#include "recorder/tasks/mappings.h"

/* Samples follow a task's EXIT, so this many of the latest tasks to exit stay in the table. */
#define TASKS_LINGERING 1024
#define TASK_TABLE_CAP (32 * MIB) /* of mappings and their paths, while recording */

struct process;

struct task {
	uint32_t tid;
	uint64_t born_at; /* the time in the body of its FORK, or 0 */
	char name[COMM_SIZE];
	bool named;
	bool forked;                          /* its FORK was seen */
	bool exited;                          /* its EXIT was seen, and nothing since */
	bool lingering;                       /* it is thought dead, and will be forgotten */
	bool expired;                         /* a leader that stays only for its threads' sake */
	bool marked;                          /* a record has named it since task_table_unmark() */
	struct perf_event_header *namespaces; /* its latest NAMESPACES less the trailer, or NULL */
	struct process *process;
	TAILQ_ENTRY(task) in_process, in_lingering;
};

TAILQ_HEAD(task_list, task);

struct process {
	struct task leader;     /* its tid is the pid */
	struct task_list tasks; /* the leader first */
	uint32_t parent;
	struct space *space;
	size_t grown;        /* about how many bytes its own mappings have added to the pool */
	size_t inherited;    /* and how many it shares with its ancestors */
	bool anonymous_code; /* this image has some, as a JIT does */
	bool partial;        /* task_table_shed() took mappings of this image */

	uint64_t notes[]; /* see process_notes() */
};

/* The owner's own struct for a process, of the table's `notes_size`. A new process has zeros. */
static inline void *process_notes(const struct process *process)
{
	return (void *)process->notes;
}

struct task_table {
	size_t notes_size;
	void (*free_notes)(struct task_table *table, struct process *process); /* or NULL */
	/* perf keeps mappings across exec, and samples taken during it have frames in them. */
	bool keep_old_image;
	/* For a reader that will not see FORK records: a new task inherits nothing. */
	bool forks_unseen;
	/* The events are not inherited, so no more is heard of a new task, not even its EXIT. */
	bool children_unseen;

	struct mapping_pool pool;
	struct hashmap tasks; /* by tid */
	struct task_list lingering;
	size_t lingering_count;
};

/* Set the options after this. The table may not be moved. */
void task_table_init(struct task_table *table);
void task_table_done(struct task_table *table);

/* Whether a record is one for the table: a whole COMM, FORK, EXIT, NAMESPACES, or MMAP or MMAP2 of
 * a process. `event` comes from record_event(). Each of these starts with its pid. */
bool task_table_takes(const struct schema_event *event, const struct perf_event_header *record);

static inline uint32_t task_record_pid(const struct perf_event_header *record)
{
	return *(const uint32_t *)(record + 1);
}

static inline bool record_is_mapping(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
}

static inline bool record_is_exec(const struct perf_event_header *record)
{
	return record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC);
}

/* Every task outside the recorder's pid namespace has the idle task's id, 0. Their records would
 * mix into one false process, so all that the table takes from them is this name for it. */
#define OUTSIDE_NAME "idle-or-outside"

bool task_record_is_outside(const struct perf_event_header *record);

/* Applies a record that the table takes. Returns 0 or -ENOMEM. */
int task_table_apply(struct task_table *table, const struct schema_event *event,
		     const struct perf_event_header *record);

static inline struct task *task_table_task(const struct task_table *table, uint32_t tid)
{
	return hashmap_get(&table->tasks, tid);
}

static inline struct process *task_table_process(const struct task_table *table, uint32_t pid)
{
	struct task *task = task_table_task(table, pid);

	return task && task == &task->process->leader ? task->process : NULL;
}

/* The first process after *cursor, which starts as NULL. The table may not change meanwhile. */
struct process *task_table_next(const struct task_table *table, struct hashmap_slot **cursor);

/* Finds a process, or adds one that is forgotten unless a record names it. NULL without memory. */
struct process *task_table_expect(struct task_table *table, uint32_t pid);

/* Frees a process's mappings, to save memory. */
void task_table_shed(struct task_table *table, struct process *process);

/* Whether all of its threads are thought dead. */
bool process_has_ended(const struct process *process);

/* May not add or remove tasks. Returns 0, or a negative errno that ends the shrinking. */
typedef int task_table_shed_fn(void *context, struct process *process, struct error *err);

/* Past `cap` bytes, sheds processes until there is room: those that have ended, and then the
 * largest. `before`, unless NULL, sees each first. */
int task_table_shrink(struct task_table *table, size_t cap, task_table_shed_fn *before,
		      void *context, struct error *err);

/* After lost records: unmark every task, apply a scan of /proc, and sweep out those that it did not
 * name. */
void task_table_unmark(struct task_table *table);
void task_table_sweep(struct task_table *table);
