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

static bool is_wanted(const char *pattern, const char *name)
{
	return name && (strcasestr(name, pattern) || fnmatch(pattern, name, 0) == 0);
}

/* Every host has the generic hardware names, whatever it can count. */
static bool exists(const struct catalog_entry *entry)
{
	struct error ignored;

	return !(entry->kind & (CATALOG_HARDWARE | CATALOG_CACHE)) ||
	       counter_try_named(entry->name, &(struct counter_trial){ .samples = true },
				 &ignored) == 0;
}

static int print_entry(void *context, const struct catalog_entry *entry)
{
	const char *pattern = context; /* or NULL */
	AUTO(buf_done) struct buf names = { 0 };

	if (pattern && !is_wanted(pattern, entry->name) && !is_wanted(pattern, entry->alias))
		return 0;
	if (!exists(entry))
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
static int print_events(const char *word, struct error *err)
{
	const char *pattern = word;
	unsigned wanted = CATALOG_ALL;
	struct error failure = { 0 };

	for (size_t i = 0; word && i < ARRAY_SIZE(kinds); i++)
		if (strcmp(word, kinds[i].word) == 0 || strcmp(word, kinds[i].long_word) == 0) {
			wanted = 1U << i;
			pattern = NULL;
		}

	int rc = catalog_for_each(&(struct plan_scope){ 0 }, wanted, print_entry, (void *)pattern,
				  &failure);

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
	for (int i = 1; i < argc; i++)
		if (is_for_perf(argv[i]))
			return real_perf_run(argv, err);
	for (int i = 1; i < MAX(argc, 2); i++)
		TRY(print_events(argv[i], err));
	return 0;
}
