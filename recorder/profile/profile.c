#include "recorder/profile/profile.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define KEY_AT offsetof(struct stack, comm)

const char *const grouping_names[BY_COUNT] = { "symbol",    "line", "file", "process",
					       "thread",    "comm", "cpu",  "cgroup",
					       "container", "pod",  "host" };

const char *const state_names[STATE_COUNT] = { "running", "blocked", "runnable" };
const char *const state_frames[STATE_COUNT] = { NULL, "[blocked]", "[runnable]" };

struct profile_event *profile_find_event(const struct profile *profile, const char *name)
{
	for (size_t i = 0; i < profile->event_count; i++)
		if (!strcmp(profile->events[i]->name, name))
			return profile->events[i];
	return NULL;
}

struct profile_event *profile_add_event(struct profile *profile, const char *name)
{
	struct profile_event *event = profile_find_event(profile, name);
	size_t size = strlen(name) + 1;

	if (event)
		return event;
	if (ARRAY_RESERVE(profile->events, profile->event_capacity, profile->event_count + 1) < 0)
		return NULL;
	event = calloc(1, sizeof(*event) + size);
	if (!event)
		return NULL;
	event->name = memcpy(event + 1, name, size);
	return profile->events[profile->event_count++] = event;
}

static size_t stack_size(size_t depth)
{
	return offsetof(struct stack, frames) + depth * sizeof(uint32_t);
}

struct stack *stack_new(void)
{
	return calloc(1, stack_size(STACK_DEPTH_MAX));
}

void stack_copy(struct stack *to, const struct stack *from)
{
	memcpy(to, from, stack_size(from->depth));
}

/* One multiplication for two frames, since hash_bytes() would take a sixth of the time. */
static uint64_t stack_key(const struct stack *stack)
{
	uint64_t key = (uint64_t)(stack->comm + (stack->tags << 16)) << 32 |
		       (stack->group * STATE_COUNT + stack->state);

	for (size_t i = 0; i < stack->depth; i += 2) {
		uint64_t next = i + 1 < stack->depth ? stack->frames[i + 1] : UINT32_MAX;

		key = (key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) +
		      (next << 32 | stack->frames[i]);
	}
	return hash_mix(key);
}

/* Gives the event's own copy, or NULL. */
static struct stack *add_stack(struct profile_event *event, const struct stack *stack)
{
	size_t size = stack_size(stack->depth);
	const char *identity = (const char *)stack + KEY_AT;
	uint64_t key = stack_key(stack);
	struct stack *known;

	event->weight += stack->weight;
	event->samples += stack->samples;
	for (; (known = hashmap_get(&event->stacks, key)); key++) {
		if (known->depth == stack->depth &&
		    !memcmp((char *)known + KEY_AT, identity, size - KEY_AT)) {
			known->weight += stack->weight;
			known->samples += stack->samples;
			return known;
		}
	}
	known = malloc(size);
	if (!known || hashmap_put(&event->stacks, key, memcpy(known, stack, size)) < 0) {
		free(known);
		return NULL;
	}
	event->has_chains |= stack->depth > 1;
	return known;
}

int profile_count(struct profile_event *event, const struct stack *stack)
{
	return add_stack(event, stack) ? 0 : -ENOMEM;
}

static int remember(struct sample_history *history, struct timed_sample sample)
{
	TRY(ARRAY_RESERVE(history->items, history->capacity, history->count + 1));
	history->items[history->count++] = sample;
	return 0;
}

struct timed_sample *history_copy(const struct sample_history *history)
{
	struct timed_sample *copy = calloc(history->count + 1, sizeof(*copy));

	return copy && history->count ? memcpy(copy, history->items, history->count * sizeof(*copy))
				      : copy;
}

int profile_count_at(struct profile_event *event, const struct stack *stack, uint64_t time,
		     uint32_t thread)
{
	struct timed_sample sample = { time, stack->weight, add_stack(event, stack), thread };

	return sample.stack ? remember(&event->history, sample) : -ENOMEM;
}

int profile_copy(struct profile_event *to, const struct profile_event *from, stack_edit_fn *edit,
		 void *context)
{
	AUTO(hashmap_done) struct hashmap copies = { 0 }; /* by the address of the original */
	AUTO_FREE struct stack *edited = stack_new();

	if (!edited)
		return -ENOMEM;
	stacks_for_each(stack, from) {
		stack_copy(edited, stack);
		if (edit && !edit(context, stack, edited))
			continue;

		struct stack *copy = add_stack(to, edited);

		if (!copy ||
		    (from->history.count && hashmap_put(&copies, (uintptr_t)stack, copy) < 0))
			return -ENOMEM;
	}
	for (size_t i = 0; i < from->history.count; i++) {
		struct timed_sample sample = from->history.items[i];

		sample.stack = hashmap_get(&copies, (uintptr_t)sample.stack);
		if (sample.stack)
			TRY(remember(&to->history, sample));
	}
	return 0;
}

struct profile_event profile_event_like(const struct profile_event *event)
{
	struct profile_event like = *event;

	like.weight = like.samples = 0;
	like.stacks = (struct hashmap){ 0 };
	like.history = (struct sample_history){ 0 };
	return like;
}

int profile_rewrite(struct profile_event *event, stack_edit_fn *edit, void *context)
{
	AUTO(profile_event_done) struct profile_event old = *event;

	*event = profile_event_like(&old);
	return profile_copy(event, &old, edit, context);
}

int profile_add_tags(struct profile *profile, const struct buf *labels, uint32_t *ret)
{
	uint32_t count = (uint32_t)(labels->size / sizeof(uint32_t));

	*ret = 0;
	if (labels->failed || !count)
		return labels->failed ? -ENOMEM : 0;

	uint64_t key = hash_bytes(labels->data, labels->size);
	uint32_t *at;

	for (; (at = hashmap_get(&profile->tag_sets, key)); key++) {
		if (profile->tags[*at - 1] == count &&
		    !memcmp(profile->tags + *at, labels->data, labels->size)) {
			*ret = *at;
			return 0;
		}
	}
	TRY(ARRAY_RESERVE(profile->tags, profile->tag_capacity, profile->tag_count + 1 + count));
	at = hashmap_get_or_add(&profile->tag_sets, key, sizeof(*at));
	if (!at)
		return -ENOMEM;
	profile->tags[profile->tag_count++] = count;
	*ret = *at = (uint32_t)profile->tag_count;
	memcpy(profile->tags + *at, labels->data, labels->size);
	profile->tag_count += count;
	return 0;
}

const char *profile_next_warning(const struct profile *profile, const char *previous)
{
	const char *all = (const char *)profile->warnings.data;
	size_t at = previous ? (size_t)(previous - all) + strlen(previous) + 1 : 0;

	return at < profile->warnings.size ? all + at : NULL;
}

void profile_warn(struct profile *profile, const char *format, ...)
{
	char text[2 * KIB];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (const char *known = NULL; (known = profile_next_warning(profile, known));)
		if (!strcmp(known, text))
			return;
	buf_add(&profile->warnings, text, strlen(text) + 1);
}

void profile_event_done(struct profile_event *event)
{
	hashmap_done_with_values(&event->stacks);
	free(event->history.items);
}

void profile_done(struct profile *profile)
{
	for (size_t i = 0; i < profile->event_count; i++) {
		profile_event_done(profile->events[i]);
		free(profile->events[i]);
	}
	free(profile->events);
	free(profile->tags);
	hashmap_done_with_values(&profile->tag_sets);
	buf_done(&profile->warnings);
}
