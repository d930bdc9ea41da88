#include "recorder/events/event_options.h"

#include "common/buf.h"

int event_steps_add(struct event_steps *steps, enum event_step_kind kind, const char *text,
		    struct error *err)
{
	if (ARRAY_RESERVE(steps->items, steps->capacity, steps->count + 1) < 0)
		return error_no_memory(err);
	steps->items[steps->count++] = (struct event_step){ kind, text };
	return 0;
}

bool event_steps_have(const struct event_steps *steps, enum event_step_kind kind)
{
	for (size_t i = 0; i < steps->count; i++)
		if (steps->items[i].kind == kind)
			return true;
	return false;
}

void event_options_use_call_graph(struct event_options *options)
{
	struct call_graph *graph = &options->call_graph;

	if (!call_graph_on(graph) && call_graph_on(&options->usual_call_graph))
		*graph = options->usual_call_graph;
	if (!call_graph_on(graph))
		graph->mode = CALL_GRAPH_FP;
}

void event_options_done(struct event_options *options)
{
	free(options->steps.items);
	*options = (struct event_options){ 0 };
}
