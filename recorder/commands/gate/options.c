#include "recorder/commands/gate/options.h"

#include <ctype.h>
#include <string.h>

#include "common/notice.h"
#include "common/outfile.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/cli/option.h"

#define FIELD(member) offsetof(struct gate_options, member)
#define DIGITS "0123456789"
#define MAX_RUNS_FACTOR 4

/* By hand, since strtod() also takes signs, exponents, "inf" and hexadecimal. */
static bool is_percentage(const char *text)
{
	size_t whole = strspn(text, DIGITS);
	size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;

	return whole + fraction && whole <= 9 &&
	       !strcmp(text + whole + (fraction ? fraction + 1 : 0), "%");
}

static int read_amount(const struct gate_rule *rule, enum figure_unit unit, struct allowance *ret,
		       struct error *err)
{
	const char *text = rule->amount;
	size_t digits = strspn(text, DIGITS);
	uint64_t amount;

	if (strchr(text, '%')) {
		if (rule->is_limit)
			return error_usage(err, "a limit is a total, not a percentage");
		if (!is_percentage(text))
			return error_usage(err, "'%s' is not a percentage such as 1%% or 0.5%%",
					   text);
		*ret = (struct allowance){ true, true, strtod(text, NULL) };
		return 0;
	}
	if (unit == UNIT_BYTES)
		TRY(parse_size(text, &amount, err));
	else if (unit == UNIT_NS && text[digits] && isalpha((unsigned char)text[strlen(text) - 1]))
		TRY(parse_duration(text, &amount, err));
	else
		TRY(parse_number(text, &amount, err));
	*ret = (struct allowance){ true, false, (double)amount };
	return 0;
}

int rule_amount(const struct gate_rule *rule, enum figure_unit unit, struct allowance *ret,
		struct error *err)
{
	if (read_amount(rule, unit, ret, err) == 0)
		return 0;
	return error_prefix(err, "%s%s%s", rule->is_limit ? "--limit" : "--max-increase",
			    rule->event ? " " : "", rule->event ?: "");
}

/* Refuses early an amount that suits no unit. */
static int check_amount(const struct gate_rule *rule, struct error *err)
{
	struct allowance amount;
	struct error ignored;

	if (!read_amount(rule, UNIT_NS, &amount, &ignored) ||
	    !read_amount(rule, UNIT_BYTES, &amount, &ignored))
		return 0;
	return read_amount(rule, UNIT_EVENTS, &amount, err);
}

static void drop_inherited(struct gate_rules *rules, const struct gate_rule *like)
{
	size_t kept = 0;

	for (size_t i = 0; i < rules->count; i++) {
		struct gate_rule rule = rules->items[i];

		if (rule.inherited && rule.is_limit == like->is_limit &&
		    !strcmp(rule.event ?: "", like->event ?: ""))
			free(rule.event);
		else
			rules->items[kept++] = rule;
	}
	rules->count = kept;
}

static int add_rule(struct gate_rules *rules, const char *text, bool is_limit, struct error *err)
{
	/* The last, since an event's terms have them too. */
	const char *equals = strrchr(text, '=');
	struct gate_rule rule = { is_limit, NULL, equals ? equals + 1 : text };

	if (equals == text || (is_limit && !equals))
		return error_usage(err, "'%s' names no event; write EVENT=%s", text, rule.amount);
	TRY(check_amount(&rule, err));
	for (size_t i = 0; i < rules->count; i++)
		if (!equals && !rules->items[i].event && !rules->items[i].inherited)
			return error_usage(err, "only one can go without EVENT=");
	if (ARRAY_RESERVE(rules->items, rules->capacity, rules->count + 1) < 0 ||
	    (equals && !(rule.event = strndup(text, (size_t)(equals - text)))))
		return error_no_memory(err);
	drop_inherited(rules, &rule);
	rules->items[rules->count++] = rule;
	return 0;
}

static int take_increase(void *field, const struct option_use *use, struct error *err)
{
	return add_rule(field, use->text, false, err);
}

static int take_limit(void *field, const struct option_use *use, struct error *err)
{
	return add_rule(field, use->text, true, err);
}

