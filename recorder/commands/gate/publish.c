#include "recorder/commands/gate/publish.h"

#include <fcntl.h>
#include <string.h>

#include "common/file.h"
#include "recorder/cli/say.h"

#define OPENING_SIZE 256

/* Each has `document` and `is_document`, or else `text` and `opening`. */
static const struct {
	json_t *(*document)(const struct gate_outcome *outcome);
	bool (*is_document)(json_t *document);
	void (*text)(const struct gate_outcome *outcome, struct buf *out);
	const char *opening;
} forms[REPORT_COUNT] = {
	[REPORT_JSON] = { report_json, report_is_json },
	[REPORT_MARKDOWN] = { .text = report_markdown, .opening = MARKDOWN_OPENING },
	[REPORT_JUNIT] = { .text = report_junit, .opening = JUNIT_OPENING JUNIT_SUITE_OPENING },
	[REPORT_BENCHER] = { report_bencher, report_is_bencher },
	[REPORT_GITHUB] = { report_github, report_is_github },
};

int publish_check(const struct gate_options *options, struct error *err)
{
	for (size_t i = 0; i < REPORT_COUNT; i++)
		if (options->reports[i])
			TRY(outfile_check(options->reports[i], err));
	return 0;
}

static bool takes_standard_output(const char *path)
{
	return path && (!strcmp(path, "-") || outfile_is_same(path, "-"));
}

static bool wants_colour(int fd)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(fd) && !(refusal && *refusal) && !(terminal && !strcmp(terminal, "dumb"));
}

/* The table gives way when a report has standard output. */
static int show_table(const struct gate_options *options, const struct gate_outcome *outcome,
		      struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	bool displaced = takes_standard_output(options->save);

	for (size_t i = 0; i < REPORT_COUNT; i++)
		displaced |= takes_standard_output(options->reports[i]);

	int fd = displaced ? STDERR_FILENO : STDOUT_FILENO;

	report_terminal(outcome, wants_colour(fd), &text);

	int rc = text.failed ? -ENOMEM : file_write(fd, text.data, text.size);

	return rc < 0 ? error_set(err, -rc, "cannot write the table") : 0;
}

static int write_report(enum report_kind kind, const char *path, const struct gate_outcome *outcome,
			struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };

	if (forms[kind].document)
		return json_save(path, forms[kind].document(outcome), err);
	forms[kind].text(outcome, &text);
	if (text.failed)
		return error_no_memory(err);
	return outfile_replace(path, 0666, text.data, text.size, err);
}

bool publish(const struct gate_options *options, const struct gate_outcome *outcome)
{
	const struct error *failure = outcome_failure(outcome);
	bool whole = true;
	struct error err = { 0 };

	if (!failure && (!options->quiet || outcome_verdict(outcome) > VERDICT_PASS) &&
	    show_table(options, outcome, &err) < 0) {
		say_error(&err);
		whole = false;
	}
	for (enum report_kind kind = 0; kind < REPORT_COUNT; kind++) {
		const char *path = options->reports[kind];

		if (path && write_report(kind, path, outcome, &err) < 0) {
			/* This may be the very fault that stopped the gate. */
			if (!failure || strcmp(err.message, failure->message))
				say_error(&err);
			whole = false;
		}
	}
	return whole;
}

static bool holds_report(enum report_kind kind, const char *path)
{
	AUTO_CLOSE int fd = outfile_is_stream(path) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
	char opening[OPENING_SIZE];

	if (fd >= 0 && forms[kind].opening)
		return file_read_at(fd, opening, strlen(forms[kind].opening), 0) == 0 &&
		       !memcmp(opening, forms[kind].opening, strlen(forms[kind].opening));

	json_auto_t *document = fd >= 0 ? json_load_file(path, 0, NULL) : NULL;

	return document && forms[kind].is_document(document);
}

void publish_mistake(const struct gate_options *options, const struct error *mistake)
{
	struct gate_result result = { options->name ?: DEFAULT_NAME, options->baseline,
				      options->versus };
	struct gate_outcome outcome = {
		options->suite, options->baseline,        options->versus,
		&result,        .count = !options->suite, .error = *mistake
	};
	struct error err;

	result_fail(&result, mistake);
	for (enum report_kind kind = 0; kind < REPORT_COUNT; kind++) {
		const char *path = options->reports[kind];

		if (path && holds_report(kind, path) &&
		    write_report(kind, path, &outcome, &err) < 0 && truncate(path, 0) < 0)
			notice("%s is an earlier gate's, and cannot be replaced", path);
	}
}
