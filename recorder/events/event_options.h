/* recorder/events/event_options.h: the options that choose events and what their samples hold. */
#pragma once
#include "common/error.h"
#include "recorder/events/call_graph.h"

/* The options whose order matters. */
enum event_step_kind {
	STEP_EVENTS,        /* -e */
	STEP_VENDOR_EVENTS, /* --pfm-events */
	STEP_SWITCH_EVENTS, /* --switch-output-event */
	STEP_FILTER,        /* --filter, for the list before it */
	STEP_EXCLUDE_SELF,  /* --exclude-perf, likewise */
	STEP_CGROUPS,       /* -G, for the events before it */
};

struct event_step {
	enum event_step_kind kind;
	const char *text; /* borrowed */
};

struct event_steps {
	struct event_step *items;
	size_t count, capacity;
};

struct event_clock {
	bool given;
	clockid_t id;
};

struct off_cpu_options {
	bool on, kernel;
	struct off_cpu_thresh {
		bool given;
		uint64_t ns;
	} thresh;
};

#define FREQUENCY_MAX UINT64_MAX /* -F max */

/* Zeroed means nothing was given. */
struct event_options {
	uint64_t frequency; /* -F */
	uint64_t period;    /* -c */
	struct event_steps steps;
	struct call_graph call_graph;
	struct call_graph usual_call_graph; /* what -g turns on, if not fp */
	struct event_clock clock;           /* -k */
	bool strict_frequency;
	bool one_group; /* --group */
	bool all_kernel, all_user;
	bool no_samples;

	bool kernel_callchains, user_callchains;
	uint64_t branches;                   /* -b and -j, as PERF_SAMPLE_BRANCH_ bits */
	uint64_t intr_regs, user_regs;       /* masks */
	enum choice timestamp, period_field; /* -T and -P */
	bool data, phys_data, data_page_size, code_page_size;
	bool sample_cpu, sample_identifier, raw, weight, transaction;
	bool stat, running_time;

	struct off_cpu_options off_cpu;
	bool latency;
	bool switch_events, namespaces, all_cgroups;
	bool no_bpf_event;
	enum choice buildid_mmap;
};

/* Does what an option of this kind does. `text` must outlive the options. */
int event_steps_add(struct event_steps *steps, enum event_step_kind kind, const char *text,
		    struct error *err);
bool event_steps_have(const struct event_steps *steps, enum event_step_kind kind);

/* Does what -g does. */
void event_options_use_call_graph(struct event_options *options);

void event_options_done(struct event_options *options);
