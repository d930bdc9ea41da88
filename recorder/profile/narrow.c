#include "recorder/profile/narrow.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"
#include "recorder/profile/pattern.h"
#include "recorder/profile/places.h"

/* perf inject --jit makes a file of each function. */
static bool label_is_generated(const struct label *label)
{
	return !strcmp(label->detail, JIT_NAME) || !strncmp(path_tail(label->detail), "jitted-", 7);
}

enum frame_verdict {
	JUDGED = 1 << 0,
	FOCUSED = 1 << 1,
	IGNORED = 1 << 2,
	PIVOT = 1 << 3, /* whose callers or callees are wanted */
	MANAGED = 1 << 4,
	UNNAMED = 1 << 5,
	HIDES_PIVOT = 1 << 6, /* which is inlined there, and so no frame */
};

struct narrower {
	const struct narrowing *wanted;
	struct text_list pivot;
	struct labels *labels;
	uint8_t *verdicts;      /* by label */
	uint32_t *pools;        /* by the label of a task's name: that of its pool, plus 1 */
	unsigned seen;          /* all verdicts together */
	struct hashmap matched; /* the address of each pattern that has */
	struct spellings spellings;
	struct buf name;
	bool failed;
};

static void narrower_done(struct narrower *narrower)
{
	free(narrower->verdicts);
	free(narrower->pools);
	hashmap_done(&narrower->matched);
	spellings_done(&narrower->spellings);
	buf_done(&narrower->name);
}

static unsigned match(struct narrower *narrower, const struct text_list *patterns,
		      enum frame_verdict verdict)
{
	unsigned result = 0;

	for (size_t i = 0; i < patterns->count; i++) {
		const char *pattern = patterns->items[i];

		if (!spellings_match(&narrower->spellings, pattern))
			continue;
		narrower->failed |=
			hashmap_put(&narrower->matched, (uintptr_t)pattern, narrower) < 0;
		result = verdict;
	}
	return result;
}

/* An interpreter, or generated code with no name, stands for a function that the capture cannot
 * name, and its caller must not get the blame. A JIT's map lists its stubs too. */
static bool is_managed(const struct label *label)
{
	const char *name = label->name, *parameters = strchr(name, '(');

	if (!strcmp(name, "Builtins_InterpreterEntryTrampoline"))
		return true;
	return label_is_generated(label) &&
	       (label->unknown || function_is_of_script(name) || !strcmp(name, "Interpreter") ||
		strstr(name, ";::") ||
		(parameters && parameters > name && parameters[-1] != ' ' &&
		 memchr(name, '.', (size_t)(parameters - name))));
}

static unsigned judge(struct narrower *narrower, uint32_t id)
{
	const struct label *label = label_at(narrower->labels, id);

	spellings_set(&narrower->spellings, label_at(narrower->labels, label->title)->name);
	return JUDGED | match(narrower, &narrower->wanted->focus, FOCUSED) |
	       match(narrower, &narrower->wanted->ignore, IGNORED) |
	       match(narrower, &narrower->pivot, PIVOT) | (is_managed(label) ? MANAGED : 0) |
	       (label->unknown ? UNNAMED : 0);
}

static unsigned judge_once(struct narrower *narrower, uint32_t id)
{
	uint8_t *verdict = &narrower->verdicts[id];

	return *verdict = *verdict ?: (uint8_t)judge(narrower, id);
}

/* A place is kept or left out for the functions that are inlined there too. */
static uint8_t judge_frame(struct narrower *narrower, uint32_t id)
{
	const struct label *label = label_at(narrower->labels, id);
	const struct code_place *place = place_of(label);
	unsigned verdict = judge_once(narrower, label->function);

	for (const struct place_line *line = place ? place->line : NULL; line && line->caller;
	     line = line->caller) {
		unsigned inlined = judge_once(narrower, line->inlined);

		verdict |= (inlined & (FOCUSED | IGNORED)) | (inlined & PIVOT ? HIDES_PIVOT : 0);
	}
	return (uint8_t)verdict;
}