static int take_list(void *field, const struct option_use *use, struct error *err)
{
	struct gate_events *events = field;

	if (events->inherited)
		events->steps.count = 0;
	events->inherited = false;
	return event_steps_add(&events->steps, STEP_EVENTS, use->text, err);
}

static int take_filter(void *field, const struct option_use *use, struct error *err)
{
	struct event_steps *steps = &((struct gate_events *)field)->steps;

	if (!steps->count || steps->items[steps->count - 1].kind != STEP_EVENTS)
		return error_usage(err, "give one, after the -e that it applies to");
	return event_steps_add(steps, STEP_FILTER, use->text, err);
}

static int take_source(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "auto", "perf_event", "wait4", "valgrind" };
	int index = text_pick(use->text, names, ARRAY_SIZE(names), err);

	TRY(index);
	*(enum source_choice *)field = (enum source_choice)index;
	return 0;
}

/* An empty value is nearly always a variable that CI did not set. */
static int take_text(void *field, const struct option_use *use, struct error *err)
{
	if (!*use->text)
		return error_usage(err, "the value is empty");
	return option_text(field, use, err);
}

static int take_texts(void *field, const struct option_use *use, struct error *err)
{
	struct gate_texts *texts = field;

	if (ARRAY_RESERVE(texts->items, texts->capacity, texts->count + 1) < 0)
		return error_no_memory(err);
	TRY(take_text(&texts->items[texts->count], use, err));
	texts->count++;
	return 0;
}

static int take_variable(void *field, const struct option_use *use, struct error *err)
{
	if (*use->text == '=')
		return error_usage(err, "'%s' names no variable", use->text);
	return take_texts(field, use, err);
}

static int take_statuses(void *field, const struct option_use *use, struct error *err)
{
	struct expected_statuses *expected = field;

	*expected = (struct expected_statuses){ use->text };
	for (const char *at = use->text;; at += strspn(at, " ")) {
		size_t digits = strspn(at, DIGITS);
		unsigned long status = strtoul(at, NULL, 10);

		if (!digits || status > UINT8_MAX || (at[digits] && at[digits] != ','))
			return error_usage(err,
					   "'%s' is not a status up to 255, or a list such as 0,1",
					   use->text);
		expected->has[status] = true;
		if (!at[digits])
			return 0;
		at += digits + 1;
	}
}

static const struct option_spec running_specs[] = {
	{ 0, "directory", "DIR", take_text, FIELD(commands[SIDE_NOW].directory),
	  "run the commands in this folder" },
	{ 0, "env", "NAME[=VALUE]", take_variable, FIELD(variables),
	  "set a variable for them, or pass it on as it is" },
	{ 0, "clear-env", NULL, option_flag, FIELD(clear_env),
	  "pass on no variable but PATH and those of --env" },
	{ 0, "setup", "CMD", take_text, FIELD(setup),
	  "a shell command to run, uncounted, before the first run" },
	{ 0, "prepare", "CMD", take_text, FIELD(prepare),
	  "a shell command to run, uncounted, before each run" },
	{ 0, "expect-status", "LIST", take_statuses, FIELD(expected),
	  "the exit statuses that are no failure (default: 0)" },
	{ 0, "timeout", "TIME", option_duration, FIELD(timeout), "fail if one run takes longer" },
	{ 0, "aslr", NULL, option_flag, FIELD(aslr), "leave address randomisation on" },
};

static const struct option_spec measuring_specs[] = {
	{ 'e', "event", "LIST", take_list, FIELD(events),
	  "events to count and gate; also syscalls, wall-time, cpu-time and peak-rss" },
	{ 0, "filter", "EXPR", take_filter, FIELD(events),
	  "count only the hits of the preceding tracepoints that match" },
	{ 0, "source", "SOURCE", take_source, FIELD(source),
	  "auto, perf_event, wait4, or valgrind, which counts instructions with no PMU (default: "
	  "auto, which takes wait4 where it must, and valgrind if the baseline did)" },
	{ 0, "region", "FUNCTION", take_text, FIELD(region),
	  "count only inside this native function and what it calls" },
	{ 0, "markers", NULL, option_flag, FIELD(markers),
	  "count only from when the command opens $LREC_BEGIN until it opens $LREC_END" },
	{ 0, "runs", "N", option_positive, FIELD(runs),
	  "runs before the first decision (default: 10, or 20 with --save)" },
	{ 0, "max-runs", "N", option_positive, FIELD(max_runs),
	  "runs before giving up (default: 4 times --runs, and at least 40)" },
	{ 0, "warmup", "N", option_number, FIELD(warmup), "runs to discard first (default: 1)" },
};

