#include "recorder/commands/profile/options.h"

#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "recorder/commands/profile/source.h"
#include "recorder/options/file_options.h"

#define TOP_DEFAULT 20
#define TOP_OF_TREE 50

/* Pyroscope's default limits. */
#define STORE_SAMPLES 16000
#define STORE_SIZE (4 * MIB)

/* perf's words for the keys. */
static const char *own_spelling(const char *key)
{
	static const char *const spellings[][2] = {
		{ "sym", "symbol" },     { "dso,sym", "symbol" },    { "dso,symbol", "symbol" },
		{ "sym,dso", "symbol" }, { "symbol,dso", "symbol" }, { "dso", "file" },
		{ "srcline", "line" },   { "pid", "thread" },        { "tid", "thread" },
		{ "tgid", "process" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++)
		if (!strcmp(key, spellings[i][0]))
			return spellings[i][1];
	return key;
}

static int parse_grouping(void *field, const struct option_use *use, struct error *err)
{
	int index = text_pick(own_spelling(use->text), grouping_names, BY_COUNT, err);

	TRY(index);
	*(enum grouping *)field = (enum grouping)index;
	return 0;
}

/* perf's --sort is lrec's --by, so it takes both a column and a key. */
static int parse_ordering(void *field, const struct option_use *use, struct error *err)
{
	const char *names[ORDER_COUNT + BY_COUNT] = { "self", "total" };
	struct profile_options *options = field;

	memcpy((void *)(names + ORDER_COUNT), grouping_names, sizeof(grouping_names));

	int index = text_pick(own_spelling(use->text), names, ARRAY_SIZE(names), err);

	TRY(index);
	if (index < ORDER_COUNT)
		options->order = (enum ordering)index;
	else
		options->choice.by = (enum grouping)(index - ORDER_COUNT);
	return 0;
}

static int parse_states(void *field, const struct option_use *use, struct error *err)
{
	AUTO(word_list_done) struct word_list words = { 0 };

	TRY(option_words(&words, use, err));
	for (size_t i = 0; i < words.count; i++) {
		int state = text_pick(words.items[i], state_names, STATE_COUNT, err);

		TRY(state);
		*(unsigned *)field |= 1U << state;
	}
	return 0;
}

static int parse_timeline(void *field, const struct option_use *use, struct error *err)
{
	struct sample_choice *choice = field;

	choice->history = HISTORY_SLICES;
	choice->slice = 0;
	return use->text ? option_duration(&choice->slice, use, err) : 0;
}

static int parse_pids(void *field, const struct option_use *use, struct error *err)
{
	AUTO_FREE char *copy = strdup(use->text);
	struct id_list *pids = field;
	uint64_t pid;

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		TRY(parse_number(word, &pid, err));
		if (pid > INT32_MAX)
			return error_usage(err, "%s is too large for a task's id", word);
		if (ARRAY_RESERVE(pids->items, pids->capacity, pids->count + 1) < 0)
			return error_no_memory(err);
		pids->items[pids->count++] = (uint32_t)pid;
	}
	return copy ? 0 : error_no_memory(err);
}

static int parse_limits(void *field, const struct option_use *use, struct error *err)
{
	AUTO_FREE char *copy = strdup(use->text ?: "");
	struct pprof_limits *limits = field;
	char *size = copy;

	if (!copy)
		return error_no_memory(err);
	strsep(&size, ",");
	*limits = (struct pprof_limits){ STORE_SAMPLES, STORE_SIZE };
	if (*copy)
		TRY(parse_number(copy, &limits->samples, err));
	if (size)
		TRY(parse_size(size, &limits->size, err));
	if (limits->samples < 2 || limits->size < 4 * KIB)
		return error_usage(err, "allow at least 2 stacks and 4K, as in 16000,4M");
	return 0;
}

static int add_text(struct text_list *paths, const char *path, struct error *err)
{
	if (ARRAY_RESERVE(paths->items, paths->capacity, paths->count + 1) < 0)
		return error_no_memory(err);
	paths->items[paths->count++] = path;
	return 0;
}

static int parse_another(void *field, const struct option_use *use, struct error *err)
{
	return add_text(field, use->text, err);
}

#define FIELD(member) offsetof(struct profile_options, member)

