#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/feature_parse.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/commands/inspect/decode.h"
#include "recorder/commands/inspect/views.h"

#define LINE_WIDTH 80
#define ROW "%-20s %13s %10s %7s"

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static struct unit_text share_text(const struct breakdown *breakdown, uint64_t bytes)
{
	double percent = 100 * breakdown_share(breakdown, bytes);
	struct unit_text result = { "-" };

	if (bytes)
		snprintf(result.text, sizeof(result.text), "%s%.1f%%", percent < 0.05 ? "<" : "",
			 MAX(percent, 0.1));
	return result;
}

static const char *sample_word(const struct breakdown *breakdown)
{
	return breakdown_is_compact(breakdown) ? "folded sample" : "sample";
}

static void add_title(const struct breakdown *breakdown, struct buf *out)
{
	static const char *const words[] = { "pruned", "trimmed", "unwound", "compact" };
	const struct capture *capture = breakdown->capture;
	const struct tally *tally = &breakdown->tally;
	uint64_t samples = tally->types[PERF_RECORD_SAMPLE].count;
	struct time_text first = decode_wall_time(&capture->features, tally->first_sample_time);

	text_add_printable(out, capture->name);
	buf_printf(out, ": %s, %s %s%s", format_size(capture->size).text,
		   format_count(samples).text, sample_word(breakdown), plural(samples));
	if (tally->last_sample_time > tally->first_sample_time)
		buf_printf(
			out, " over %s",
			format_duration(tally->last_sample_time - tally->first_sample_time).text);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (features_version_has(&capture->features, words[i]))
			buf_printf(out, ", %s", words[i]);
	buf_printf(out, "%s\n", capture->pipe ? ", in the pipe format" : "");
	if (first.text[0])
		buf_printf(out, "Sampled from %s to %s\n", first.text,
			   decode_wall_time(&capture->features, tally->last_sample_time).text);
	if (breakdown_is_compact(breakdown))
		buf_printf(
			out,
			"Equal stacks were folded, so the number of samples taken is not known.\n");
	if (breakdown->packed_bytes)
		buf_printf(out,
			   "Compressed from %s. Sizes and shares below are before compression.\n",
			   format_size(breakdown_plain_size(breakdown)).text);
}

/* A row for bytes that are not records of their own. */
static void add_part(const struct breakdown *breakdown, const char *name, uint64_t bytes,
		     struct buf *out)
{
	if (bytes)
		buf_printf(out, ROW "\n", name, "", format_size(bytes).text,
			   share_text(breakdown, bytes).text);
}

static void add_record_row(const struct breakdown *breakdown, uint32_t type, struct buf *out)
{
	struct record_switch by = decode_switch(&breakdown->capture->schema, type);
	struct tally_row row = breakdown_row(breakdown, type);

	buf_printf(out, ROW "  ", record_type_name(type) ?: "UNKNOWN", format_count(row.count).text,
		   format_size(row.bytes).text,
		   share_text(breakdown, record_type_is_compressed(type) ? 0 : row.bytes).text);
	if (by.flag)
		buf_printf(out, "%s=%" PRIu64 "%s", by.flag, by.value, by.note ? ", " : "");
	buf_printf(out, "%s%s\n", by.note && type < RECORD_TYPE_END ? by.note : "",
		   breakdown_type_is_pruned(breakdown, type) ? " (pruned)" : "");
	if (type != PERF_RECORD_SAMPLE)
		return;
	add_part(breakdown, "  call chains", breakdown->parts.chains, out);
	add_part(breakdown, "  stack copies", breakdown->parts.stacks, out);
	add_part(breakdown, "  stack padding", breakdown->parts.stack_padding, out);
	add_part(breakdown, "  raw data", breakdown->parts.raw, out);
	add_part(breakdown, "  branches", breakdown->parts.branches, out);
}

struct type_size {
	uint32_t type;
	uint64_t bytes;
};

