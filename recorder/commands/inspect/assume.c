#include "recorder/commands/inspect/assume.h"

#include <string.h>

#include "common/notice.h"
#include "recorder/events/tracepoint.h"
#include "writer/host_features.h"

struct matching {
	struct capture *capture;
	char **names; /* by event index */
};

static int offer_tracepoint(void *context, const char *name, uint64_t id)
{
	struct matching *matching = context;
	const struct schema *schema = &matching->capture->schema;

	for (size_t i = 0; i < schema->count; i++) {
		const struct perf_event_attr *attr = &schema->events[i]->attr.perf;

		if (attr->type != PERF_TYPE_TRACEPOINT || attr->config != id || matching->names[i])
			continue;
		matching->names[i] = strdup(name);
		if (!matching->names[i])
			return -ENOMEM;
	}
	return 0;
}

static int add_formats(struct matching *matching, struct error *err)
{
	const struct schema *schema = &matching->capture->schema;
	AUTO_FREE const char **found = calloc(schema->count, sizeof(*found));
	size_t count = 0;

	if (!found || !matching->names)
		return error_no_memory(err);
	TRY(tracepoints_match(NULL, "*", "*", offer_tracepoint, matching, err));
	for (size_t i = 0; i < schema->count; i++) {
		const struct perf_event_attr *attr = &schema->events[i]->attr.perf;

		if (attr->type != PERF_TYPE_TRACEPOINT)
			continue;
		if (!matching->names[i]) {
			int rc = error_plain(err, ENOENT, "this host has no tracepoint number %llu",
					     (unsigned long long)attr->config);

			error_hint(err, "repair the file where it was recorded, before a reboot");
			return rc;
		}
		found[count++] = matching->names[i];
	}
	return tracing_data_add(NULL, found, count,
				features_begin(&matching->capture->features, FEATURE_TRACING_DATA),
				err);
}

static int assume_tracing_data(struct capture *capture, struct error *err)
{
	struct matching matching = { capture, calloc(capture->schema.count, sizeof(char *)) };
	int rc = add_formats(&matching, err);

	for (size_t i = 0; matching.names && i < capture->schema.count; i++)
		free(matching.names[i]);
	free((void *)matching.names);
	if (rc < 0) {
		err->usage = false;
		return error_prefix(err, "%s has lost its tracepoint formats", capture->name);
	}
	notice("assumed this host's tracepoint formats, which are right only if it recorded the "
	       "file "
	       "and has not rebooted");
	return 0;
}

static bool has_tracepoint(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->attr.perf.type == PERF_TYPE_TRACEPOINT)
			return true;
	return false;
}

static int assume_machine(struct features *features, uint32_t cpu_count, struct error *err)
{
	AUTO(features_done) struct features host = { 0 };

	TRY(host_features(&host, err));

	const char *architecture = features_string(&host, FEATURE_ARCH);
	const uint32_t *cpus = features_body(&host, FEATURE_NRCPUS, 2 * sizeof(*cpus));

	if (!features_has(features, FEATURE_ARCH) && architecture) {
		features_set_string(features, FEATURE_ARCH, architecture);
		notice("assumed this host's architecture, %s", architecture);
	}
	if (!features_has(features, FEATURE_NRCPUS) && cpus) {
		uint32_t counts[] = { MAX(cpus[0], cpu_count), MAX(cpus[1], cpu_count) };

		buf_add(features_begin(features, FEATURE_NRCPUS), counts, sizeof(counts));
		notice("assumed %u CPUs, %s", counts[0],
		       cpu_count > cpus[0] ? "as the samples call for" : "as on this host");
	}
	return 0;
}

int assume_features(struct capture *capture, uint32_t cpu_count, struct error *err)
{
	struct features *features = &capture->features;

	if (has_tracepoint(&capture->schema) && !features_has(features, FEATURE_TRACING_DATA))
		TRY(assume_tracing_data(capture, err));
	TRY(assume_machine(features, cpu_count, err));
	if (!features_has(features, FEATURE_EVENT_DESC) && !capture->pipe &&
	    capture->table != TABLE_WHOLE)
		notice("the events' names are lost, so readers will derive them from their attrs");
	return 0;
}