static const struct option_spec deciding_specs[] = {
	{ 0, "save", "FILE", take_text, FIELD(save),
	  "store the runs as a baseline, unless the gate fails" },
	{ 0, "baseline", "FILE", take_text, FIELD(baseline), "compare with a stored baseline" },
	{ 0, "name", "NAME", take_text, FIELD(name),
	  "which of the file's benchmarks this is (default: default)" },
	{ 0, "versus", "CMD", take_text, FIELD(versus),
	  "compare with another command, run in turns with this one; with --suite, the old build's "
	  "folder" },
	{ 0, "max-increase", "RULE", take_increase, FIELD(rules),
	  "[EVENT=]N% or [EVENT=]N: the rise to allow (default: 1%)" },
	{ 0, "limit", "EVENT=N", take_limit, FIELD(rules), "the most that any one run may reach" },
};

static const struct option_spec suite_specs[] = {
	{ 0, "suite", "FILE", take_text, FIELD(suite),
	  "run the benchmarks of this YAML file, in place of one command" },
	{ 0, "only", "PATTERN", take_texts, FIELD(only),
	  "run those whose names match this shell pattern, or another --only" },
};

static const struct option_spec reporting_specs[] = {
	{ 0, "json", "FILE", take_text, FIELD(reports[REPORT_JSON]),
	  "write the result as JSON; - is standard output" },
	{ 0, "markdown", "FILE", take_text, FIELD(reports[REPORT_MARKDOWN]),
	  "write it as Markdown, for a job summary or a comment" },
	{ 0, "junit", "FILE", take_text, FIELD(reports[REPORT_JUNIT]), "write it as JUnit XML" },
	{ 0, "bencher", "FILE", take_text, FIELD(reports[REPORT_BENCHER]),
	  "write the figures in Bencher's JSON format" },
	{ 0, "github-benchmark", "FILE", take_text, FIELD(reports[REPORT_GITHUB]),
	  "write them for github-action-benchmark, as customSmallerIsBetter" },
	{ 0, "explain", "DIR", take_text, FIELD(explain),
	  "on a regression, name the functions that grew, and draw them into DIR; with --save, "
	  "store them" },
	{ 0, "show-output", NULL, option_flag, FIELD(show_output),
	  "send the command's output to standard error" },
	{ 'q', "quiet", NULL, option_flag, FIELD(quiet),
	  "show no progress, and the table only if the gate fails" },
};

static bool is_listed(const char *name, const char *const *names)
{
	while (*names && strcmp(*names, name))
		names++;
	return *names;
}

/* Scripts may have --b, --ex, --mark or --r, which these would otherwise make ambiguous. */
static bool keeps_its_prefixes(const char *name)
{
	return !is_listed(
		name, (const char *[]){ "bencher", "expect-status", "markers", "region", NULL });
}

static const struct option_group groups[] = {
	{ "Measuring", measuring_specs, ARRAY_SIZE(measuring_specs) },
	{ "Running", running_specs, ARRAY_SIZE(running_specs) },
	{ "Deciding", deciding_specs, ARRAY_SIZE(deciding_specs) },
	{ "Suites", suite_specs, ARRAY_SIZE(suite_specs) },
	{ "Reporting", reporting_specs, ARRAY_SIZE(reporting_specs) },
};
static const struct option_section sections[] = {
	{ &groups[0] }, { &groups[1] }, { &groups[2] }, { &groups[3] }, { &groups[4] }
};
static const struct option_table table = {
	.command = "lrec gate",
	.synopsis = "[OPTIONS] [--] COMMAND...",
	.about = "Runs a command several times, counts its events exactly, and fails if they have "
		 "risen. With no -e it takes the baseline's events, or else what this host offers "
		 "of instructions, cycles, page faults and system calls. Most CI runners can count "
		 "instructions only with --source valgrind.",
	.notes = "Examples:\n"
		 "  lrec gate --source valgrind --versus './old/app input' -- ./app input\n"
		 "  lrec gate --source valgrind --save base.json -- ./app input\n"
		 "  lrec gate --baseline base.json --max-increase 1% -- ./app input\n"
		 "  lrec gate --suite bench.yaml --baseline base.json\n"
		 "  lrec gate -e major-faults --limit major-faults=0 -- ./app input\n"
		 "\n"
		 "Exit status: 0 pass, 1 regression, 2 could not measure, 3 inconclusive, 129 "
		 "usage.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
	.takes_command = true,
	.prefers = keeps_its_prefixes,
};

