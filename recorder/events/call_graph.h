/* recorder/events/call_graph.h: the ways to record a call graph, and what each asks of an attr. */
#pragma once
#include "common/error.h"
#include "common/format.h"

/* Near the most that a record can hold, with room left for the kernel's frames and later fields. */
#define STACK_SIZE_AMPLE 64000

/* What `unwind` copies while that is enough. Nearly every stack has this much mapped above its
 * pointer, so the kernel's copy does not end in a fault. */
#define STACK_SIZE_SHALLOW 8192

/* The attr's bit-fields, for two that older headers lack. */
#define ATTR_FLAGS(attr) ((attr)->words[offsetof(struct perf_event_attr, read_format) / 8 + 1])
#define ATTR_DEFER_CALLCHAIN (UINT64_C(1) << 38)
#define ATTR_DEFER_OUTPUT (UINT64_C(1) << 39)

enum call_graph_mode {
	CALL_GRAPH_UNSET,
	CALL_GRAPH_NONE,
	CALL_GRAPH_FP,
	CALL_GRAPH_DWARF,
	CALL_GRAPH_LBR,
	CALL_GRAPH_UNWIND, /* lrec makes chains of what the kernel gives for dwarf */
};

struct call_graph {
	enum call_graph_mode mode;
	uint32_t stack_size; /* bytes, for dwarf and unwind; 0 for the default */
	uint16_t depth;      /* frames; 0 for the kernel's limit */
	bool deferred;       /* fp,defer */
};

static inline bool call_graph_on(const struct call_graph *graph)
{
	return graph->mode > CALL_GRAPH_NONE;
}

static inline bool call_graph_copies_stack(const struct call_graph *graph)
{
	return graph->mode == CALL_GRAPH_DWARF || graph->mode == CALL_GRAPH_UNWIND;
}

/* Each of these changes only the parts of `graph` that the text gives. */
int call_graph_parse(const char *text, struct call_graph *graph, struct error *err);
int call_graph_parse_size(const char *text, struct call_graph *graph, struct error *err);
int call_graph_parse_depth(const char *text, struct call_graph *graph, struct error *err);

/* Makes the attr that of samples whose deferred chains have been joined to them. */
static inline void attr_show_joined(union attr *attr)
{
	ATTR_FLAGS(attr) &= ~(ATTR_DEFER_CALLCHAIN | ATTR_DEFER_OUTPUT);
}

void call_graph_apply(const struct call_graph *graph, struct perf_event_attr *attr);
