#include "recorder/profile/paths.h"

#include <string.h>

static int compare_titles(const void *left, const void *right)
{
	const struct label *a = *(const struct label *const *)left;
	const struct label *b = *(const struct label *const *)right;

	return strcmp(a->name, b->name) ?: COMPARE(a->id, b->id);
}

static int rank_titles(struct paths *paths, const struct matcher *match)
{
	size_t count = match->labels->count;
	AUTO_FREE uint32_t *places = calloc(count + 1, sizeof(*places)); /* by title */

	paths->titles = calloc(count + 1, sizeof(void *));
	if (!places || !paths->titles)
		return -ENOMEM;
	for (enum match_side side = 0; side < MATCH_SIDES; side++) {
		paths->ranks[side] = calloc(count + 1, sizeof(uint32_t));
		if (!paths->ranks[side])
			return -ENOMEM;
		for (uint32_t id = 0; id < count; id++) {
			const struct label *title = match_find(match, side, id);

			paths->ranks[side][id] = title->id;
			if (!places[title->id]++)
				paths->titles[paths->title_count++] = title;
		}
	}
	qsort((void *)paths->titles, paths->title_count, sizeof(void *), compare_titles);
	for (uint32_t rank = 0; rank < paths->title_count; rank++)
		places[paths->titles[rank]->id] = rank;
	for (enum match_side side = 0; side < MATCH_SIDES; side++)
		for (size_t id = 0; id < count; id++)
			paths->ranks[side][id] = places[paths->ranks[side][id]];
	return 0;
}

static uint32_t count_shared(const struct paths *paths, const struct path *a, const struct path *b)
{
	uint32_t most = MIN(path_length(paths, a), path_length(paths, b)), step = 0;

	while (step < most && path_rank(paths, a, step) == path_rank(paths, b, step))
		step++;
	return step;
}

static int compare_paths(const void *a, const void *b, void *paths)
{
	uint32_t step = count_shared(paths, a, b);

	if (step == path_length(paths, a) || step == path_length(paths, b))
		return COMPARE(path_length(paths, a), path_length(paths, b));
	return COMPARE(path_rank(paths, a, step), path_rank(paths, b, step));
}

int paths_make(struct paths *paths, const struct event_pair *pair, struct path_shape shape)
{
	const struct profile_event *events[] = {
		[MATCH_BASE] = pair->base, [MATCH_NOW] = pair->now
	};
	AUTO(match_done) struct matcher match = { pair->labels };

	paths->shape = shape;
	for (enum task_state state = STATE_BLOCKED; shape.with_state && state < STATE_COUNT;
	     state++)
		paths->states[state] =
			labels_add(pair->labels, (struct label){ state_frames[state] });
	paths->items =
		calloc(pair->now->stacks.count + (pair->base ? pair->base->stacks.count : 0) + 1,
		       sizeof(*paths->items));
	if (!paths->items || pair->labels->failed)
		return -ENOMEM;
	TRY(pair_match(pair, &match));
	TRY(rank_titles(paths, &match));
	for (enum match_side side = !pair->base; side < MATCH_SIDES; side++)
		stacks_for_each(stack, events[side])
			paths->items[paths->count++] = (struct path){ stack, side };
	qsort_r(paths->items, paths->count, sizeof(*paths->items), compare_paths, paths);
	for (size_t i = 1; i < paths->count; i++)
		paths->items[i].shared =
			count_shared(paths, &paths->items[i - 1], &paths->items[i]);
	return 0;
}

void paths_done(struct paths *paths)
{
	free(paths->items);
	free((void *)paths->titles);
	for (enum match_side side = 0; side < MATCH_SIDES; side++)
		free(paths->ranks[side]);
}