static const struct option_spec sample_specs[] = {
	{ 'i', "input", "FILE", parse_another, FIELD(inputs), "a capture, as perf names it" },
	{ 'e', "event", "NAME", option_text, FIELD(choice.event), "only this event" },
	{ 0, "wall", NULL, option_flag, FIELD(choice.wall),
	  "add the waits of record --off-cpu to CPU time" },
	{ 0, "state", "STATE,...", parse_states, FIELD(narrowing.states),
	  "only time spent running, blocked or runnable" },
	{ 'p', "pid", "PID,...", parse_pids, FIELD(choice.pids), "only these processes" },
	{ 0, "comm", "NAME", option_text, FIELD(choice.comm), "only threads of this name" },
	{ 0, "tid", "TID,...", parse_pids, FIELD(choice.tids), "only these threads" },
	{ 0, "container", "NAME,...", option_words, FIELD(choice.owners[FILTER_CONTAINER]),
	  "only these containers, by [[NAMESPACE/]POD/]NAME or id, or these systemd units" },
	{ 0, "pod", "NAME,...", option_words, FIELD(choice.owners[FILTER_POD]),
	  "only these pods, by [NAMESPACE/]NAME or uid" },
	{ 0, "cgroup", "PATH,...", option_words, FIELD(choice.owners[FILTER_CGROUP]),
	  "only these cgroups, and those below them" },
	{ 0, "buildid-dir", "DIR", option_text, FIELD(cache),
	  "the build-id cache (default: ~/.debug)" },
};

static const struct option_spec stack_specs[] = {
	{ 0, "callers", "FUNCTION", option_text, FIELD(narrowing.callers),
	  "a tree of what calls this function" },
	{ 0, "callees", "FUNCTION", option_text, FIELD(narrowing.callees),
	  "a tree of what it calls" },
	{ 0, "focus", "PATTERN", parse_another, FIELD(narrowing.focus),
	  "only stacks with such a function, as in 'parse_*'; it may be repeated" },
	{ 0, "ignore", "PATTERN", parse_another, FIELD(narrowing.ignore),
	  "no stacks with such a function; it may be repeated" },
	{ 0, "no-native", NULL, option_flag, FIELD(narrowing.no_native),
	  "charge native code to the nearest Python, JavaScript or Java frame" },
	{ 0, "merge-threads", NULL, option_flag, FIELD(narrowing.merge_threads),
	  "give a pool's numbered threads one name" },
};

static const struct option_spec output_specs[] = {
	{ 0, "by", "KEY", parse_grouping, FIELD(choice.by),
	  "a row for each symbol (the default), line, file, process, thread, comm, cpu, "
	  "cgroup, container, pod or host" },
	{ 0, "sort", "COLUMN", parse_ordering, 0,
	  "by self (the default) or total; or as in perf, a key of --by" },
	{ 0, "top", "N", option_number, FIELD(top),
	  "rows for each event (default: 20, or 50 in a tree; 0 for all)" },
	{ 0, "timeline", "[SLICE]", parse_timeline, FIELD(choice),
	  "a line for each slice of time, such as 10s, with its top function" },
	{ 0, "short-names", NULL, option_choice, FIELD(short_names),
	  "leave out parameters and template arguments (default: in a terminal and the flame "
	  "graph)" },
	{ 0, "json", NULL, option_flag, FIELD(json), "print the table as JSON" },
	{ 'q', "quiet", NULL, option_flag, FIELD(quiet), "print no table; warnings remain" },
	{ 0, "flamegraph", "OUT.svg", option_text, FIELD(exports[EXPORT_FLAME_GRAPH]),
	  "write a flame graph" },
	{ 0, "folded", "OUT", option_text, FIELD(exports[EXPORT_FOLDED]),
	  "write comm;root;...;leaf WEIGHT lines" },
	{ 0, "speedscope", "OUT", option_text, FIELD(exports[EXPORT_SPEEDSCOPE]),
	  "write each thread in time order, for speedscope" },
	{ 0, "pprof", "OUT", option_text, FIELD(exports[EXPORT_PPROF]), "write gzipped pprof" },
	{ 0, "pprof-limit", "[STACKS,SIZE]", parse_limits, FIELD(pprof_limits),
	  "merge the lightest stacks to fit a profile store (default: 16000,4M)" },
	{ 0, "versus", "BASE", parse_another, FIELD(bases),
	  "rank and colour by the change from this capture; repeat it to merge several" },
	{ 0, "base-time", "FROM,TO", option_time, FIELD(base_time),
	  "the base's own span; without --versus, the base is the same files" },
	{ 0, "normalize", NULL, option_flag, FIELD(normalize),
	  "scale the base to the same total, for captures of unequal length" },
};

static const struct option_group groups[] = {
	{ "Samples", sample_specs, ARRAY_SIZE(sample_specs) },
	{ "Stacks", stack_specs, ARRAY_SIZE(stack_specs) },
	{ "Output", output_specs, ARRAY_SIZE(output_specs) },
};
static const struct option_section sections[] = { { &file_option_group, FIELD(files) },
						  { &groups[0], 0 },
						  { &groups[1], 0 },
						  { &groups[2], 0 },
						  { &source_option_group, FIELD(source) } };

/* Scripts may have --ti, --fo, --s or --h for these. */
static bool keeps_its_prefixes(const char *name)
{
	static const char *const names[] = { "buildid-dir", "by",     "comm",  "event",
					     "flamegraph",  "folded", "help",  "json",
					     "normalize",   "pid",    "pprof", "quiet",
					     "sort",        "time",   "top",   "versus" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(name, names[i]))
			return true;
	return false;
}

