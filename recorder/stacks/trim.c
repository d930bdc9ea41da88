#include "recorder/stacks/trim.h"

#include <string.h>

#include "common/notice.h"
#include "common/units.h"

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

/* A trimmed sample is a new head, the whole words of its stack as they lie, and a new tail. These
 * two return the end of what they wrote. */
static inline uint8_t *put_head(uint8_t *to, const struct perf_event_header *record,
				const struct sample *sample)
{
	uint64_t *stack_size = mempcpy(to, record, sample->stack_at);

	((struct perf_event_header *)to)->size = (uint16_t)(record->size - sample_padding(sample));
	*stack_size = align_up(sample->stack_copied, 8);
	return (uint8_t *)(stack_size + 1);
}

static inline uint8_t *put_tail(uint8_t *to, const struct perf_event_header *record,
				const struct sample *sample)
{
	size_t whole = align_down(sample->stack_copied, 8);
	uint64_t *word = (uint64_t *)to;

	if (whole != sample->stack_copied) {
		*word = 0;
		memcpy(word++, sample->stack + whole, sample->stack_copied - whole);
	}
	if (sample->stack_copied)
		*word++ = sample->stack_copied;
	return mempcpy(word, record_at(record, sample->rest_at), record->size - sample->rest_at);
}

void sample_copy_trimmed(uint8_t *to, const struct perf_event_header *record,
			 const struct sample *sample)
{
	to = put_head(to, record, sample);
	to = mempcpy(to, sample->stack, align_down(sample->stack_copied, 8));
	put_tail(to, record, sample);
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

/* Spares a large stack a copy. */
static bool pass_in_pieces(struct trimmer *trimmer, const struct perf_event_header *record,
			   const struct sample *sample)
{
	struct stage *next = trimmer->stage.next;
	uint8_t *head = trimmer->gathered, *tail = put_head(head, record, sample);
	const uint8_t *end = put_tail(tail, record, sample);
	const struct iovec pieces[] = {
		{ head, (size_t)(tail - head) },
		{ (void *)sample->stack, align_down(sample->stack_copied, 8) },
		{ tail, (size_t)(end - tail) },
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
		notice("trimming left out %s of padding after the stacks",
		       format_size(stats.removed).text);
}
