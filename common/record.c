#include "common/record.h"

#include <limits.h>
#include <string.h>

static const char *const type_names[RECORD_TYPE_END] = {
	[PERF_RECORD_MMAP] = "MMAP",
	"LOST",
	"COMM",
	"EXIT",
	"THROTTLE",
	"UNTHROTTLE",
	"FORK",
	"READ",
	"SAMPLE",
	"MMAP2",
	"AUX",
	"ITRACE_START",
	"LOST_SAMPLES",
	"SWITCH",
	"SWITCH_CPU_WIDE",
	"NAMESPACES",
	"KSYMBOL",
	"BPF_EVENT",
	"CGROUP",
	"TEXT_POKE",
	"AUX_OUTPUT_HW_ID",
	"CALLCHAIN_DEFERRED",
	[RECORD_HEADER_ATTR] = "HEADER_ATTR",
	"HEADER_EVENT_TYPE",
	"HEADER_TRACING_DATA",
	"HEADER_BUILD_ID",
	"FINISHED_ROUND",
	"ID_INDEX",
	"AUXTRACE_INFO",
	"AUXTRACE",
	"AUXTRACE_ERROR",
	"THREAD_MAP",
	"CPU_MAP",
	"STAT_CONFIG",
	"STAT",
	"STAT_ROUND",
	"EVENT_UPDATE",
	"TIME_CONV",
	"HEADER_FEATURE",
	"COMPRESSED",
	"FINISHED_INIT",
	"COMPRESSED2",
	"BPF_METADATA",
};

const char *record_type_name(uint32_t type)
{
	return type < ARRAY_SIZE(type_names) ? type_names[type] : NULL;
}

struct record_origin record_origin(const struct schema_event *event,
				   const struct perf_event_header *record)
{
	struct record_origin origin = { UINT32_MAX, UINT32_MAX, UINT32_MAX,
					record_time(event, record), 0 };

	if (!event)
		return origin;

	bool sample = record->type == PERF_RECORD_SAMPLE;
	const char *base = (const char *)record + (sample ? 0 : record->size);
	int tid = sample ? event->tid_at : -event->trailer_tid_back;
	int cpu = sample ? event->cpu_at : -event->trailer_cpu_back;
	int id = sample ? event->id_at : -event->trailer_id_back;

	if (tid) {
		origin.pid = *(const uint32_t *)(base + tid);
		origin.tid = *(const uint32_t *)(base + tid + 4);
	}
	if (cpu)
		origin.cpu = *(const uint32_t *)(base + cpu);
	if (id)
		origin.id = *(const uint64_t *)(base + id);
	return origin;
}

static const struct shape {
	uint8_t fixed_size;
	bool has_text;
} shapes[RECORD_USER_FIRST] = {
	[PERF_RECORD_MMAP] = { sizeof(struct mmap_record), true },
	[PERF_RECORD_MMAP2] = { sizeof(struct mmap2_record), true },
	[PERF_RECORD_COMM] = { sizeof(struct comm_record), true },
	[PERF_RECORD_KSYMBOL] = { sizeof(struct ksymbol_record), true },
	[PERF_RECORD_CGROUP] = { sizeof(struct perf_event_header) + sizeof(uint64_t), true },
	[PERF_RECORD_FORK] = { sizeof(struct task_record) },
	[PERF_RECORD_EXIT] = { sizeof(struct task_record) },
	[PERF_RECORD_LOST] = { sizeof(struct lost_record) },
	[PERF_RECORD_LOST_SAMPLES] = { sizeof(struct lost_samples_record) },
	[PERF_RECORD_THROTTLE] = { sizeof(struct throttle_record) },
	[PERF_RECORD_UNTHROTTLE] = { sizeof(struct throttle_record) },
	[PERF_RECORD_SWITCH] = { sizeof(struct perf_event_header) },
	[PERF_RECORD_SWITCH_CPU_WIDE] = { sizeof(struct perf_event_header) + 2 * sizeof(uint32_t) },
};

