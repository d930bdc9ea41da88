#include "common/feature_parse.h"
#include "common/image_id.h"
#include "recorder/commands/inspect/decode.h"
#include "recorder/commands/inspect/views.h"

static json_t *text_or_null(const char *text)
{
	return json_text(*text ? text : NULL);
}

/* Takes over both. A failure gives NULL, which fails the whole document in turn. */
static json_t *with(json_t *container, const char *key, json_t *value)
{
	if ((key ? json_object_set_new(container, key, value)
		 : json_array_append_new(container, value)) == 0)
		return container;
	json_decref(container);
	return NULL;
}

static json_t *records_json(const struct breakdown *breakdown)
{
	json_t *rows = json_object();

	for (uint32_t type = 0; type <= RECORD_TYPE_END; type++) {
		const char *name = type < RECORD_TYPE_END ? record_type_name(type) : "UNKNOWN";

		if (!name)
			continue;

		struct tally_row row = breakdown_row(breakdown, type);
		struct record_switch by = decode_switch(&breakdown->capture->schema, type);

		rows = with(rows, name,
			    json_pack("{so so so so so sb}", "count", json_count(row.count),
				      "bytes", json_count(row.bytes), "share",
				      record_type_is_compressed(type)
					      ? json_null()
					      : json_real(breakdown_share(breakdown, row.bytes)),
				      "flag", json_text(by.flag), "flag_value",
				      by.flag ? json_count(by.value) : json_null(), "pruned",
				      breakdown_type_is_pruned(breakdown, type)));
	}
	return rows;
}

static json_t *samples_taken(const struct breakdown *breakdown, uint64_t count)
{
	return breakdown_is_compact(breakdown) ? json_null() : json_count(count);
}

static json_t *events_json(const struct breakdown *breakdown)
{
	const struct schema *schema = &breakdown->capture->schema;
	json_t *list = json_array();

	for (size_t i = 0; i < schema->count; i++) {
		const struct event_breakdown *counts = &breakdown->events[i];

		list = with(list, NULL,
			    json_pack("{so so so so so so so}", "name",
				      json_text(schema->events[i]->name), "samples",
				      samples_taken(breakdown, breakdown->tally.samples[i]),
				      "bytes", json_count(counts->bytes), "period",
				      json_count(counts->period), "lost_samples",
				      json_count(counts->lost_samples), "throttles",
				      json_count(counts->throttles), "attr",
				      decode_attr(&schema->events[i]->attr)));
	}
	return list;
}

static json_t *processes_json(const struct breakdown *breakdown)
{
	const struct cost_list *names = &breakdown->costs.names;
	json_t *list = json_array();

	for (size_t i = 0; i < MIN(names->count, BREAKDOWN_TOP_PROCESSES); i++) {
		const struct process_cost *cost = &names->items[i];

		list = with(list, NULL,
			    json_pack("{so so so so so so}", "name", text_or_null(cost->name),
				      "pid", json_count(cost->pid), "processes",
				      json_count(cost->processes), "samples",
				      samples_taken(breakdown, cost->samples), "bytes",
				      json_count(cost_bytes(cost)), "sample_bytes",
				      json_count(cost->sample_bytes)));
	}
	return list;
}

static json_t *features_json(const struct features *features)
{
	json_t *object = json_object();

	for (unsigned bit = 0; bit < FEATURE_BITS; bit++) {
		AUTO(buf_done) struct buf text = { 0 };

		if (!features_has(features, bit))
			continue;
		decode_feature(features, bit, &text);
		object = with(object, feature_name(bit).text,
			      json_pack("{so so}", "bytes", json_count(features->bodies[bit].size),
					"value", text_or_null(buf_text(&text))));
	}
	return object;
}

static json_t *build_ids_json(const struct features *features)
{
	struct feature_cursor body = feature_cursor(features, FEATURE_BUILD_ID);
	struct feature_build_id entry;
	json_t *list = json_array();

	while (feature_take_build_id(&body, &entry)) {
		struct build_id id = build_id_make(entry.id, entry.size);

		list = with(list, NULL,
			    json_pack("{so ss}", "path", json_text(entry.path), "id",
				      build_id_format(&id).text));
	}
	return list;
}

static json_t *moment_json(const struct features *features, uint64_t ns)
{
	if (!ns)
		return json_null();
	return json_pack("{so so}", "ns", json_count(ns), "utc",
			 text_or_null(decode_wall_time(features, ns).text));
}

static json_t *parts_json(const struct sample_parts *parts)
{
	return json_pack("{so so so so so}", "call_chains", json_count(parts->chains), "stacks",
			 json_count(parts->stacks), "stack_padding",
			 json_count(parts->stack_padding), "raw", json_count(parts->raw),
			 "branches", json_count(parts->branches));
}

json_t *view_json(const struct breakdown *breakdown)
{
	AUTO(buf_done) struct buf advice = { 0 };
	const struct capture *capture = breakdown->capture;
	const struct features *features = &capture->features;
	const struct tally *tally = &breakdown->tally;
	json_t *all = json_pack("{si so ss}", "version", 1, "file", json_text(capture->name),
				"format", capture->pipe ? "pipe" : "file");

	breakdown_advise(breakdown, &advice);
	all = with(all, "bytes", json_count(capture->size));
	all = with(all, "uncompressed_bytes", json_count(breakdown_plain_size(breakdown)));
	all = with(all, "trailing_bytes", json_count(capture->trailing_bytes));
	all = with(all, "pruned", json_boolean(features_version_has(features, "pruned")));
	all = with(all, "trimmed", json_boolean(features_version_has(features, "trimmed")));
	all = with(all, "unwound", json_boolean(features_version_has(features, "unwound")));
	all = with(all, "compact", json_boolean(breakdown_is_compact(breakdown)));
	all = with(all, "first_sample", moment_json(features, tally->first_sample_time));
	all = with(all, "last_sample", moment_json(features, tally->last_sample_time));
	all = with(all, "records", records_json(breakdown));
	all = with(all, "sample_parts", parts_json(&breakdown->parts));
	all = with(all, "events", events_json(breakdown));
	all = with(all, "lost_records", json_count(tally->lost_records));
	all = with(all, "lost_samples", json_count(breakdown->lost_samples));
	all = with(all, "throttles", json_count(tally->types[PERF_RECORD_THROTTLE].count));
	all = with(all, "malformed_records", json_count(breakdown->malformed));
	all = with(all, "processes", processes_json(breakdown));
	all = with(all, "features", features_json(features));
	all = with(all, "labels", appendix_labels_json(features));
	all = with(all, "build_ids", build_ids_json(features));
	return with(all, "advice", text_or_null(buf_text(&advice)));
}
