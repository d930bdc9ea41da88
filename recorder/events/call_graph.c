#include "recorder/events/call_graph.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "recorder/events/bit_names.h"

#define STACK_SIZE_DEFAULT 8192
#define STACK_SIZE_MAX 65528 /* a record's size is 16 bits */

int call_graph_parse_size(const char *text, struct call_graph *graph, struct error *err)
{
	struct error ignored;
	uint64_t size;

	if (parse_number(text, &size, &ignored) < 0)
		TRY(parse_size(text, &size, err));
	if (!size || size > STACK_SIZE_MAX)
		return error_usage(err, "the stack size must be from 1 to %d bytes, not %s",
				   STACK_SIZE_MAX, text);
	graph->stack_size = (uint32_t)align_up(size, 8);
	return 0;
}

int call_graph_parse_depth(const char *text, struct call_graph *graph, struct error *err)
{
	uint64_t depth;

	TRY(parse_number(text, &depth, err));
	if (!depth || depth > UINT16_MAX)
		return error_usage(err, "the depth must be from 1 to %d frames, not %s", UINT16_MAX,
				   text);
	graph->depth = (uint16_t)depth;
	return 0;
}

/* A depth, "defer", or both. */
static int parse_fp_values(const char *text, struct call_graph *graph, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);

	if (!copy)
		return error_no_memory(err);
	for (char *rest = copy; rest;) {
		const char *word = strsep(&rest, ",");

		if (strcmp(word, "defer") == 0)
			graph->deferred = true;
		else
			TRY(call_graph_parse_depth(word, graph, err));
	}
	return 0;
}

int call_graph_parse(const char *text, struct call_graph *graph, struct error *err)
{
	static const char *const modes[] = { "no", "fp", "dwarf", "lbr", "unwind" };
	const char *comma = strchrnul(text, ',');
	AUTO_FREE char *word = strndup(text, (size_t)(comma - text));

	if (!word)
		return error_no_memory(err);

	int index = text_pick(word, modes, ARRAY_SIZE(modes), err);

	TRY(index);
	graph->mode = CALL_GRAPH_NONE + index;
	graph->deferred = false;
	if (!*comma)
		return 0;
	if (call_graph_copies_stack(graph))
		return call_graph_parse_size(comma + 1, graph, err);
	if (graph->mode != CALL_GRAPH_FP)
		return error_usage(err, "%s takes no value", word);
	return parse_fp_values(comma + 1, graph, err);
}

/* Asked for the most, the kernel cuts each sample to one size, 8 bytes short of 64 KiB. Every lap
 * of a ring then writes nearly the same places, and they stay in the CPU's cache. The rest is never
 * touched. But the kernel leaves no room there for the interrupt's registers. */
static uint32_t unwind_size(const struct perf_event_attr *attr)
{
	return attr->sample_regs_intr ? STACK_SIZE_AMPLE : STACK_SIZE_MAX;
}

void call_graph_apply(const struct call_graph *graph, struct perf_event_attr *attr)
{
	if (!call_graph_on(graph))
		return;
	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->sample_max_stack = graph->depth;
	if (graph->mode == CALL_GRAPH_DWARF) {
		/* perf samples data addresses with every dwarf call graph. */
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER |
				     PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC;
		attr->sample_regs_user |= attr->sample_regs_user ? REGISTERS_UNWIND : REGISTERS_ALL;
		attr->sample_stack_user = graph->stack_size ?: STACK_SIZE_DEFAULT;
		attr->exclude_callchain_user = 1;
	} else if (graph->mode == CALL_GRAPH_UNWIND) {
		/* The kernel's own user chain stays, since it can go on where the copy ends. */
		attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
		attr->sample_regs_user = REGISTERS_ALL;
		attr->sample_stack_user = graph->stack_size ?: unwind_size(attr);
	} else if (graph->mode == CALL_GRAPH_LBR) {
		attr->sample_type |= PERF_SAMPLE_BRANCH_STACK;
		attr->branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
					   PERF_SAMPLE_BRANCH_NO_CYCLES |
					   PERF_SAMPLE_BRANCH_NO_FLAGS |
					   PERF_SAMPLE_BRANCH_HW_INDEX;
	} else if (REGISTERS_LINK != 0) {
		/* A leaf function's caller may be only in the link register. */
		attr->sample_type |= PERF_SAMPLE_REGS_USER;
		attr->sample_regs_user |= REGISTERS_LINK;
	}
}