bool record_is_whole(const struct schema_event *event, const struct perf_event_header *record)
{
	if (!event || record->type == PERF_RECORD_SAMPLE)
		return event;

	struct shape shape = shapes[record->type];
	size_t body = record->size - event->trailer_size;

	return body >= shape.fixed_size &&
	       (!shape.has_text ||
		memchr((const char *)record + shape.fixed_size, 0, body - shape.fixed_size));
}

bool record_has_exact_size(const struct schema_event *event, const struct perf_event_header *record)
{
	if (!record_is_whole(event, record) || !shapes[record->type].fixed_size)
		return false;

	struct shape shape = shapes[record->type];
	size_t text = shape.has_text ? strlen((const char *)record + shape.fixed_size) + 1 : 0;

	return record->size == shape.fixed_size + align_up(text, 8) + event->trailer_size;
}

/* Walks a sample's words. After an overrun every take gives nothing. */
struct cursor {
	const uint64_t *words;
	size_t at, end;
	bool overrun;
};

static const uint64_t *take(struct cursor *cursor, uint64_t count, uint64_t words_each)
{
	if (count > cursor->end || count * words_each > cursor->end - cursor->at) {
		cursor->overrun = true;
		cursor->at = cursor->end;
		return NULL;
	}
	cursor->at += count * words_each;
	return cursor->words + cursor->at - count * words_each;
}

static uint64_t take_word(struct cursor *cursor)
{
	const uint64_t *word = take(cursor, 1, 1);

	return word ? *word : 0;
}

static void take_read(struct cursor *cursor, uint64_t format, struct sample *sample)
{
	size_t start = cursor->at;
	uint64_t members = format & PERF_FORMAT_GROUP ? take_word(cursor) : 1;

	take(cursor,
	     !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
		     !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING),
	     1);
	take(cursor, members, 1 + !!(format & PERF_FORMAT_ID) + !!(format & PERF_FORMAT_LOST));
	sample->read = cursor->words + start;
	sample->read_words = cursor->at - start;
}

static void take_raw(struct cursor *cursor, struct sample *sample)
{
	const uint32_t *size = (const uint32_t *)take(cursor, 1, 1);

	if (!size)
		return;
	take(cursor, align_up((uint64_t)*size + 4, 8) / 8 - 1, 1);
	sample->raw = size + 1;
	sample->raw_size = *size;
}

static void take_branches(struct cursor *cursor, uint64_t type, struct sample *sample)
{
	sample->branch_count = take_word(cursor);
	take(cursor, !!(type & PERF_SAMPLE_BRANCH_HW_INDEX), 1);
	sample->branches = (const void *)take(cursor, sample->branch_count, 3);
	if (type & PERF_SAMPLE_BRANCH_COUNTERS)
		take(cursor, sample->branch_count, 1);
}

static void take_stack(struct cursor *cursor, struct sample *sample)
{
	sample->stack_size = take_word(cursor);
	if (!sample->stack_size)
		return;
	sample->stack = (const uint8_t *)take(cursor, sample->stack_size / 8, 1);
	sample->stack_copied = take_word(cursor);
	cursor->overrun |= sample->stack_size % 8 || sample->stack_copied > sample->stack_size;
}

static void take_rest(struct cursor *cursor, const struct perf_event_attr *attr,
		      struct sample *sample)
{
	uint64_t type = attr->sample_type;

	if (type & PERF_SAMPLE_WEIGHT_TYPE)
		sample->weight = take_word(cursor);
	if (type & PERF_SAMPLE_DATA_SRC)
		sample->data_source = take_word(cursor);
	if (type & PERF_SAMPLE_TRANSACTION)
		take_word(cursor);
	if ((type & PERF_SAMPLE_REGS_INTR) && take_word(cursor))
		take(cursor, (uint64_t)__builtin_popcountll(attr->sample_regs_intr), 1);
	if (type & PERF_SAMPLE_PHYS_ADDR)
		take_word(cursor);
	if (type & PERF_SAMPLE_CGROUP)
		sample->cgroup = take_word(cursor);
}

