/* `lrec inspect`: what a capture holds, and why it is as large as it is. */
#include <stdio.h>

#include "recorder/cli/option.h"
#include "recorder/commands/inspect/commands.h"
#include "recorder/commands/inspect/views.h"
#include "recorder/events/input.h"

struct inspect_options {
	bool json, samples, dump;
};

#define FIELD(member) offsetof(struct inspect_options, member)

static const struct option_spec specs[] = {
	{ 0, "json", NULL, option_flag, FIELD(json), "print the report as JSON" },
	{ 0, "samples", NULL, option_flag, FIELD(samples), "list the samples instead" },
	{ 0, "dump", NULL, option_flag, FIELD(dump),
	  "list every record, with its offset, instead" },
};

static const struct option_group group = { "Options", specs, ARRAY_SIZE(specs) };
static const struct option_section sections[] = { { &group, 0 } };
static const struct option_table table = {
	.command = "lrec inspect",
	.synopsis = "[OPTIONS] [FILE]",
	.about = "Shows what a capture holds, and why it is as large as it is. FILE is lrec's or "
		 "perf's; it defaults to perf.data, and - is standard input.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
};

static int report(struct reader *reader, bool json, struct error *err)
{
	AUTO(breakdown_done) struct breakdown breakdown = { 0 };
	AUTO(buf_done) struct buf text = { 0 };

	TRY(breakdown_take(&breakdown, reader, err));
	if (json)
		return json_save("-", view_json(&breakdown), err);
	view_text(&breakdown, &text);
	if (text.failed)
		return error_no_memory(err);
	fputs(buf_text(&text), stdout);
	return 0;
}

int inspect_main(int argc, char **argv, struct error *err)
{
	AUTO(reader_release) struct reader *reader = NULL;
	struct inspect_options options = { 0 };
	const char *path = NULL;
	int first = 0;
	int rc = options_parse(&table, &options, argc, argv, &first, err);

	if (rc != 0)
		return MIN(rc, 0);
	if (options.json + options.samples + options.dump > 1)
		return error_usage(err, "choose one of --json, --samples and --dump");
	TRY(options_one_file(argc, argv, first, "perf.data", &path, err));
	TRY(input_open(path, 0, &reader, err));
	if (options.samples)
		rc = view_samples(reader, err);
	else if (options.dump)
		rc = view_dump(reader, err);
	else
		rc = report(reader, options.json, err);
	/* Also after a failure, so that its message follows the last record that was sound. */
	if ((fflush(stdout) == EOF || ferror(stdout)) && rc == 0)
		return error_set(err, errno, "cannot write standard output");
	TRY(rc);
	input_say_unread(reader_capture(reader));
	return 0;
}