/* Returns whether the stack has the pivot. Callers start at its innermost frame and callees at its
 * outermost, so that none is hidden. A function that calls itself would fill the tree. */
static bool cut_at_pivot(const struct narrower *narrower, struct stack *stack)
{
	uint32_t first = 0, end = stack->depth;

	if (narrower->wanted->callers)
		while (first < end && !(narrower->verdicts[stack->frames[first]] & PIVOT))
			first++;
	else
		while (end && !(narrower->verdicts[stack->frames[end - 1]] & PIVOT))
			end--;
	stack->depth = 0;
	for (uint32_t i = first, callee = UINT32_MAX; i < end; i++) {
		uint32_t function = label_at(narrower->labels, stack->frames[i])->function;

		if (function != callee)
			stack->frames[stack->depth++] = stack->frames[i];
		callee = function;
	}
	return stack->depth;
}

static bool edit(void *context, const struct stack *stack, struct stack *ret)
{
	struct narrower *narrower = context;
	const struct narrowing *wanted = narrower->wanted;
	unsigned all = 0;

	for (uint32_t i = 0; i < stack->depth; i++) {
		uint8_t *verdict = &narrower->verdicts[stack->frames[i]];

		all |= *verdict = *verdict ?: judge_frame(narrower, stack->frames[i]);
	}
	narrower->seen |= all;
	if ((wanted->focus.count && !(all & FOCUSED)) || (all & IGNORED) ||
	    (wanted->states && !(wanted->states & 1U << stack->state)))
		return false;
	if (wanted->no_native && (all & MANAGED)) {
		ret->depth = 0;
		for (uint32_t i = 0; i < stack->depth; i++)
			if (narrower->verdicts[stack->frames[i]] & (MANAGED | PIVOT))
				ret->frames[ret->depth++] = stack->frames[i];
	}
	if (narrower->pools[stack->comm]) {
		ret->comm = narrower->pools[stack->comm] - 1;
		ret->group = stack->group == stack->comm ? ret->comm : stack->group;
	}
	return !narrower->pivot.count || cut_at_pivot(narrower, ret);
}

/* A * takes the place of the last number, unless that is inside a word, as in "C2 Compiler". */
static uint32_t name_pool(struct narrower *narrower, uint32_t comm)
{
	const char *name = label_at(narrower->labels, comm)->name, *end = name + strlen(name);

	while (end > name && !isdigit((unsigned char)end[-1]))
		end--;

	const char *start = end;

	while (start > name && isdigit((unsigned char)start[-1]))
		start--;
	if (start == end || (*end && start > name && isalpha((unsigned char)start[-1])))
		return comm;
	narrower->name.size = 0;
	buf_printf(&narrower->name, "%.*s*%s", (int)(start - name), name, end);
	return labels_add(narrower->labels, (struct label){ buf_text(&narrower->name) });
}

/* It takes two names to make a pool, so a lone python3 stays. `firsts` is by pool. */
static void find_pools(struct narrower *narrower, const struct profile_event *event,
		       struct hashmap *firsts)
{
	stacks_for_each(stack, event) {
		if (narrower->pools[stack->comm])
			continue;

		uint32_t pool = name_pool(narrower, stack->comm);
		const struct label *first = hashmap_get(firsts, pool);

		narrower->pools[stack->comm] = (first ? pool : stack->comm) + 1;
		if (first)
			narrower->pools[first->id] = pool + 1;
		else
			narrower->failed |=
				hashmap_put(firsts, pool, narrower->labels->items[stack->comm]) < 0;
	}
}

static int rewrite(struct narrower *narrower, struct profile *const *profiles)
{
	AUTO(hashmap_done) struct hashmap firsts = { 0 };

	narrower->verdicts = calloc(narrower->labels->count + 1, sizeof(*narrower->verdicts));
	narrower->pools = calloc(narrower->labels->count + 1, sizeof(*narrower->pools));
	if (!narrower->verdicts || !narrower->pools)
		return -ENOMEM;
	for (size_t side = 0; profiles[side] && narrower->wanted->merge_threads; side++)
		for (size_t i = 0; i < profiles[side]->event_count; i++)
			find_pools(narrower, profiles[side]->events[i], &firsts);
	for (size_t side = 0; profiles[side]; side++) {
		for (size_t i = 0; i < profiles[side]->event_count; i++) {
			struct profile_event *event = profiles[side]->events[i];

			event->whole_weight = event->weight;
			TRY(profile_rewrite(event, edit, narrower));
		}
	}
	return narrower->failed || narrower->labels->failed || narrower->name.failed ||
			       spellings_failed(&narrower->spellings)
		       ? -ENOMEM
		       : 0;
}

