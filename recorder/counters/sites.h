/* recorder/counters/sites.h: the open descriptors: every source, on every thread and CPU. */
#pragma once
#include "recorder/counters/ring_set.h"
#include "recorder/counters/sources.h"

/* One event at one site. */
struct counter {
	int fd;                       /* -1 where the event is not open */
	uint64_t id;                  /* the kernel's */
	uint64_t declared_id;         /* what the file knows it by; 0 until the schema is made */
	struct counter_value retired; /* of descriptors that have been closed */
};

/* A thread on one CPU, a thread on any (cpu -1), or all that runs on a CPU (tid -1). */
struct site {
	pid_t tid;
	int cpu;
	bool late;                 /* its thread may have inherited the events as well */
	uint64_t sideband_lost;    /* as last read */
	struct counter shallow;    /* the first source's second counter: see enum stack_copy */
	struct counter counters[]; /* one for each source */
};

struct sites {
	const struct sources *sources;
	const struct ring_set *rings;
	struct cpuset present; /* the CPUs, online or not */
	struct site **items;   /* those of one thread are adjacent */
	size_t count, capacity;
	bool any_late;
};

void sites_init(struct sites *sites, const struct sources *sources, const struct ring_set *rings);
void sites_done(struct sites *sites);

/* How many descriptors the sites of one thread take, or those of a capture of whole CPUs. */
size_t sites_descriptors(const struct sites *sites);

/* Appends a site with nothing open. Returns NULL without memory. */
struct site *sites_add(struct sites *sites, pid_t tid, int cpu);

/* Adds a site for each CPU, and opens those that are online. */
int sites_open_cpus(struct sites *sites, struct error *err);

/* Adds and opens a thread's sites. Those before a failure stay, since they may have written
 * records. Gives -ESRCH if the thread has exited. */
int sites_open_thread(struct sites *sites, pid_t tid, bool late, struct error *err);

/* Opens the site's events, and connects them if its ring exists. */
int site_open(const struct sites *sites, struct site *site, struct error *err);

/* Sends what the site's events write to its ring, if there is one. */
int site_connect(const struct sites *sites, const struct site *site, struct error *err);

/* Closes the site's events, and keeps their totals. */
void site_retire(const struct sites *sites, struct site *site);

/* Brings the first *unchanged sites to the sources' `copy`, from the last down, for about a
 * millisecond, and lowers that count. Shallow counters that are closed leave their totals. Returns
 * 0 or -errno. */
int sites_change_copy(const struct sites *sites, size_t *unchanged);

/* Enables or disables a source everywhere, through the counter that is in turn. Returns 0 or
 * -errno, having tried every site. */
int sites_switch(const struct sites *sites, size_t index, bool on);

/* Adds what the event has counted at this site to `sum`. Returns 0 or -errno. */
int site_read(const struct sites *sites, const struct site *site, size_t index,
	      struct counter_value *sum);
