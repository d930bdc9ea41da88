/* recorder/counters/counters_private.h: what the counters_*.c files share. One thread uses it all.
 */
#pragma once
#include "recorder/counters/counter.h"
#include "recorder/counters/counters.h"

/* One event at one site. */
struct counter {
	int fd;                       /* -1 where the event is not open */
	uint64_t id;                  /* the kernel's */
	uint64_t declared_id;         /* what the file knows it by; 0 until the schema is made */
	struct counter_value retired; /* from before its CPU went offline */
};

/* A thread on one CPU, a thread on any (cpu -1), or all that runs on a CPU (tid -1). */
struct site {
	pid_t tid;
	int cpu;
	bool late;                 /* its thread may have inherited the events as well */
	struct counter counters[]; /* one for each source */
};

/* An event that is opened at every site. */
struct source {
	struct event *event;
	int cgroup_fd;
	bool enabled;
};

struct ring_set {
	struct ring *rings;
	size_t count, capacity;
	uint64_t size;
	struct hashmap by_place; /* a CPU, or a tid for --per-thread -> the ring's index plus 1 */
};

struct counters {
	struct plan *plan;
	struct target *target;

	/* The plan's events, and then the scout if there is one. That event reports forks to an
	 * attach whose plan does not, and nothing that it writes reaches the file. */
	struct source *sources;
	size_t source_count;
	struct event scout;

	struct site **sites;
	size_t site_count, site_capacity;
	struct cpuset present; /* online or not */
	bool has_late_sites;
	bool stopped;

	struct ring_set rings;
	struct schema schema;
	struct id_stage *stage;
	struct watch *watch;
};

/* counters_settle.c */

/* Finds each event's fallbacks by opening it once, and sets taken[] and the sources' cgroups.
 * probes[] gets descriptors to close once the real ones are open. */
int settle_events(struct counters *counters, unsigned *taken, int *probes, struct error *err);

/* counters_site.c */

/* Whether the event at `index` belongs on that CPU. */
bool source_runs_on(const struct counters *counters, size_t index, int cpu);

/* Appends a site with nothing open. Returns NULL without memory. */
struct site *site_add(struct counters *counters, pid_t tid, int cpu);

/* Opens the site's events, and connects them if its ring exists. Gives -ESRCH if the thread has
 * exited, and -ENODEV if the CPU is offline. */
int site_open(struct counters *counters, struct site *site, struct error *err);

/* Sends what the site's events write to `ring`. */
int site_connect(const struct counters *counters, const struct site *site, const struct ring *ring,
		 struct error *err);

/* Adds what the event has counted at this site to `sum`. Returns 0 or -errno. */
int site_read(const struct counters *counters, const struct site *site, size_t index,
	      struct counter_value *sum);

/* Closes the site's events, and keeps their totals. */
void site_retire(const struct counters *counters, struct site *site);

/* Adds and opens a thread's sites. Those before a failure stay, since they may have written
 * records. */
int sites_open_thread(struct counters *counters, pid_t tid, bool late, struct error *err);

void sites_free(struct counters *counters);

/* counters_rings.c */

/* Chooses the size, and maps a ring for each online CPU or, if `threads` is given, each thread. */
int rings_map(struct counters *counters, uint64_t size_asked, const struct thread_list *threads,
	      struct error *err);
int rings_add_cpu(struct counters *counters, int cpu, struct error *err);

/* The ring of a CPU, or with cpu -1 of a thread. NULL if there is none. */
struct ring *rings_find(const struct ring_set *set, pid_t tid, int cpu);
void rings_done(struct ring_set *set);

/* counters_attach.c */

/* Adds to the events what the attach must know of forks, before they are settled. */
void attach_prepare(struct counters *counters);

/* Opens the threads `listed`, and those that are born meanwhile. */
int attach_threads(struct counters *counters, const struct thread_list *listed, struct error *err);

/* counters_ids.c */

/* Makes the schema from the open sites, and the stage if it may be needed. */
int ids_declare(struct counters *counters, struct error *err);

/* Tells the stage of a site that was opened after the schema was made. */
int ids_add_site(struct counters *counters, struct site *site, struct error *err);
void ids_done(struct counters *counters);

/* counters_watch.c */

/* Starts to listen. It comes before the opens, so that no change falls between the two. */
int watch_start(struct counters *counters, struct error *err);
void watch_free(struct watch *watch); /* takes NULL */