static enum setting_kind kind_of(const struct option_group *group, const struct option_spec *spec)
{
	if (group->specs == suite_specs || group->specs == reporting_specs ||
	    is_listed(spec->name, (const char *[]){ "save", "baseline", "aslr", NULL }))
		return SETTING_OF_WHOLE_GATE;
	return spec->offset == FIELD(rules) || spec->parse == take_list ||
			       spec->parse == take_variable
		       ? SETTING_MANY
		       : SETTING_ONE;
}

static const struct option_spec *find_setting(const char *name, struct nearest *nearest,
					      enum setting_kind *ret_kind)
{
	for (const struct option_group *group = groups; group < groups + ARRAY_SIZE(groups);
	     group++)
		for (size_t i = 0; i < group->count; i++) {
			*ret_kind = kind_of(group, &group->specs[i]);
			if (!strcmp(group->specs[i].name, name))
				return &group->specs[i];
			if (*ret_kind != SETTING_OF_WHOLE_GATE)
				nearest_offer(nearest, group->specs[i].name);
		}
	*ret_kind = SETTING_UNKNOWN;
	return NULL;
}

enum setting_kind gate_setting_kind(const char *name, struct nearest *nearest)
{
	enum setting_kind kind;

	find_setting(name, nearest, &kind);
	return kind;
}

int gate_options_set(struct gate_options *options, const char *name, const char *value,
		     struct error *err)
{
	enum setting_kind kind;
	struct option_use use = { find_setting(name, &(struct nearest){ name }, &kind), value };

	if (!use.spec)
		return error_usage(err, "there is no such setting");
	if (!use.spec->value) {
		use.negated = !strcasecmp(value, "false") || !strcasecmp(value, "no");
		if (!use.negated && strcasecmp(value, "true") && strcasecmp(value, "yes"))
			return error_usage(err, "'%s' is neither true nor false", value);
	}
	return use.spec->parse((char *)options + use.spec->offset, &use, err);
}

void gate_options_inherit(struct gate_options *options)
{
	options->events.inherited = true;
	for (size_t i = 0; i < options->rules.count; i++)
		options->rules.items[i].inherited = true;
}

int gate_options_overlay(struct gate_options *options, int argc, char **argv, struct error *err)
{
	int first;

	return options_parse(&table, options, argc, argv, &first, err);
}

/* A shell would add its own counts to one side only. */
static int split_versus(struct gate_options *options, struct error *err)
{
	struct gate_command *base = &options->commands[SIDE_BASE];
	int cause = wordexp(options->versus, &base->words, WRDE_NOCMD | WRDE_UNDEF);

	if (cause == WRDE_NOSPACE)
		return error_no_memory(err);
	base->argv = base->words.we_wordv;
	base->directory = options->commands[SIDE_NOW].directory;
	if (!cause && base->words.we_wordc)
		return 0;
	if (cause == WRDE_BADVAL)
		return error_usage(err, "--versus: '%s' uses an unset variable", options->versus);

	int rc = error_usage(err, "--versus: '%s' is not one plain command", options->versus);

	error_hint(err, "it is split into words and run with no shell; for a pipe or a "
			"redirection, give both commands as sh -c '...'");
	return rc;
}

