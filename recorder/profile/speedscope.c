/* speedscope's own format: a sampled profile for each thread, in time order. There can be millions
 * of samples, so only the strings go through Jansson. */
#include <inttypes.h>
#include <string.h>

#include "recorder/profile/difference.h"

struct exporter {
	const struct event_pair *pair;
	struct stream *out;
	uint32_t states[STATE_COUNT]; /* their labels */
	uint32_t *places;             /* by label: its index among the frames, plus 1 */
	uint32_t frame_count;
	struct buf frames, weights;
};

static void add_string(struct buf *out, const char *before, const char *text)
{
	json_auto_t *value = json_text(text);
	AUTO_FREE char *dumped =
		value ? json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) : NULL;

	buf_printf(out, "%s%s", before, dumped ?: "");
	out->failed |= !dumped;
}

/* printf would take most of the time. */
static void add_item(struct buf *out, bool is_first, uint64_t number)
{
	char text[24], *start = text + sizeof(text);

	do
		*--start = (char)('0' + number % 10);
	while (number /= 10);
	if (!is_first)
		*--start = ',';
	buf_add(out, start, (size_t)(text + sizeof(text) - start));
}

static void add_frame(struct exporter *exporter, bool is_first, uint32_t id)
{
	if (!exporter->places[id]) {
		const struct label *label = label_at(exporter->pair->labels, id);

		add_string(&exporter->frames,
			   exporter->frame_count ? ",\n{\"name\":" : "{\"name\":",
			   label_at(exporter->pair->labels, label->title)->name);
		if (*label->detail)
			add_string(&exporter->frames, ",\"file\":", label->detail);
		buf_printf(&exporter->frames, "}");
		exporter->places[id] = ++exporter->frame_count;
	}
	add_item(&exporter->out->text, is_first, exporter->places[id] - 1);
}

static void add_stack(struct exporter *exporter, bool is_first, const struct stack *stack)
{
	buf_printf(&exporter->out->text, is_first ? "[" : ",\n[");
	for (uint32_t left = stack->depth; left; left--)
		add_frame(exporter, left == stack->depth, stack->frames[left - 1]);
	if (stack->state != STATE_RUNNING)
		add_frame(exporter, false, exporter->states[stack->state]);
	buf_add(&exporter->out->text, "]", 1);
}

/* Returns the thread's weight. A run of one stack is one sample. */
static uint64_t add_thread(struct exporter *exporter, const struct timed_sample *first,
			   const struct timed_sample *end)
{
	struct buf *out = &exporter->out->text;
	uint64_t total = 0, run = 0;

	add_string(out, "{\"type\":\"sampled\",\"name\":",
		   label_at(exporter->pair->labels, first->thread)->name);
	buf_printf(out, ",\"unit\":\"%s\",\"samples\":[",
		   exporter->pair->now->in_ns ? "nanoseconds" : "none");
	buf_clear(&exporter->weights);
	for (const struct timed_sample *at = first; at < end && stream_drain(exporter->out); at++) {
		run += at->weight;
		if (at + 1 < end && at[1].stack == at->stack)
			continue;
		add_stack(exporter, !exporter->weights.size, at->stack);
		add_item(&exporter->weights, !exporter->weights.size, run);
		total += run;
		run = 0;
	}
	buf_printf(out, "],\n\"weights\":[%s],\"startValue\":0,\"endValue\":%" PRIu64 "}",
		   buf_text(&exporter->weights), total);
	out->failed |= exporter->weights.failed;
	return total;
}

static int compare_stacks(const struct stack *a, const struct stack *b)
{
	size_t size = offsetof(struct stack, frames) - offsetof(struct stack, comm) +
		      a->depth * sizeof(*a->frames);

	return COMPARE(a->depth, b->depth)
		       ?: memcmp((const char *)a + offsetof(struct stack, comm),
				 (const char *)b + offsetof(struct stack, comm), size);
}

/* Sums of waits and a compact capture's samples share their times, and qsort() is not stable. */
static int by_thread_and_time(const void *left, const void *right)
{
	const struct timed_sample *a = left, *b = right;

	return COMPARE(a->thread, b->thread) ?: COMPARE(a->time, b->time) ?: compare_stacks(a->stack, b->stack);
}

/* Returns the index of the heaviest. */
static size_t add_threads(struct exporter *exporter, struct timed_sample *samples, size_t count)
{
	size_t heaviest = 0, index = 0;
	uint64_t most = 0;

	qsort(samples, count, sizeof(*samples), by_thread_and_time);
	for (size_t first = 0, end = 0; first < count; first = end, index++) {
		while (end < count && samples[end].thread == samples[first].thread)
			end++;
		buf_printf(&exporter->out->text, "%s\n", first ? "," : "");

		uint64_t weight = add_thread(exporter, samples + first, samples + end);

		heaviest = weight > most ? index : heaviest;
		most = MAX(most, weight);
	}
	return heaviest;
}

void view_speedscope(const struct event_pair *pair, struct stream *out)
{
	struct exporter exporter = { pair, out };

	for (enum task_state state = STATE_BLOCKED; state < STATE_COUNT; state++)
		exporter.states[state] =
			labels_add(pair->labels, (struct label){ state_frames[state] });

	AUTO_FREE uint32_t *places = exporter.places =
		calloc(pair->labels->count + 1, sizeof(*places));
	AUTO_FREE struct timed_sample *samples = history_copy(&pair->now->history);

	if (!places || !samples || pair->labels->failed) {
		out->text.failed = true;
		return;
	}
	add_string(&out->text,
		   "{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
		   "\"exporter\":\"lrec\",\"name\":",
		   pair->now->name);
	buf_printf(&out->text, ",\"profiles\":[");

	size_t heaviest = add_threads(&exporter, samples, pair->now->history.count);

	buf_printf(&out->text, "],\n\"activeProfileIndex\":%zu,\"shared\":{\"frames\":[\n%s]}}\n",
		   heaviest, buf_text(&exporter.frames));
	out->text.failed |= exporter.frames.failed;
	buf_done(&exporter.frames);
	buf_done(&exporter.weights);
}
