/* `lrec inspect`: what a capture holds, and why it is as large as it is. */
#include <stdio.h>
#include <string.h>

#include "common/json_edit.h"
#include "common/notice.h"
#include "common/text.h"
#include "recorder/commands/inspect/commands.h"
#include "recorder/commands/inspect/view_files.h"
#include "recorder/commands/inspect/views.h"
#include "recorder/events/input.h"
#include "recorder/options/file_options.h"

struct inspect_options {
	bool json, samples, dump, by_host;
	struct file_choice files;
};

static int parse_by(void *field, const struct option_use *use, struct error *err)
{
	static const char *const keys[] = { "file", "host" };
	int index = text_pick(use->text, keys, ARRAY_SIZE(keys), err);

	TRY(index);
	*(bool *)field = index;
	return 0;
}

#define FIELD(member) offsetof(struct inspect_options, member)

static const struct option_spec specs[] = {
	{ 0, "json", NULL, option_flag, FIELD(json), "print the report as JSON" },
	{ 0, "samples", NULL, option_flag, FIELD(samples), "list the samples instead" },
	{ 0, "dump", NULL, option_flag, FIELD(dump),
	  "list every record, with its offset, instead" },
	{ 0, "by", "KEY", parse_by, FIELD(by_host),
	  "for several files, a row for each file (the default) or host" },
};

static const struct option_group group = { "Options", specs, ARRAY_SIZE(specs) };
static const struct option_section sections[] = { { &group, 0 },
						  { &file_option_group, FIELD(files) } };

/* Scripts may have --h for it. */
static bool is_help(const char *name)
{
	return !strcmp(name, "help");
}

static const struct option_table table = {
	.command = "lrec inspect",
	.synopsis = "[OPTIONS] [FILE|FOLDER...]",
	.about = "Shows what a capture holds, and why it is as large as it is. FILE is lrec's or "
		 "perf's; it defaults to perf.data, and - is standard input. Several files, or a "
		 "folder, get a row each.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
	.prefers = is_help,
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

struct inspection {
	struct inspect_options options;
	struct capture_set set;
};

static void inspection_done(struct inspection *inspection)
{
	capture_set_done(&inspection->set);
	file_choice_done(&inspection->options.files);
}

static int show_file(void *context, const struct capture_file *file, struct reader *reader,
		     struct error *err)
{
	const struct inspection *inspection = context;
	const struct inspect_options *options = &inspection->options;
	AUTO(buf_done) struct buf name = { 0 };
	int rc;

	if (options->samples && inspection->set.window_floats) {
		rc = error_plain(err, ENODATA, "%s does not say when its first sample is",
				 reader_capture(reader)->name);
		error_hint(err, "give timestamps");
		return rc;
	}
	if (inspection->set.count > 1) {
		text_add_printable(&name, file->path);
		printf("# %s\n", buf_text(&name));
	}
	if (name.failed)
		rc = error_no_memory(err);
	else if (options->samples)
		rc = view_samples(reader, capture_set_window(&inspection->set, file), err);
	else if (options->dump)
		rc = view_dump(reader, err);
	else
		rc = report(reader, options->json, err);
	/* Also after a failure, so that its message follows the last record that was sound. */
	if ((fflush(stdout) == EOF || ferror(stdout)) && rc == 0)
		return error_set(err, errno, "cannot write standard output");
	TRY(rc);
	input_say_unread(reader_capture(reader));
	return 0;
}

static int list_files(struct inspection *inspection, struct error *err)
{
	bool by_host = inspection->options.by_host;
	AUTO(buf_done) struct buf text = { 0 };
	json_auto_t *rows = NULL;

	TRY(files_describe(&inspection->set, by_host, &rows, err));
	if (inspection->options.json)
		return json_save("-",
				 JSON_OBJECT({ "version", json_integer(1) },
					     { by_host ? "hosts" : "files", json_incref(rows) }, ),
				 err);
	files_table(rows, by_host, &text);
	return text.failed ? error_no_memory(err)
			   : outfile_replace("-", 0666, text.data, text.size, err);
}

static int say_warnings(const struct capture_set *set, struct error *err)
{
	AUTO(buf_done) struct buf cover = { 0 };

	for (struct feature_cursor rest = { set->warnings.data, set->warnings.size }; rest.left;)
		notice("%s", appendix_take_text(&rest));
	if (!set->read_count && set->choice->time.text)
		capture_set_describe(set, &cover);
	if (cover.size)
		notice("no file has samples of that time; %s", buf_text(&cover));
	return cover.failed ? error_no_memory(err) : 0;
}

int inspect_main(int argc, char **argv, struct error *err)
{
	AUTO(inspection_done) struct inspection inspection = { 0 };
	struct inspect_options *options = &inspection.options;
	struct capture_set *set = &inspection.set;
	int first = 0;
	int rc = options_parse(&table, options, argc, argv, &first, err);

	if (rc != 0)
		return MIN(rc, 0);
	if (options->json + options->samples + options->dump > 1)
		return error_usage(err, "choose one of --json, --samples and --dump");
	if (options->by_host && (options->samples || options->dump))
		return error_usage(err, "--by is not for --samples or --dump");
	set->choice = &options->files;
	for (int i = first; i < MAX(argc, first + 1); i++)
		TRY(capture_set_add(set, i < argc ? argv[i] : "perf.data", err));
	if (options->samples || options->dump ||
	    !(set->count > 1 || set->has_folder || options->by_host || options->files.time.text ||
	      options->files.hosts.count || options->files.labels.count))
		TRY(capture_set_read(set, show_file, &inspection, err));
	else
		TRY(list_files(&inspection, err));
	return say_warnings(set, err);
}
