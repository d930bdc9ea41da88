#include "recorder/profile/source_advice.h"

#include "recorder/profile/match.h"
#include "recorder/profile/places.h"

static bool lacks_dwarf(const struct label *label)
{
	const struct code_place *place = place_of(label);

	return *label->detail == '/' && !label->kernel && !label->unknown &&
	       !(place && place->image->has_dwarf);
}

int warn_of_no_dwarf(struct profile *profile)
{
	for (size_t i = 0; i < profile->event_count; i++) {
		const struct profile_event *event = profile->events[i];
		const struct stack *heaviest = NULL;
		uint64_t weight = 0;

		stacks_for_each(stack, event) {
			if (!lacks_dwarf(label_at(profile->labels, stack->frames[0])))
				continue;
			weight += stack->weight;
			heaviest = heaviest && heaviest->weight >= stack->weight ? heaviest : stack;
		}
		if (heaviest && weight > event->weight / 2)
			profile_warn(
				profile,
				"%.0f%% of %s is in files with no debug information, such as %s; "
				"build with -g, install a debug package, or give --debuginfod",
				percent_of((double)weight, event->weight), event->name,
				label_at(profile->labels, heaviest->frames[0])->detail);
	}
	return profile->warnings.failed ? -ENOMEM : 0;
}

/* The functions of one name. */
struct namesakes {
	bool sampled[MATCH_SIDES];
	const struct place_line *line[MATCH_SIDES]; /* any of their own, or NULL */
	bool stays;                                 /* one starts at one line on both sides */
};

struct survey {
	const struct labels *labels;
	struct namesakes *functions; /* by title */
	struct hashmap starts;       /* a set, of the base's */
};

static int note_frame(struct survey *survey, enum match_side side, uint32_t id)
{
	const struct label *label = label_at(survey->labels, id);
	struct namesakes *function = &survey->functions[label->title];
	const struct place_line *line = place_of(label) ? place_of(label)->line : NULL;

	function->sampled[side] |= !label->unknown && !label->kernel;
	while (line && line->caller)
		line = line->caller;
	if (!line || !*line->file)
		return 0;
	function->line[side] = line;

	uint64_t key = hash_mix(hash_mix((uintptr_t)line->file) + label->title) + line->first_line;

	if (side == MATCH_BASE)
		return hashmap_put(&survey->starts, key, survey);
	function->stays |= hashmap_get(&survey->starts, key) != NULL;
	return 0;
}

static int note_side(struct survey *survey, enum match_side side, const struct profile *profile)
{
	for (size_t i = 0; i < profile->event_count; i++)
		stacks_for_each(stack, profile->events[i])
			for (uint32_t at = 0; at < stack->depth; at++)
				TRY(note_frame(survey, side, stack->frames[at]));
	return 0;
}

static void warn(const struct survey *survey, struct profile *profile, bool by_line)
{
	bool lacks = false, moved = !by_line;

	for (uint32_t id = 0; id < survey->labels->count; id++) {
		const struct namesakes *function = &survey->functions[id];
		const struct place_line *before = function->line[MATCH_BASE];
		const struct place_line *now = function->line[MATCH_NOW];
		const char *name = label_at(survey->labels, id)->name;

		if (!function->sampled[MATCH_BASE] || !function->sampled[MATCH_NOW])
			continue;
		if (!lacks && (lacks = !before != !now))
			profile_warn(profile,
				     "%s has no debug information for %.200s, so its lines and "
				     "inlined functions show changes that are none; compare "
				     "functions, with --no-inline",
				     now ? "the base" : "the new capture", name);
		if (!moved && (moved = before && now && !function->stays))
			profile_warn(profile,
				     "lines are compared by path and number, but %.200s has moved "
				     "from %s:%u to %s:%u; --inline compares by name",
				     name, before->file, before->first_line, now->file,
				     now->first_line);
	}
}

int warn_of_unlike_builds(struct profile *profile, const struct profile *base, bool by_line)
{
	if (!base->event_count)
		return 0;

	AUTO_FREE struct namesakes *functions =
		calloc(profile->labels->count + 1, sizeof(*functions));
	struct survey survey = { profile->labels, functions };
	int rc = functions ? note_side(&survey, MATCH_BASE, base)
				     ?: note_side(&survey, MATCH_NOW, profile)
			   : -ENOMEM;

	hashmap_done(&survey.starts);
	TRY(rc);
	warn(&survey, profile, by_line);
	return profile->warnings.failed ? -ENOMEM : 0;
}
