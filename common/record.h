/* common/record.h: the one record parser, and the making of records.
 * A batch is a run of whole records that starts on an 8-byte boundary. Whoever makes a batch has
 * checked that each size is a multiple of 8, not 0, and inside the batch. Everything else about a
 * record is untrusted, and checked here. Parsing never allocates. */
#pragma once
#include "common/buf.h"
#include "common/schema.h"

/* An empty buffer's data is NULL, to which C lets nothing be added. */
static inline const struct perf_event_header *record_at(const void *data, size_t offset)
{
	return offset ? (const void *)((const char *)data + offset) : data;
}

#define record_for_each(record, data, bytes)                                        \
	for (const struct perf_event_header *record = record_at(data, 0),           \
					    *record##_end = record_at(data, bytes); \
	     record < record##_end; record = record_at(record, record->size))

static inline uint64_t record_u64(const struct perf_event_header *record, size_t offset)
{
	return *(const uint64_t *)((const char *)record + offset);
}

/* The marker that a call chain has for the mode that a sample was taken in. */
static inline uint64_t record_context(const struct perf_event_header *record)
{
	switch (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) {
	case PERF_RECORD_MISC_KERNEL:
		return PERF_CONTEXT_KERNEL;
	case PERF_RECORD_MISC_USER:
	case PERF_RECORD_MISC_CPUMODE_UNKNOWN:
		return PERF_CONTEXT_USER;
	default:
		return PERF_CONTEXT_GUEST;
	}
}

/* The event that wrote a kernel record. Id 0, as in synthesized records, means the first event.
 * Returns NULL for a recorder's own record, an unknown id, or a record too short for its event's
 * fixed fields or trailer. So with a result, the event's offsets are safe to read. */
static inline const struct schema_event *record_event(const struct schema *schema,
						      const struct perf_event_header *record)
{
	if (record->type >= RECORD_USER_FIRST || !schema->count)
		return NULL;

	const struct schema_event *event = schema->events[0];
	bool sample = record->type == PERF_RECORD_SAMPLE;
	size_t place = sample ? event->id_at : event->trailer_id_back;

	if (schema->count > 1 && place) {
		if (record->size < place + 8)
			return NULL;

		uint64_t id = record_u64(record, sample ? place : record->size - place);

		event = id ? schema_find(schema, id) : event;
		if (!event)
			return NULL;
	}
	return record->size >= (sample ? event->fixed_size : event->trailer_size + 8) ? event
										      : NULL;
}

/* The time that readers sort by, or 0 if there is none. `event` comes from record_event(). */
static inline uint64_t record_time(const struct schema_event *event,
				   const struct perf_event_header *record)
{
	if (!event)
		return 0;
	if (record->type == PERF_RECORD_SAMPLE)
		return event->time_at ? record_u64(record, event->time_at) : 0;
	return event->trailer_time_back
		       ? record_u64(record, record->size - event->trailer_time_back)
		       : 0;
}

/* The end of the run of records from `first` on that have its very header, and so its type and
 * size. A walk by each record's own size must wait for each load; this one need not. */
static inline const struct perf_event_header *record_run_end(const struct perf_event_header *first,
							     const struct perf_event_header *end)
{
	uint64_t header = record_u64(first, 0);
	size_t size = first->size;
	const struct perf_event_header *next = record_at(first, size);

	while ((const char *)end - (const char *)next >= (ptrdiff_t)size &&
	       record_u64(next, 0) == header) {
		/* The hardware's own prefetching stops at each page's end. */
		__builtin_prefetch((const char *)next + 4 * KIB);
		next = record_at(next, size);
	}
	return next;
}

/* Samples of one event and one size, which is what busy rings mostly hold. Step through them by
 * `size`, for the same reason. */
struct sample_run {
	const struct schema_event *event;    /* as from record_event() */
	const struct perf_event_header *end; /* of the batch */
	size_t size, id_at;
	uint64_t header, id;
};

static inline struct sample_run sample_run_from(const struct schema *schema,
						const struct perf_event_header *first,
						const struct perf_event_header *end)
{
	const struct schema_event *event = record_event(schema, first);
	size_t id_at = event && schema->count > 1 ? schema->events[0]->id_at : 0;

	return (struct sample_run){ event, event ? end : first,  first->size,
				    id_at, record_u64(first, 0), record_u64(first, id_at) };
}

/* Whether the run goes on with `next`. */
static inline bool sample_run_has(const struct sample_run *run,
				  const struct perf_event_header *next)
{
	return next < run->end && record_u64(next, 0) == run->header &&
	       record_u64(next, run->id_at) == run->id;
}

/* The fields that samples and trailers share. An absent pid, tid or cpu is UINT32_MAX. */
struct record_origin {
	uint32_t pid, tid, cpu;
	uint64_t time, id;
};

struct record_origin record_origin(const struct schema_event *event,
				   const struct perf_event_header *record);

/* Whether a kernel record holds the structure that format.h gives its type, with any string
 * terminated before the trailer. Check this before the cast. */
bool record_is_whole(const struct schema_event *event, const struct perf_event_header *record);

/* Whether it is whole and has no spare byte. False for samples, and for types of unknown shape. */
bool record_has_exact_size(const struct schema_event *event,
			   const struct perf_event_header *record);

/* The kernel's name less PERF_RECORD_, or NULL for an unknown type. */
const char *record_type_name(uint32_t type);

/* Pointers lead into the record. An absent field is 0 or NULL. */
struct sample {
	struct record_origin origin;
	uint64_t ip, addr;
	uint64_t period; /* the attr's, when it is fixed and not in the sample */
	const uint64_t *read;
	size_t read_words;
	size_t chain_at; /* the offset where the call chain's length is, or would be */
	const uint64_t *chain;
	size_t chain_length;
	const void *raw;
	size_t raw_size;
	const struct perf_branch_entry *branches;
	size_t branch_count;
	size_t regs_at; /* the offset where the user registers' ABI word is, or would be */
	uint64_t regs_abi;
	const uint64_t *regs;
	size_t stack_at; /* the offset where the stack's size word is, or would be */
	const uint8_t *stack;
	size_t stack_size;   /* the room in the record */
	size_t stack_copied; /* what the kernel filled: dyn_size */
	size_t rest_at;      /* the offset of all that follows the stack */
	uint64_t weight, data_source, cgroup;
};

/* Returns 0, or -EBADMSG if a field runs past the record. */
int sample_parse(const struct schema_event *event, const struct perf_event_header *record,
		 struct sample *ret);

/* Appends a kernel-style record: `fixed`, which starts with a header whose size is set here; then
 * `text`, if not NULL, with the least padding; then `event`'s trailer, filled from `origin`.
 * A NULL origin gives zeros, which readers take as "before everything". */
void record_add(struct buf *out, const struct schema_event *event, const void *fixed,
		size_t fixed_size, const char *text, const struct record_origin *origin);

/* The path in a CGROUP record, or NULL if it is malformed. Its id comes first. */
const char *record_cgroup_path(const struct schema_event *event,
			       const struct perf_event_header *record);
