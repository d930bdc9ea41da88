#include "recorder/commands/doctor/doctor.h"

#include <string.h>
#include <sys/stat.h>

#include "common/json.h"
#include "common/text.h"
#include "recorder/cli/option.h"
#include "recorder/commands/doctor/checks.h"
#include "recorder/engine/capture.h"
#include "recorder/host/path.h"
#include "recorder/options/record_options.h"

#define EXIT_WOULD_FAIL 1
#define TITLE_WIDTH 16
#define VERDICT_WIDTH 9

struct doctor_options {
	struct record_options record; /* first, so that its table's offsets hold */
	unsigned json;
};

static const struct option_spec specs[] = {
	{ 0, "json", NULL, option_counter, offsetof(struct doctor_options, json), "print JSON" },
};

static const struct option_group group = { "Doctor", specs, ARRAY_SIZE(specs) };

static const char *const verdict_names[] = { "ok", "limited", "missing" };

static int parse(struct doctor_options *options, int argc, char **argv, struct error *err)
{
	size_t count = record_option_table.section_count;
	AUTO_FREE struct option_section *sections = calloc(count + 1, sizeof(*sections));
	struct option_table table = {
		.command = "lrec doctor",
		.synopsis = "[--json] [RECORDING OPTIONS] [--] [COMMAND...]",
		.about =
			"Tells what this host lets lrec do, and how to allow the rest.\n"
			"With recording options it also opens their events, and tells whether that "
			"works.\nIt runs no command and writes no file.",
		.notes = "Exit status: 0; 1 if the recording would fail; 129 usage.",
		.sections = sections,
		.section_count = count + 1,
		.takes_command = true,
	};
	int first;

	if (!sections)
		return error_no_memory(err);
	sections[0].group = &group;
	memcpy(sections + 1, record_option_table.sections, count * sizeof(*sections));

	int rc = options_parse(&table, options, argc, argv, &first, err);

	return rc ? rc : record_options_settle(&options->record, argv, first, err);
}

static int check_command(const char *name, struct error *err)
{
	struct stat status;

	if (strchr(name, '/')
		    ? stat(name, &status) == 0 && S_ISREG(status.st_mode) && access(name, X_OK) == 0
		    : path_has_program(name))
		return 0;
	return error_plain(err, ENOENT, "%s is not found, or is not executable", name);
}

static void describe_rehearsal(const struct capture_result *result, struct buf *detail)
{
	const struct plan *plan = result->plan;

	buf_printf(detail, "would record");
	for (size_t i = 0; i < plan->count; i++)
		if (!plan->events[i].tracking)
			buf_printf(detail, "%s %s", i ? "," : "", plan->events[i].name);
	buf_printf(detail, " into %zu rings", result->ring_count);
}

/* Opening the output would wait for a FIFO's reader, take over an empty file in place, and on a
 * full disk delete old segments. */
static void spare_the_output(struct output_options *output)
{
	struct stat status;

	output->max_total = 0;
	output->pipe |= stat(output->path, &status) == 0 && S_ISREG(status.st_mode) &&
			!status.st_size && status.st_uid == geteuid();
	if (output->pipe)
		output->path = "/dev/null";
}

/* Opens the recording as lrec itself would, and never starts it. */
static int rehearse(struct capture_settings settings, struct buf *detail, struct error *err)
{
	if (settings.command)
		TRY(check_command(settings.command[0], err));
	settings.capture.delay.delayed = true;
	/* The cache must not be made. One with an empty name is refused before that. */
	if (!settings.sideband.buildid_dir || *settings.sideband.buildid_dir)
		settings.sideband.no_buildid_cache = CHOICE_YES;
	spare_the_output(&settings.output);

	AUTO(capture_result_done) struct capture_result result;
	int rc = capture_rehearse(&settings, REHEARSE_OPENING, &result);

	if (rc == 0)
		describe_rehearsal(&result, detail);
	*err = result.outcome.failure;
	return rc;
}

/* Lines after the first start at the column of the details. */
static void print_lines(const char *text, bool continues)
{
	AUTO(buf_done) struct buf copy = { 0 };
	AUTO(buf_done) struct buf line = { 0 };

	buf_printf(&copy, "%s", text);
	for (char *rest = (char *)copy.data; rest && *rest; continues = false) {
		buf_clear(&line);
		text_add_printable(&line, strsep(&rest, "\n"));
		printf("%*s%s\n", continues ? 0 : TITLE_WIDTH + VERDICT_WIDTH, "", buf_text(&line));
	}
}

/* Prints the finding, or adds it to `object` if there is one. Returns 0 or -ENOMEM. */
static int show(const struct check *check, struct finding *finding, json_t *object)
{
	const char *verdict = verdict_names[finding->verdict];

	if (!object) {
		printf("%-*s%-*s", TITLE_WIDTH, check->title, VERDICT_WIDTH, verdict);
		print_lines(buf_text(&finding->detail), true);
		print_lines(buf_text(&finding->fix), false);
		return 0;
	}

	json_t *entry = json_pack("{ss so so}", "status", verdict, "detail",
				  json_text(buf_text(&finding->detail)), "fix",
				  json_text(finding->fix.size ? buf_text(&finding->fix) : NULL));

	return json_object_set_new(object, check->key, entry) < 0 ? -ENOMEM : 0;
}

/* Returns the exit status, or -ENOMEM. `recording` is NULL if no options were given. */
static int examine(const struct record_options *recording, json_t *object)
{
	for (size_t i = 0; i < check_count; i++) {
		AUTO(finding_done) struct finding finding = { 0 };

		checks[i].run(&finding);
		TRY(show(&checks[i], &finding, object));
	}
	if (!recording)
		return 0;

	AUTO(finding_done) struct finding finding = { 0 };
	struct error failure = { 0 };

	fflush(stdout); /* fallbacks are said on standard error */
	if (rehearse(recording->settings, &finding.detail, &failure) < 0)
		finding_fail(&finding, &failure);
	TRY(show(&(struct check){ "recording", "this recording" }, &finding, object));
	return finding.verdict == VERDICT_OK ? 0 : EXIT_WOULD_FAIL;
}

static int report(const struct record_options *recording, bool json, struct error *err)
{
	json_auto_t *object = json ? json_object() : NULL;
	int status = json && !object ? -ENOMEM : examine(recording, object);

	if (status < 0)
		return error_no_memory(err);
	if (json)
		TRY(json_save("-", json_pack("{si sO}", "version", 1, "checks", object), err));
	return status;
}

int doctor_main(int argc, char **argv, struct error *err)
{
	struct doctor_options options = { 0 };
	int rc = parse(&options, argc, argv, err);
	bool asked = (unsigned)argc > 1 + options.json;

	rc = rc ? MIN(rc, 0) : report(asked ? &options.record : NULL, options.json, err);
	record_options_done(&options.record);
	return rc;
}