static int by_falling_size(const void *a, const void *b)
{
	const struct type_size *left = a, *right = b;

	if (left->bytes != right->bytes)
		return left->bytes < right->bytes ? 1 : -1;
	return (int)left->type - (int)right->type;
}

static void add_records(const struct breakdown *breakdown, struct buf *out)
{
	const struct capture *capture = breakdown->capture;
	struct type_size order[RECORD_TYPE_END + 1];
	uint64_t rest =
		breakdown_plain_size(breakdown) + breakdown->packed_bytes - capture->trailing_bytes;
	size_t count = 0, i = 0;

	for (uint32_t type = 0; type <= RECORD_TYPE_END; type++) {
		uint64_t bytes = breakdown_row(breakdown, type).bytes;

		if (record_type_name(type) || bytes)
			order[count++] = (struct type_size){ type, bytes };
		rest -= bytes;
	}
	qsort(order, count, sizeof(*order), by_falling_size);
	buf_printf(out, "\n" ROW "  %s\n", "Record", "Count", "Bytes", "Share", "Enabled by");
	for (; i < count && order[i].bytes; i++)
		add_record_row(breakdown, order[i].type, out);
	add_part(breakdown, "header and features", rest, out);
	add_part(breakdown, "unfinished tail", capture->trailing_bytes, out);
	buf_printf(out, "\n");
	for (; i < count; i++)
		add_record_row(breakdown, order[i].type, out);
}

static void add_value(const json_t *value, struct buf *out)
{
	if (json_is_string(value))
		buf_printf(out, "%s", json_string_value(value));
	else if (json_is_number(value))
		buf_printf(out, "%.0f", json_number_value(value));
	for (size_t i = 0; i < json_array_size(value); i++)
		buf_printf(out, "%s%s", i ? "|" : "", json_string_value(json_array_get(value, i)));
}

static void add_attr(const union attr *attr, struct buf *out)
{
	AUTO(buf_done) struct buf field = { 0 };
	json_t *fields = decode_attr(attr);
	size_t column = 0;

	for (void *at = json_object_iter(fields); at; at = json_object_iter_next(fields, at)) {
		buf_clear(&field);
		buf_printf(&field, "%s=", json_object_iter_key(at));
		add_value(json_object_iter_value(at), &field);
		if (!column || column + 1 + field.size > LINE_WIDTH) {
			buf_printf(out, "\n   ");
			column = 3;
		}
		buf_printf(out, " %s", buf_text(&field));
		column += 1 + field.size;
	}
	buf_printf(out, "\n");
	out->failed |= !fields;
	json_decref(fields);
}

static void add_events(const struct breakdown *breakdown, struct buf *out)
{
	const struct schema *schema = &breakdown->capture->schema;

	buf_printf(out, "\nEvents\n");
	for (size_t i = 0; i < schema->count; i++) {
		const struct event_breakdown *counts = &breakdown->events[i];
		uint64_t samples = breakdown->tally.samples[i];

		buf_printf(out, "  ");
		text_add_printable(out, schema->events[i]->name);
		if (!samples && schema_event_is_dummy(schema->events[i]))
			buf_printf(out, ": carries sideband");
		else
			buf_printf(out, ": %s %s%s, %s, summed period %s",
				   format_count(samples).text, sample_word(breakdown),
				   plural(samples), format_size(counts->bytes).text,
				   format_count(counts->period).text);
		if (counts->lost_samples)
			buf_printf(out, ", %s lost", format_count(counts->lost_samples).text);
		if (counts->throttles)
			buf_printf(out, ", throttled %s time%s",
				   format_count(counts->throttles).text, plural(counts->throttles));
		add_attr(&schema->events[i]->attr, out);
	}
}

