#include "recorder/commands/inspect/decode.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/feature_parse.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/events/attr_text.h"

/* For attr_bit_name(). */
static const char sample_names[] =
	"IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER "
	"STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP "
	"DATA_PAGE_SIZE CODE_PAGE_SIZE WEIGHT_STRUCT";
static const char read_names[] = "TOTAL_TIME_ENABLED TOTAL_TIME_RUNNING ID GROUP LOST";
static const char branch_names[] =
	"USER KERNEL HV ANY ANY_CALL ANY_RETURN IND_CALL ABORT_TX IN_TX NO_TX COND CALL_STACK "
	"IND_JUMP CALL NO_FLAGS NO_CYCLES TYPE_SAVE HW_INDEX PRIV_SAVE COUNTERS";

static void set_number(json_t *object, const char *key, uint64_t value)
{
	if (value)
		json_object_set_new(object, key, json_count(value));
}

static void set_hex(json_t *object, const char *key, uint64_t value)
{
	if (value)
		json_object_set_new(object, key, json_sprintf("0x%" PRIx64, value));
}

static void set_bits(json_t *object, const char *key, uint64_t mask, const char *names)
{
	if (!mask)
		return;

	json_t *list = json_array();

	for (unsigned bit = 0; bit < 64; bit++)
		if (mask >> bit & 1)
			json_array_append_new(list, json_string(attr_bit_name(names, bit).text));
	json_object_set_new(object, key, list);
}

json_t *decode_attr(const union attr *attr)
{
	const struct perf_event_attr *perf = &attr->perf;
	bool breakpoint = perf->type == PERF_TYPE_BREAKPOINT;
	json_t *object = json_pack("{sI so sI}", "type", (json_int_t)perf->type, "config",
				   json_sprintf("0x%" PRIx64, (uint64_t)perf->config), "size",
				   (json_int_t)perf->size);

	set_number(object, "bp_type", perf->bp_type);
	set_hex(object, breakpoint ? "bp_addr" : "config1", perf->config1);
	set_hex(object, breakpoint ? "bp_len" : "config2", perf->config2);
	set_hex(object, "config3", ATTR_CONFIG3(attr));
	set_number(object, perf->freq ? "sample_freq" : "sample_period", perf->sample_period);
	set_bits(object, "sample_type", perf->sample_type, sample_names);
	set_bits(object, "read_format", perf->read_format, read_names);
	set_bits(object, "branch_sample_type", perf->branch_sample_type, branch_names);
	set_hex(object, "sample_regs_user", perf->sample_regs_user);
	set_hex(object, "sample_regs_intr", perf->sample_regs_intr);
	set_number(object, "sample_stack_user", perf->sample_stack_user);
	set_number(object, "sample_max_stack", perf->sample_max_stack);
	set_number(object, perf->watermark ? "wakeup_watermark" : "wakeup_events",
		   perf->wakeup_events);
	set_number(object, "aux_watermark", perf->aux_watermark);
	if (perf->use_clockid)
		json_object_set_new(object, "clockid", json_integer(perf->clockid));
	for (unsigned bit = 0; bit < 64; bit++)
		set_number(object, attr_flag_name(bit).text,
			   attr->words[ATTR_FLAGS_WORD] >> bit & 1);
	set_number(object, "precise_ip", perf->precise_ip);
	return object;
}

static uint64_t any_event_has(const struct schema *schema, const char *flag)
{
	uint64_t flags = 0;

	for (size_t i = 0; i < schema->count; i++)
		flags |= schema->events[i]->attr.words[ATTR_FLAGS_WORD];
	for (unsigned bit = 0; bit < 64; bit++)
		if (strcmp(attr_flag_name(bit).text, flag) == 0)
			return flags >> bit & 1;
	return 0;
}

static struct record_switch sampling_switch(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++) {
		const struct perf_event_attr *attr = &schema->events[i]->attr.perf;

		if (attr->sample_period && !schema_event_is_dummy(schema->events[i]))
			return (struct record_switch){ attr->freq ? "sample_freq" : "sample_period",
						       attr->sample_period };
	}
	return (struct record_switch){ "sample_period" };
}

struct record_switch decode_switch(const struct schema *schema, uint32_t type)
{
	static const char *const flags[RECORD_USER_FIRST] = {
		[PERF_RECORD_MMAP] = "mmap",
		[PERF_RECORD_MMAP2] = "mmap2",
		[PERF_RECORD_COMM] = "comm",
		[PERF_RECORD_FORK] = "task",
		[PERF_RECORD_EXIT] = "task",
		[PERF_RECORD_READ] = "inherit_stat",
		[PERF_RECORD_SWITCH] = "context_switch",
		[PERF_RECORD_SWITCH_CPU_WIDE] = "context_switch",
		[PERF_RECORD_NAMESPACES] = "namespaces",
		[PERF_RECORD_KSYMBOL] = "ksymbol",
		[PERF_RECORD_BPF_EVENT] = "bpf_event",
		[PERF_RECORD_CGROUP] = "cgroup",
		[PERF_RECORD_TEXT_POKE] = "text_poke",
		[PERF_RECORD_AUX_OUTPUT_HW_ID] = "aux_output",
		[PERF_RECORD_CALLCHAIN_DEFERRED] = "defer_output",
	};

