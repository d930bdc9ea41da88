/* list [KIND | PATTERN]...: callers take a name in it as a promise that -e will accept it. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/notice.h"
#include "recorder/commands/perf/probes.h"
#include "recorder/commands/perf/real_perf.h"
#include "recorder/counters/counter.h"
#include "recorder/events/catalog.h"

/* In the order of enum catalog_kind's bits. */
static const struct {
	const char *word, *long_word, *label;
} kinds[] = {
	{ "hw", "hardware", "Hardware event" },
	{ "sw", "software", "Software event" },
	{ "cache", "hwcache", "Hardware cache event" },
	{ "pmu", "pmu", "Kernel PMU event" },
	{ "tracepoint", "tracepoint", "Tracepoint event" },
};

struct request {
	struct plan_scope scope;
	const char *pattern; /* or NULL */
};

static bool is_wanted(const char *pattern, const char *name)
{
	return name && (strcasestr(name, pattern) || fnmatch(pattern, name, 0) == 0);
}

/* Every host has the generic hardware names, whatever it can count. */
static bool exists(const struct request *request, const struct catalog_entry *entry)
{
	AUTO(plan_done) struct plan plan = { 0 };
	struct error ignored;
	unsigned taken = 0;

	if (!(entry->kind & (CATALOG_HARDWARE | CATALOG_CACHE)))
		return true;
	if (plan_make_one(entry->name, &request->scope, &plan, &ignored) < 0)
		return false;

	AUTO_CLOSE int fd = counter_open(plan.events, &(struct counter_place){ 0, -1, -1 },
					 FALLBACK_ALL & ~FALLBACK_CPU_CLOCK, &taken, &ignored);

	return fd >= 0;
}

static int print_entry(void *context, const struct catalog_entry *entry)
{
	const struct request *request = context;
	AUTO(buf_done) struct buf names = { 0 };

	if (request->pattern && !is_wanted(request->pattern, entry->name) &&
	    !is_wanted(request->pattern, entry->alias))
		return 0;
	if (!exists(request, entry))
		return 0;
	text_add_printable(&names, entry->name);
	if (entry->alias) {
		buf_printf(&names, " OR ");
		text_add_printable(&names, entry->alias);
	}
	printf("  %-50s [%s]\n", buf_text(&names), kinds[__builtin_ctz(entry->kind)].label);
	return 0;
}

/* `word` is a kind, a pattern, or NULL for everything. */
static int print_events(const struct target *target, const char *word, struct error *err)
{
	struct request request = { { .target = target }, word };
	unsigned wanted = CATALOG_ALL;
	struct error failure = { 0 };

	for (size_t i = 0; word && i < ARRAY_SIZE(kinds); i++)
		if (strcmp(word, kinds[i].word) == 0 || strcmp(word, kinds[i].long_word) == 0) {
			wanted = 1U << i;
			request.pattern = NULL;
		}

	int rc = catalog_for_each(&request.scope, wanted, print_entry, &request, &failure);

	if (rc == -ENOMEM)
		return error_no_memory(err);
	if (rc < 0)
		notice("tracepoints are not listed: %s", failure.message);
	return 0;
}

/* Options, metrics and probes describe perf's own tables. */
static bool is_for_perf(const char *word)
{
	return word[0] == '-' || strcmp(word, "metric") == 0 || strcmp(word, "metricgroup") == 0 ||
	       strcmp(word, "sdt") == 0 || strcmp(word, "pfm") == 0;
}

int list_main(int argc, char **argv, struct error *err)
{
	AUTO(target_done) struct target target = { 0 };

	for (int i = 1; i < argc; i++)
		if (is_for_perf(argv[i]))
			return real_perf_run(argv, err);
	TRY(target_resolve(&(struct target_options){ 0 }, true, &target, err));
	for (int i = 1; i < MAX(argc, 2); i++)
		TRY(print_events(&target, argv[i], err));
	return 0;
}
