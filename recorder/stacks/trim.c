#include "recorder/stacks/trim.h"

#include <string.h>

#include "common/units.h"
#include "recorder/cli/say.h"

/* Room for the largest record. What is gathered here is still in the CPU's cache when the writer
 * copies it on. */
#define GATHER_SIZE (64 * KIB)
#define PIECES_LEAST KIB /* a smaller stack is cheaper to copy twice */

struct trimmer {
	struct stage stage;
	const struct schema *schema;
	struct trim_stats stats;
	size_t used;
	_Alignas(8) uint8_t gathered[GATHER_SIZE];
};

bool schema_has_stacks(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.sample_type & PERF_SAMPLE_STACK_USER)
			return true;
	return false;
}

static int pass_gathered(struct trimmer *trimmer, struct error *err)
{
	size_t used = trimmer->used;

	trimmer->used = 0;
	return stage_records(trimmer->stage.next, trimmer->gathered, used, err);
}

/* A stack of size 0 has no dyn_size word. */
size_t sample_padding(const struct sample *sample)
{
	if (!sample->stack_size)
		return 0;
	return sample->stack_size - align_up(sample->stack_copied, 8) +
	       (sample->stack_copied ? 0 : sizeof(uint64_t));
}

static size_t measure_padding(const struct trimmer *trimmer, const struct perf_event_header *record,
			      struct sample *sample)
{
	if (record->type != PERF_RECORD_SAMPLE)
		return 0;

	const struct schema_event *event = record_event(trimmer->schema, record);

	if (!event || !(event->attr.perf.sample_type & PERF_SAMPLE_STACK_USER) ||
	    sample_parse(event, record, sample) < 0)
		return 0;
	return sample_padding(sample);
}

void sample_copy_trimmed(uint8_t *to, const struct perf_event_header *record,
			 const struct sample *sample)
{
	size_t size = record->size - sample_padding(sample);
	uint64_t *stack = (uint64_t *)(to + sample->stack_at);
	size_t words = align_up(sample->stack_copied, 8) / 8;
	size_t rest = record->size - sample->rest_at;

	memcpy(to, record, sample->stack_at);
	((struct perf_event_header *)to)->size = (uint16_t)size;
	stack[0] = words * 8;
	if (words) {
		stack[words] = 0; /* the copy may end inside its last word */
		memcpy(stack + 1, sample->stack, sample->stack_copied);
		stack[words + 1] = sample->stack_copied;
	}
	memcpy(to + size - rest, record_at(record, sample->rest_at), rest);
}

/* Records with nothing to trim go on from where they lie, after all that came before them. */
static int pass_whole(struct trimmer *trimmer, const void *first, const void *end,
		      struct error *err)
{
	if (first == end)
		return 0;
	TRY(pass_gathered(trimmer, err));
	return stage_records(trimmer->stage.next, first,
			     (size_t)((const char *)end - (const char *)first), err);
}

/* Hands on a large stack from where it lies, between a new head and a new tail. */
static bool pass_in_pieces(struct trimmer *trimmer, const struct perf_event_header *record,
			   const struct sample *sample)
{
	struct stage *next = trimmer->stage.next;
	size_t whole_words = align_down(sample->stack_copied, 8);
	size_t kept = align_up(sample->stack_copied, 8);
	size_t head = sample->stack_at + sizeof(uint64_t);
	size_t rest = record->size - sample->rest_at;
	uint8_t *to = trimmer->gathered;
	uint64_t *tail = (uint64_t *)(to + head);

	memcpy(to, record, sample->stack_at);
	((struct perf_event_header *)to)->size = (uint16_t)(record->size - sample_padding(sample));
	tail[-1] = kept;
	tail[0] = 0;
	memcpy(tail, sample->stack + whole_words, sample->stack_copied - whole_words);
	tail += kept != whole_words;
	tail[0] = sample->stack_copied;
	memcpy(tail + 1, record_at(record, sample->rest_at), rest);

	struct iovec pieces[] = {
		{ to, head },
		{ (void *)sample->stack, whole_words },
		{ to + head, kept - whole_words + sizeof(uint64_t) + rest },
	};

	return next->ops->pieces(next, pieces, ARRAY_SIZE(pieces));
}

static int pass_trimmed(struct trimmer *trimmer, const struct perf_event_header *record,
			const struct sample *sample, struct error *err)
{
	size_t trimmed = record->size - sample_padding(sample);
	const struct stage *next = trimmer->stage.next;

	if (sample->stack_copied >= PIECES_LEAST && next && next->ops->pieces) {
		TRY(pass_gathered(trimmer, err));
		if (pass_in_pieces(trimmer, record, sample))
			return 0;
	}
	if (trimmed > GATHER_SIZE - trimmer->used)
		TRY(pass_gathered(trimmer, err));
	sample_copy_trimmed(trimmer->gathered + trimmer->used, record, sample);
	trimmer->used += trimmed;
	return 0;
}

static int trim_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct trimmer *trimmer = CONTAINER_OF(stage, struct trimmer, stage);
	const void *whole = data;

	record_for_each(record, data, size) {
		struct sample sample;
		size_t padding = measure_padding(trimmer, record, &sample);
		if (!padding)
			continue;
		TRY(pass_whole(trimmer, whole, record, err));
		whole = record_at(record, record->size);
		TRY(pass_trimmed(trimmer, record, &sample, err));
		trimmer->stats.removed += padding;
	}
	TRY(pass_whole(trimmer, whole, record_at(data, size), err));
	return pass_gathered(trimmer, err);
}

static void trim_free(struct stage *stage)
{
	free(CONTAINER_OF(stage, struct trimmer, stage));
}

int trim_stage_new(const struct schema *schema, struct stage *next, struct stage **ret,
		   struct error *err)
{
	static const struct stage_ops ops = { .records = trim_records, .free = trim_free };
	struct trimmer *trimmer = calloc(1, sizeof(*trimmer));

	if (!trimmer)
		return error_no_memory(err);
	trimmer->stage = (struct stage){ &ops, next };
	trimmer->schema = schema;
	*ret = &trimmer->stage;
	return 0;
}

struct trim_stats trim_stage_stats(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct trimmer, stage)->stats;
}

void trim_report(struct trim_stats stats)
{
	if (stats.removed)
		say("trimming left out %s of padding after the stacks",
		    format_size(stats.removed).text);
}
