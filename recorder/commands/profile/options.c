#include "recorder/commands/profile/options.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "recorder/cli/option.h"

#define TOP_DEFAULT 20

static int parse_grouping(void *field, const struct option_use *use, struct error *err)
{
	int index = text_pick(use->text, grouping_names, BY_COUNT, err);

	TRY(index);
	*(enum grouping *)field = (enum grouping)index;
	return 0;
}

static int parse_ordering(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[ORDER_COUNT] = { "self", "total" };
	int index = text_pick(use->text, names, ORDER_COUNT, err);

	TRY(index);
	*(enum ordering *)field = (enum ordering)index;
	return 0;
}

static int parse_pids(void *field, const struct option_use *use, struct error *err)
{
	AUTO_FREE char *copy = strdup(use->text);
	struct pid_list *pids = field;
	uint64_t pid;

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		TRY(parse_number(word, &pid, err));
		if (pid > INT32_MAX)
			return error_usage(err, "%s is too large for a process id", word);
		if (ARRAY_RESERVE(pids->items, pids->capacity, pids->count + 1) < 0)
			return error_no_memory(err);
		pids->items[pids->count++] = (uint32_t)pid;
	}
	return copy ? 0 : error_no_memory(err);
}

static int parse_moment(const char *text, struct moment *ret, struct error *err)
{
	*ret = (struct moment){ .given = *text, .relative = *text == '+' };
	return ret->given ? parse_duration(text + ret->relative, &ret->ns, err) : 0;
}

static int parse_span(void *field, const struct option_use *use, struct error *err)
{
	size_t length = strcspn(use->text, ",");
	AUTO_FREE char *from = strndup(use->text, length);
	struct time_span *span = field;

	if (!from)
		return error_no_memory(err);
	if (!use->text[length])
		return error_usage(err, "'%s' is not FROM,TO, such as +1s,+2.5s or +10s,",
				   use->text);
	TRY(parse_moment(from, &span->from, err));
	TRY(parse_moment(use->text + length + 1, &span->to, err));
	if (span->to.given && span->from.relative == span->to.relative &&
	    span->from.ns >= span->to.ns)
		return error_usage(err, "'%s' does not end after it starts", use->text);
	return 0;
}

static int add_path(struct path_list *paths, const char *path, struct error *err)
{
	if (ARRAY_RESERVE(paths->items, paths->capacity, paths->count + 1) < 0)
		return error_no_memory(err);
	paths->items[paths->count++] = path;
	return 0;
}

static int parse_base(void *field, const struct option_use *use, struct error *err)
{
	return add_path(field, use->text, err);
}

#define FIELD(member) offsetof(struct profile_options, member)

static const struct option_spec sample_specs[] = {
	{ 'e', "event", "NAME", option_text, FIELD(choice.event), "only this event" },
	{ 'p', "pid", "PID,...", parse_pids, FIELD(choice.pids), "only these processes" },
	{ 0, "comm", "NAME", option_text, FIELD(choice.comm), "only threads of this name" },
	{ 0, "time", "FROM,TO", parse_span, FIELD(choice.time),
	  "only this span: timestamps in seconds, or +DURATION after the first sample; either end "
	  "may be empty" },
	{ 0, "buildid-dir", "DIR", option_text, FIELD(cache),
	  "the build-id cache (default: ~/.debug)" },
};

static const struct option_spec output_specs[] = {
	{ 0, "by", "KEY", parse_grouping, FIELD(choice.by),
	  "a row for each symbol (the default), file, process, thread, cpu or cgroup" },
	{ 0, "sort", "COLUMN", parse_ordering, FIELD(order), "by self (the default) or total" },
	{ 0, "top", "N", option_number, FIELD(top),
	  "rows for each event (default: 20; 0 for all)" },
	{ 0, "json", NULL, option_flag, FIELD(json), "print the table as JSON" },
	{ 'q', "quiet", NULL, option_flag, FIELD(quiet), "print no table; warnings remain" },
	{ 0, "flamegraph", "OUT.svg", option_text, FIELD(exports[EXPORT_FLAME_GRAPH]),
	  "write a flame graph" },
	{ 0, "folded", "OUT", option_text, FIELD(exports[EXPORT_FOLDED]),
	  "write comm;root;...;leaf WEIGHT lines" },
	{ 0, "pprof", "OUT", option_text, FIELD(exports[EXPORT_PPROF]), "write gzipped pprof" },
	{ 0, "versus", "BASE", parse_base, FIELD(bases),
	  "rank and colour by the change from this capture; repeat it to merge several" },
	{ 0, "normalize", NULL, option_flag, FIELD(normalize),
	  "scale the base to the same total, for captures of unequal length" },
};

static const struct option_group groups[] = {
	{ "Samples", sample_specs, ARRAY_SIZE(sample_specs) },
	{ "Output", output_specs, ARRAY_SIZE(output_specs) },
};
static const struct option_section sections[] = { { &groups[0], 0 }, { &groups[1], 0 } };
static const struct option_table table = {
	.command = "lrec profile",
	.synopsis = "[OPTIONS] [FILE...]",
	.about =
		"Shows the hottest functions of captures, lrec's or perf's, which are merged. FILE "
		"defaults to perf.data, and - is standard input or output.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
};

static int check_not_an_input(const char *output, const struct path_list *inputs, struct error *err)
{
	for (size_t i = 0; i < inputs->count; i++)
		if (strcmp(inputs->items[i], "-") != 0 && outfile_is_same(output, inputs->items[i]))
			return error_usage(err, "writing %s would destroy the capture %s", output,
					   inputs->items[i]);
	return 0;
}

static int check_export(const struct profile_options *options, enum export_kind kind,
			struct error *err)
{
	const char *path = options->exports[kind];

	TRY(check_not_an_input(path, &options->inputs, err));
	TRY(check_not_an_input(path, &options->bases, err));
	for (enum export_kind other = 0; other < kind; other++)
		if (options->exports[other] && outfile_is_same(path, options->exports[other]))
			return error_usage(err, "two outputs would go to %s", path);
	if (options->json && outfile_is_same(path, "-"))
		return error_usage(err, "--json and another output would share standard output");
	if (kind == EXPORT_PPROF && outfile_is_same(path, "-") && isatty(STDOUT_FILENO))
		return error_usage(err, "pprof is binary, and is not written to a terminal");
	return outfile_check(path, err);
}

int profile_options_parse(struct profile_options *options, int argc, char **argv, struct error *err)
{
	int first = 0;

	options->top = TOP_DEFAULT;

	int rc = options_parse(&table, options, argc, argv, &first, err);

	if (rc != 0)
		return rc;
	for (int i = first; i < argc; i++)
		TRY(add_path(&options->inputs, argv[i], err));
	if (!options->inputs.count)
		TRY(add_path(&options->inputs, "perf.data", err));
	if (options->normalize && !options->bases.count)
		return error_usage(err, "--normalize needs --versus");
	if (options->bases.count &&
	    (options->exports[EXPORT_FOLDED] || options->exports[EXPORT_PPROF]))
		return error_usage(err,
				   "--folded and --pprof hold one profile, so not with --versus");
	for (enum export_kind kind = 0; kind < EXPORT_COUNT; kind++)
		if (options->exports[kind])
			TRY(check_export(options, kind, err));
	return 0;
}

void profile_options_done(struct profile_options *options)
{
	free(options->inputs.items);
	free(options->bases.items);
	free(options->choice.pids.items);
}