int sample_parse(const struct schema_event *event, const struct perf_event_header *record,
		 struct sample *ret)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	struct cursor cursor = { (const uint64_t *)record, event->fixed_size / 8, record->size / 8,
				 false };
	struct sample sample = {
		.origin = record_origin(event, record),
		.ip = event->ip_at ? record_u64(record, event->ip_at) : 0,
		.addr = event->addr_at ? record_u64(record, event->addr_at) : 0,
		.period = attr->freq ? 1 : attr->sample_period,
	};

	if (event->period_at)
		sample.period = record_u64(record, event->period_at);
	if (attr->sample_type & PERF_SAMPLE_READ)
		take_read(&cursor, attr->read_format, &sample);
	sample.chain_at = cursor.at * 8;
	if (attr->sample_type & PERF_SAMPLE_CALLCHAIN) {
		sample.chain_length = take_word(&cursor);
		sample.chain = take(&cursor, sample.chain_length, 1);
	}
	if (attr->sample_type & PERF_SAMPLE_RAW)
		take_raw(&cursor, &sample);
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
		take_branches(&cursor, attr->branch_sample_type, &sample);
	sample.regs_at = cursor.at * 8;
	if (attr->sample_type & PERF_SAMPLE_REGS_USER)
		sample.regs_abi = take_word(&cursor);
	if (sample.regs_abi)
		sample.regs =
			take(&cursor, (uint64_t)__builtin_popcountll(attr->sample_regs_user), 1);
	sample.stack_at = cursor.at * 8;
	if (attr->sample_type & PERF_SAMPLE_STACK_USER)
		take_stack(&cursor, &sample);
	sample.rest_at = cursor.at * 8;
	take_rest(&cursor, attr, &sample);
	if (cursor.overrun)
		return -EBADMSG;
	*ret = sample;
	return 0;
}

static void add_trailer(struct buf *out, const struct schema_event *event,
			const struct record_origin *origin)
{
	uint64_t type = event->trailer_size ? event->attr.perf.sample_type : 0;

	if (type & PERF_SAMPLE_TID)
		buf_add(out, (uint32_t[]){ origin->pid, origin->tid }, 8);
	if (type & PERF_SAMPLE_TIME)
		buf_add_u64(out, origin->time);
	if (type & PERF_SAMPLE_ID)
		buf_add_u64(out, origin->id);
	if (type & PERF_SAMPLE_STREAM_ID)
		buf_add_u64(out, origin->id);
	if (type & PERF_SAMPLE_CPU)
		buf_add(out, (uint32_t[]){ origin->cpu, 0 }, 8);
	if (type & PERF_SAMPLE_IDENTIFIER)
		buf_add_u64(out, origin->id);
}

void record_add(struct buf *out, const struct schema_event *event, const void *fixed,
		size_t fixed_size, const char *text, const struct record_origin *origin)
{
	size_t start = out->size;

	buf_add(out, fixed, fixed_size);
	if (text) {
		size_t length = strnlen(text, PATH_MAX - 1);

		buf_add(out, text, length);
		buf_add_zeros(out, align_up(length + 1, 8) - length);
	}
	add_trailer(out, event, origin ? origin : &(struct record_origin){ 0 });
	if (!out->failed)
		((struct perf_event_header *)(out->data + start))->size =
			(uint16_t)(out->size - start);
}

const char *record_cgroup_path(const struct schema_event *event,
			       const struct perf_event_header *record)
{
	const size_t path_at = sizeof(*record) + sizeof(uint64_t);
	const char *path = (const char *)record + path_at;

	if (!event || record->size <= path_at + event->trailer_size)
		return NULL;
	return memchr(path, 0, record->size - event->trailer_size - path_at) ? path : NULL;
}