static void add_loss(const struct breakdown *breakdown, struct buf *out)
{
	uint64_t throttles = breakdown->tally.types[PERF_RECORD_THROTTLE].count;
	uint64_t lost = breakdown->tally.lost_records;

	buf_printf(out, "\nLost: ");
	if (lost || breakdown->lost_samples)
		buf_printf(out, "%s by LOST records, %s by LOST_SAMPLES (the two overlap)\n",
			   format_count(lost).text, format_count(breakdown->lost_samples).text);
	else
		buf_printf(out, "nothing\n");
	if (throttles)
		buf_printf(out, "Throttled: %s time%s, so some samples were never taken\n",
			   format_count(throttles).text, plural(throttles));
	else
		buf_printf(out, "Throttled: never\n");
	if (breakdown->malformed)
		buf_printf(out, "Malformed: %s record%s, which --dump marks\n",
			   format_count(breakdown->malformed).text, plural(breakdown->malformed));
}

static void add_processes(const struct breakdown *breakdown, struct buf *out)
{
	const struct cost_list *names = &breakdown->costs.names;

	if (names->count)
		buf_printf(out, "\n" ROW "  %s\n", "Costliest processes",
			   breakdown_is_compact(breakdown) ? "Folded" : "Samples", "Bytes", "Share",
			   "Name");
	for (size_t i = 0; i < MIN(names->count, BREAKDOWN_TOP_PROCESSES); i++) {
		const struct process_cost *cost = &names->items[i];
		char who[64];

		if (cost->processes > 1)
			snprintf(who, sizeof(who), "  %s processes",
				 format_count(cost->processes).text);
		else
			snprintf(who, sizeof(who), "  pid %" PRIu32, cost->pid);
		buf_printf(out, ROW "  ", who, format_count(cost->samples).text,
			   format_size(cost_bytes(cost)).text,
			   share_text(breakdown, cost_bytes(cost)).text);
		text_add_printable(out, cost->name[0] ? cost->name : "(unnamed)");
		buf_printf(out, "\n");
	}
}

static void add_features(const struct features *features, struct buf *out)
{
	buf_printf(out, "\nFeatures\n");

	size_t start = out->size;

	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		AUTO(buf_done) struct buf text = { 0 };

		if (!features_has(features, bit))
			continue;
		decode_feature(features, bit, &text);
		buf_printf(out, "  %-16s %10s%s", feature_name(bit).text,
			   format_size(features->bodies[bit].size).text, text.size ? "  " : "");
		text_add_printable(out, buf_text(&text));
		buf_printf(out, "\n");
	}
	if (out->size == start)
		buf_printf(out, "  none\n");
}

static void add_appendix(const struct features *features, struct buf *out)
{
	static const char *const names[APPENDIX_TYPES] = { [APPENDIX_LABELS] = "labels",
							   [APPENDIX_CONTAINERS] = "pod names",
							   [APPENDIX_SYMBOLS] = "symbols" };

	if (appendix_size(features))
		buf_printf(out, "\nAppendix\n");
	for (unsigned type = 0; type < APPENDIX_TYPES; type++) {
		struct feature_cursor rest = appendix_cursor(features, type);

		if (!rest.left)
			continue;
		buf_printf(out, "  %-16s %10s", names[type] ?: "unknown",
			   format_size(rest.left).text);
		for (size_t i = 0; type == APPENDIX_LABELS && rest.left && !rest.overrun; i++) {
			buf_printf(out, "%s", i % 2 ? "=" : "  ");
			text_add_printable(out, appendix_take_text(&rest));
		}
		buf_printf(out, "\n");
	}
}

void view_text(const struct breakdown *breakdown, struct buf *out)
{
	AUTO(buf_done) struct buf advice = { 0 };

	add_title(breakdown, out);
	add_records(breakdown, out);
	add_events(breakdown, out);
	add_loss(breakdown, out);
	add_processes(breakdown, out);
	add_features(&breakdown->capture->features, out);
	add_appendix(&breakdown->capture->features, out);
	breakdown_advise(breakdown, &advice);
	if (advice.size)
		buf_printf(out, "\n%s\n", buf_text(&advice));
}