static const struct option_table table = {
	.command = "lrec profile",
	.synopsis = "[OPTIONS] [FILE|FOLDER...]",
	.about =
		"Shows the hottest functions of captures, lrec's or perf's, which are merged. FILE "
		"defaults to perf.data, and - is standard input or output.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
	.prefers = keeps_its_prefixes,
};

int profile_options_check(const struct profile_options *options, const struct capture_set *set,
			  struct error *err)
{
	for (enum export_kind kind = 0; kind < EXPORT_COUNT; kind++) {
		const char *output = options->exports[kind];

		for (size_t i = 0; output && i < set->count; i++)
			if (strcmp(set->files[i].path, "-") != 0 &&
			    outfile_is_same(output, set->files[i].path))
				return error_usage(err, "writing %s would destroy the capture %s",
						   output, set->files[i].path);
	}
	return 0;
}

/* With no other base, one span of the files is compared with another. */
static int default_bases(struct profile_options *options, struct error *err)
{
	if (!options->base_time.text || options->bases.count)
		return 0;
	for (size_t i = 0; i < options->inputs.count; i++) {
		if (strcmp(options->inputs.items[i], "-") == 0)
			return error_usage(err, "standard input cannot be read again as the base; "
						"save it, or give --versus");
		TRY(add_text(&options->bases, options->inputs.items[i], err));
	}
	return 0;
}

static int check_export(const struct profile_options *options, enum export_kind kind,
			struct error *err)
{
	const char *path = options->exports[kind];

	for (enum export_kind other = 0; other < kind; other++)
		if (options->exports[other] && outfile_is_same(path, options->exports[other]))
			return error_usage(err, "two outputs would go to %s", path);
	if (options->json && outfile_is_same(path, "-"))
		return error_usage(err, "--json and another output would share standard output");
	if (kind == EXPORT_PPROF && outfile_is_same(path, "-") && isatty(STDOUT_FILENO))
		return error_usage(err, "pprof is binary, and is not written to a terminal");
	return outfile_check(path, err);
}

static int choose_form(struct profile_options *options, struct error *err)
{
	const struct narrowing *narrowing = &options->narrowing;
	bool is_tree = narrowing->callers || narrowing->callees;
	bool is_timeline = options->choice.history == HISTORY_SLICES;

	if (!!narrowing->callers + !!narrowing->callees + is_timeline > 1)
		return error_usage(err, "give one of --callers, --callees and --timeline; --focus "
					"goes with any");
	if (is_tree && options->choice.by != BY_SYMBOL)
		return error_usage(
			err, "--callers and --callees list functions; with --by, use --focus");
	if (options->bases.count && (is_timeline || options->exports[EXPORT_SPEEDSCOPE]))
		return error_usage(
			err, "--timeline and --speedscope show one profile, so not with --versus");
	options->form = is_timeline          ? FORM_TIMELINE
			: !is_tree           ? FORM_ROWS
			: narrowing->callers ? FORM_CALLERS
					     : FORM_CALLEES;
	if (options->top == UINT64_MAX)
		options->top = is_tree ? TOP_OF_TREE : TOP_DEFAULT;
	if (options->exports[EXPORT_SPEEDSCOPE])
		options->choice.history = HISTORY_THREADS;
	return 0;
}

int profile_options_parse(struct profile_options *options, int argc, char **argv, struct error *err)
{
	int first = 0;

	options->top = UINT64_MAX;

	int rc = options_parse(&table, options, argc, argv, &first, err);

	if (rc != 0)
		return rc;
	for (int i = first; i < argc; i++)
		TRY(add_text(&options->inputs, argv[i], err));
	if (!options->inputs.count)
		TRY(add_text(&options->inputs, "perf.data", err));
	TRY(default_bases(options, err));
	TRY(choose_form(options, err));
	options->choice.with_tags = options->exports[EXPORT_PPROF];
	options->files.with_names = sample_choice_needs_names(&options->choice);
	options->files.to_cut = true;
	if (options->pprof_limits.samples && !options->exports[EXPORT_PPROF])
		return error_usage(err, "--pprof-limit needs --pprof");
	if (options->source.function &&
	    (options->json || options->bases.count || options->choice.by || options->form))
		return error_usage(err, "--source takes the table's place, so not with --json, "
					"--versus, --by, a tree or --timeline");
	if (options->source.inlined == CHOICE_NO &&
	    (options->source.function || options->choice.by == BY_LINE))
		return error_usage(err,
				   "--source and --by line have the lines of inlined functions, "
				   "so not with --no-inline");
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
	free(options->narrowing.focus.items);
	free(options->narrowing.ignore.items);
	free(options->choice.pids.items);
	free(options->choice.tids.items);
	for (enum owner_filter filter = 0; filter < FILTER_COUNT; filter++)
		word_list_done(&options->choice.owners[filter]);
	file_choice_done(&options->files);
}