int gate_options_settle(struct gate_options *options, struct error *err)
{
	if (options->region && options->markers)
		return error_usage(err, "choose one of --region and --markers");
	if (MAX(MAX(options->runs, options->max_runs), options->warmup) > RUNS_MOST)
		return error_usage(err, "--runs, --max-runs and --warmup go up to %d", RUNS_MOST);
	if (!options->runs) {
		options->runs = options->save ? RUNS_TO_SAVE : RUNS_DEFAULT;
		options->runs = MIN(options->runs, options->max_runs ?: RUNS_MOST);
	}
	if (!options->max_runs)
		options->max_runs =
			MIN(MAX_RUNS_FACTOR * MAX(options->runs, (uint64_t)RUNS_DEFAULT),
			    (uint64_t)RUNS_MOST);
	if (options->max_runs < options->runs)
		return error_usage(err, "--max-runs is below --runs");
	return 0;
}

static int check_files(const struct gate_options *options, struct error *err)
{
	const char *files[REPORT_COUNT + 3] = { [REPORT_COUNT] = options->save,
						options->baseline,
						options->suite };

	memcpy(files, options->reports, sizeof(options->reports));
	for (size_t i = 0; i < REPORT_COUNT; i++)
		for (size_t j = i + 1; files[i] && j < ARRAY_SIZE(files); j++)
			if (files[j] &&
			    (!strcmp(files[i], files[j]) || outfile_is_same(files[i], files[j])))
				return error_usage(err,
						   "'%s' is given for two files; each report "
						   "needs its own",
						   files[i]);
	return 0;
}

static int check_comparison(const struct gate_options *options, struct error *err)
{
	if (options->baseline && options->versus)
		return error_usage(err, "choose one of --baseline and --versus");
	for (size_t i = 0; i < options->rules.count && !options->suite; i++) {
		if (options->rules.items[i].is_limit || gate_compares(options))
			continue;
		if (!options->save)
			return error_usage(err, "--max-increase needs --baseline or --versus");
		notice("there is nothing to compare with, and a baseline stores no threshold: give "
		       "--max-increase with --baseline too");
		break;
	}
	return 0;
}

static int check_suite(const struct gate_options *options, bool has_command, struct error *err)
{
	if (!options->suite)
		return options->only.count ? error_usage(err, "--only needs --suite") : 0;
	if (has_command || options->commands[SIDE_NOW].directory)
		return error_usage(err, "--suite takes each command and its folder from the file");
	if (options->name)
		return error_usage(err, "--suite takes names from the file; pick some with --only");
	return 0;
}

/* The value of an unknown option looks like the start of the command. If a -- shows that it was
 * not, the rest is read too, for the names of the reports. */
static void read_past_mistake(struct gate_options *options, int argc, char **argv, int first)
{
	struct error ignored;
	int end = 1;

	while (end < argc && strcmp(argv[end], "--"))
		end++;
	for (int taken = 1; first < end && (end < argc || options->suite); first += MAX(taken, 1))
		options_parse(&table, options, end - first, argv + first, &taken, &ignored);
}

int gate_options_parse(struct gate_options *options, int argc, char **argv, struct error *err)
{
	int first = argc;

	*options = (struct gate_options)GATE_OPTIONS_INIT;

	int rc = options_parse(&table, options, argc, argv, &first, err);

	if (rc < 0)
		read_past_mistake(options, argc, argv, first);
	if (rc != 0)
		return rc;
	if (first == argc && !options->suite) {
		rc = error_usage(err, "there is no command to measure");
		error_hint(err, "for example: lrec gate --save base.json -- ./app input");
		return rc;
	}
	TRY(check_suite(options, first < argc, err));
	TRY(check_comparison(options, err));
	TRY(gate_options_settle(options, err));
	TRY(check_files(options, err));
	if (options->suite)
		return 0;
	options->name = options->name ?: DEFAULT_NAME;
	options->commands[SIDE_NOW].argv = argv + first;
	return options->versus ? split_versus(options, err) : 0;
}

void gate_options_done(struct gate_options *options)
{
	for (size_t i = 0; i < options->rules.count; i++)
		free(options->rules.items[i].event);
	free(options->rules.items);
	free(options->events.steps.items);
	free(options->variables.items);
	free(options->only.items);
	for (enum side side = 0; side < SIDE_COUNT; side++)
		if (options->commands[side].words.we_wordv)
			wordfree(&options->commands[side].words);
}