	if (type == PERF_RECORD_SAMPLE)
		return sampling_switch(schema);
	if (type >= RECORD_USER_FIRST)
		return (struct record_switch){ .note = "the recorder" };
	if (type == PERF_RECORD_AUX || type == PERF_RECORD_ITRACE_START)
		return (struct record_switch){ .note = "an AUX event" };
	if (!flags[type])
		return (struct record_switch){ .note = "always on" };

	struct record_switch result = { flags[type], any_event_has(schema, flags[type]) };

	if (!result.value && (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) &&
	    (any_event_has(schema, "mmap") || any_event_has(schema, "mmap_data") ||
	     any_event_has(schema, "comm")))
		result.note = "but mmap or comm implies it";
	return result;
}

struct time_text decode_time(uint64_t ns)
{
	struct time_text result;

	snprintf(result.text, sizeof(result.text), "%" PRIu64 ".%09" PRIu64, ns / NS_PER_SEC,
		 ns % NS_PER_SEC);
	return result;
}

static struct time_text utc_text(uint64_t ns)
{
	struct time_text result = { "" };
	time_t seconds = (time_t)(ns / NS_PER_SEC);
	struct tm parts;

	if (!gmtime_r(&seconds, &parts))
		return result;

	size_t used = strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S", &parts);

	snprintf(result.text + used, sizeof(result.text) - used, ".%06" PRIu64 "Z",
		 ns % NS_PER_SEC / 1000);
	return result;
}

struct time_text decode_wall_time(const struct features *features, uint64_t ns)
{
	const struct clock_feature *clock =
		features_body(features, FEATURE_CLOCK_DATA, sizeof(*clock));

	if (!clock || clock->version != 1 || !ns)
		return (struct time_text){ "" };
	return utc_text(clock->wall_ns + ns - clock->clock_ns);
}

static void add_command_line(struct feature_cursor *body, struct buf *out)
{
	for (uint32_t words = feature_take_u32(body); words && !body->overrun; words--) {
		text_add_shell_word(out, feature_take_string(body));
		buf_printf(out, "%s", words > 1 ? " " : "");
	}
}

static void add_build_id_count(struct feature_cursor *body, struct buf *out)
{
	struct feature_build_id entry;
	size_t count = 0;

	while (feature_take_build_id(body, &entry))
		count++;
	buf_printf(out, "%zu image%s", count, count == 1 ? "" : "s");
}

static void add_pair(unsigned bit, struct feature_cursor *body, struct buf *out)
{
	if (bit == FEATURE_SAMPLE_TIME) {
		buf_printf(out, "%s to ", decode_time(feature_take_u64(body)).text);
		buf_printf(out, "%s", decode_time(feature_take_u64(body)).text);
	} else {
		buf_printf(out, "%" PRIu32 " present, ", feature_take_u32(body));
		buf_printf(out, "%" PRIu32 " online", feature_take_u32(body));
	}
}

void decode_feature(const struct features *features, unsigned bit, struct buf *out)
{
	struct feature_cursor body = feature_cursor(features, bit);
	const struct compression_feature *compression = (const void *)body.at;
	const struct clock_feature *clock = (const void *)body.at;
	size_t start = out->size;

	if (feature_is_string(bit))
		buf_printf(out, "%s", feature_take_string(&body));
	else if (bit == FEATURE_CMDLINE)
		add_command_line(&body, out);
	else if (bit == FEATURE_BUILD_ID)
		add_build_id_count(&body, out);
	else if (bit == FEATURE_NRCPUS || bit == FEATURE_SAMPLE_TIME)
		add_pair(bit, &body, out);
	else if (bit == FEATURE_TOTAL_MEM)
		buf_printf(out, "%s", format_size(feature_take_u64(&body) * KIB).text);
	else if (bit == FEATURE_CLOCKID)
		buf_printf(out, "resolution %" PRIu64 " ns", feature_take_u64(&body));
	else if (bit == FEATURE_COMPRESSED && feature_take(&body, sizeof(*compression)))
		buf_printf(out, "zstd, level %" PRIu32, compression->level);
	else if (bit == FEATURE_CLOCK_DATA && feature_take(&body, sizeof(*clock)))
		buf_printf(out, "%s on clock %" PRIu32 " is %s", decode_time(clock->clock_ns).text,
			   clock->clock, utc_text(clock->wall_ns).text);
	if (body.overrun)
		out->size = start;
}