static int refuse_pivot(struct narrower *narrower, size_t label_count, struct error *err)
{
	struct nearest nearest = { narrower->pivot.items[0] };
	int rc = error_plain(err, ENODATA, "no sample has the function '%s'%s", nearest.typed,
			     narrower->seen & UNNAMED ? UNLESS_UNNAMED : "");

	error_hint(err, "--top 0 lists the functions, --inline adds those that are inlined, and a "
			"* in a name stands for any text");
	for (uint32_t id = 0; id < label_count; id++) {
		if (!narrower->verdicts[id])
			continue;
		spellings_set(&narrower->spellings, label_at(narrower->labels, id)->name);
		for (const char *tail = spellings_brief(&narrower->spellings); *tail;
		     tail = name_next_tail(tail))
			if (nearest_offer(&nearest, tail))
				error_hint(err, "did you mean %s?", tail);
	}
	return rc;
}

static void warn_of_unmatched(const struct narrower *narrower, struct profile *profile,
			      const struct text_list *patterns)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (!hashmap_get(&narrower->matched, (uintptr_t)patterns->items[i]))
			profile_warn(profile,
				     "no function matches '%s'; a pattern is a name, in which * "
				     "stands for any text",
				     patterns->items[i]);
}

bool narrowing_is_asked(const struct narrowing *narrowing)
{
	return narrowing->callers || narrowing->callees || narrowing->focus.count ||
	       narrowing->ignore.count || narrowing->states || narrowing->no_native ||
	       narrowing->merge_threads;
}

/* Without this, a state that was not recorded would read as one that no thread was in. */
static int check_states(const struct profile *profile, unsigned wanted, struct error *err)
{
	unsigned recorded = 1U << STATE_RUNNING;

	for (size_t i = 0; i < profile->event_count; i++)
		recorded |= profile->events[i]->states;
	if (!(wanted & ~recorded))
		return 0;

	int rc = error_plain(err, ENODATA, "--state asks for %s time, which was not recorded",
			     state_names[__builtin_ctz(wanted & ~recorded)]);

	error_hint(err, "lrec record --off-cpu has it");
	return rc;
}

int narrow_profile(struct profile *profile, struct profile *base, const struct narrowing *narrowing,
		   struct error *err)
{
	const char *pivot = narrowing->callers ?: narrowing->callees;
	AUTO(narrower_done)
	struct narrower narrower = { narrowing, { &pivot, !!pivot }, profile->labels };
	size_t label_count = profile->labels->count;

	if (!narrowing_is_asked(narrowing))
		return 0;
	TRY(check_states(profile, narrowing->states, err));
	if (rewrite(&narrower, (struct profile *[]){ profile, base, NULL }) < 0)
		return error_no_memory(err);
	if (!narrower.seen)
		return 0; /* there was no sample to begin with */
	if (narrower.seen & HIDES_PIVOT)
		profile_warn(profile,
			     "the tree lacks the calls of '%s' that were inlined; --inline "
			     "adds them",
			     pivot);
	if (pivot && !(narrower.seen & PIVOT))
		return refuse_pivot(&narrower, label_count, err);
	warn_of_unmatched(&narrower, profile, &narrowing->focus);
	warn_of_unmatched(&narrower, profile, &narrowing->ignore);
	if (narrowing->no_native && !(narrower.seen & MANAGED))
		profile_warn(profile, "no stack has a Python, JavaScript or Java frame, so "
				      "--no-native changes nothing");
	return profile->warnings.failed ? error_no_memory(err) : 0;
}
