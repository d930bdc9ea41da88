/* recorder/profile/paths.h: an event's stacks, and its base's, as paths of titles in sorted order.
 * That is their tree without its nodes, so memory follows the stacks and not their frames. */
#pragma once
#include "recorder/profile/difference.h"

#define PATH_LENGTH_MAX (STACK_DEPTH_MAX + 2)

struct path_shape {
	bool with_comm;  /* the task's name is the first step */
	bool with_state; /* a wait has its state for a last step */
	bool from_leaf;
};

struct path {
	const struct stack *stack;
	enum match_side side;
	uint32_t shared; /* how many of its steps the path before has too */
};

/* A zeroed one is empty. */
struct paths {
	struct path *items;
	size_t count;

	struct path_shape shape;
	uint32_t states[STATE_COUNT]; /* their labels */
	uint32_t *ranks[MATCH_SIDES]; /* by label: the index of its title */
	const struct label **titles;  /* in the order of their names */
	size_t title_count;
};

/* With a base, titles are as match.h pairs them. Returns 0 or -ENOMEM. */
int paths_make(struct paths *paths, const struct event_pair *pair, struct path_shape shape);
void paths_done(struct paths *paths);

static inline uint32_t path_length(const struct paths *paths, const struct path *path)
{
	return paths->shape.with_comm + path->stack->depth +
	       (paths->shape.with_state && path->stack->state != STATE_RUNNING);
}

static inline uint32_t path_label(const struct paths *paths, const struct path *path, uint32_t step)
{
	const struct stack *stack = path->stack;

	if (paths->shape.with_comm && !step--)
		return stack->comm;
	if (step == stack->depth)
		return paths->states[stack->state];
	return stack->frames[paths->shape.from_leaf ? step : stack->depth - 1 - step];
}

static inline uint32_t path_rank(const struct paths *paths, const struct path *path, uint32_t step)
{
	return paths->ranks[path->side][path_label(paths, path, step)];
}
