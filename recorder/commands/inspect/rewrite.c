#include "recorder/commands/inspect/rewrite.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/feature_parse.h"
#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/events/input.h"
#include "recorder/options/groups.h"
#include "writer/layout.h"

#define PROGRESS_INTERVAL_NS (100 * NS_PER_MS)

#define FIELD(member) offsetof(struct rewrite_options, member)

static const struct option_spec specs[] = {
	{ 'o', "output", "OUT", option_text, FIELD(output),
	  "where to write; - or a FIFO gets the pipe format" },
	{ 'z', "compression-level", "[LEVEL]", option_compression, FIELD(compression),
	  "compress with zstd; by default, only if FILE is compressed", OPTION_NEGATABLE },
	{ 'q', "quiet", NULL, option_flag, FIELD(quiet), "say nothing but errors" },
};

const struct option_group rewrite_option_group = { "Output", specs, ARRAY_SIZE(specs) };

/* A handler, since a rewrite spends its time blocked on its input and its output. */
static char unfinished_path[PATH_MAX];

static void remove_and_die(int number)
{
	unlink(unfinished_path);
	signal(number, SIG_DFL);
	raise(number);
}

static void remove_on_signal(const char *path)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };

	snprintf(unfinished_path, sizeof(unfinished_path), "%s", path);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (signal(numbers[i], remove_and_die) == SIG_IGN)
			signal(numbers[i], SIG_IGN);
}

static int refuse_own_input(const struct rewrite *rewrite, const char *output, struct error *err)
{
	struct stat in, out;
	bool exists =
		(strcmp(output, "-") == 0 ? fstat(STDOUT_FILENO, &out) : stat(output, &out)) == 0;

	if (!exists || fstat(reader_fd(rewrite->reader), &in) < 0 || !S_ISREG(in.st_mode) ||
	    in.st_dev != out.st_dev || in.st_ino != out.st_ino)
		return 0;

	int rc = error_usage(err, "%s is the input, which is never changed", output);

	error_hint(err, "give -o another name");
	return rc;
}

static int refuse_unsupported(const struct capture *capture, const char *verb, struct error *err)
{
	if (features_has(&capture->features, FEATURE_AUXTRACE))
		return error_plain(err, ENOTSUP, "cannot %s %s: AUX traces are not supported", verb,
				   capture->name);
	if (capture->attrs_cut)
		return error_plain(
			err, ENOTSUP,
			"cannot %s %s: attrs that use more than %d bytes are not supported", verb,
			capture->name, ATTR_SIZE_MAX);
	return 0;
}

int rewrite_open(struct rewrite *rewrite, const struct rewrite_options *options, int argc,
		 char **argv, int first, unsigned flags, struct error *err)
{
	const char *input = NULL;

	TRY(options_one_file(argc, argv, first, NULL, &input, err));
	if (!options->output)
		return error_usage(err, "name the output with -o OUT");
	if (options->quiet)
		say_set_level(SAY_QUIET);
	TRY(input_open(input, flags, &rewrite->reader, err));
	rewrite->capture = reader_capture(rewrite->reader);
	rewrite->compression = options->compression;
	TRY(refuse_unsupported(rewrite->capture, argv[0], err));
	TRY(refuse_own_input(rewrite, options->output, err));
	TRY(outfile_open(&rewrite->out, options->output, 0600, err));
	if (isatty(rewrite->out.fd))
		return error_usage(err, "will not write a capture to a terminal");
	if (rewrite->out.temporary)
		remove_on_signal(rewrite->out.temporary);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return 0;
}

/* The entry is the record, with no type and with its path padded on its own. */
static void add_id_entry(struct buf *body, const struct perf_event_header *record, const char *path)
{
	size_t fixed = (size_t)(path - (const char *)record);
	size_t length = strnlen(path, PATH_MAX - 1);
	size_t padded = align_up(length + 1, 8);
	struct perf_event_header header = { 0, record->misc, (uint16_t)(fixed + padded) };

	buf_add(body, &header, sizeof(header));
	buf_add(body, record + 1, fixed - sizeof(header) + length);
	buf_add_zeros(body, padded - length);
}

/* A pipe carries build ids as records, and a file as a feature. */
static bool moves_to_feature(struct rewrite *rewrite, const struct perf_event_header *record)
{
	struct features *features = &rewrite->capture->features;
	struct feature_cursor cursor = { (const uint8_t *)record, record->size };
	struct feature_build_id entry;

	if (record->type != RECORD_HEADER_BUILD_ID || !rewrite->capture->pipe ||
	    !rewrite->out.temporary || !feature_take_build_id(&cursor, &entry))
		return false;
	if (!features_has(features, FEATURE_BUILD_ID))
		features_begin(features, FEATURE_BUILD_ID);
	add_id_entry(&features->bodies[FEATURE_BUILD_ID], record, entry.path);
	return true;
}

/* FINISHED_INIT holds nothing, and is fatal to perf before 6.0. */
static int filter_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct rewrite *rewrite = CONTAINER_OF(stage, struct rewrite, filter);
	const struct perf_event_header *record = data, *end = record_at(data, size);
	const char *unsent = data;

	while (record < end) {
		if (record->type < RECORD_USER_FIRST) {
			record = record_run_end(record, end);
			continue;
		}
		if (record->type == RECORD_FINISHED_INIT || moves_to_feature(rewrite, record)) {
			TRY(stage_records(stage->next, unsent,
					  (size_t)((const char *)record - unsent), err));
			unsent = (const char *)record + record->size;
		}
		record = record_at(record, record->size);
	}
	return stage_records(stage->next, unsent, (size_t)((const char *)end - unsent), err);
}

static const struct stage_ops filter_ops = { .records = filter_records };

static int compression_level(const struct rewrite *rewrite)
{
	const struct compression_feature *input =
		features_body(&rewrite->capture->features, FEATURE_COMPRESSED, sizeof(*input));

	if (rewrite->compression.given)
		return rewrite->compression.level;
	return input ? (int)MIN(MAX(input->level, 1), 22) : 0;
}

int rewrite_begin(struct rewrite *rewrite, const struct schema *schema, struct error *err)
{
	struct capture *capture = rewrite->capture;
	struct writer_options options = { .pipe = !rewrite->out.temporary,
					  .compression = compression_level(rewrite),
					  .offline = true };

	TRY(loop_new(LOOP_AUTO, &rewrite->loop, err));
	TRY(writer_new(rewrite->loop, schema ?: &capture->schema, &capture->features, &options,
		       &rewrite->writer, err));
	TRY(writer_attach(rewrite->writer, rewrite->out.fd, rewrite->out.path, err));
	rewrite->filter = (struct stage){ &filter_ops, writer_stage(rewrite->writer) };
	rewrite->first = &rewrite->filter;
	rewrite->next_progress_ns = clock_ns(CLOCK_MONOTONIC_COARSE);
	for (unsigned bit = 0; options.pipe && bit < FEATURE_BITS; bit++)
		if (bit < PIPE_FEATURE_END ? writer_features_left_out(rewrite->writer) >> bit & 1
					   : features_has(&capture->features, bit))
			notice("the pipe format has no room for the feature %s, which is left out",
			       feature_name(bit).text);
	/* A pipe has no need of this feature, and a file does. */
	for (size_t i = 0; capture->pipe && !options.pipe && i < capture->schema.count; i++)
		if (capture->schema.events[i]->attr.perf.sample_type & PERF_SAMPLE_BRANCH_STACK)
			features_begin(&capture->features, FEATURE_BRANCH_STACK);
	return 0;
}

static void show_progress(struct rewrite *rewrite)
{
	const struct capture *capture = rewrite->capture;
	uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);
	uint64_t done = reader_offset(rewrite->reader);

	if (now < rewrite->next_progress_ns)
		return;
	rewrite->next_progress_ns = now + PROGRESS_INTERVAL_NS;
	if (capture->seekable)
		say_status("%.0f%% of %s read, %s written",
			   100 * (double)done / (double)capture->size,
			   format_size(capture->size).text,
			   format_size(writer_size(rewrite->writer)).text);
	else
		say_status("%s read, %s written", format_size(done).text,
			   format_size(writer_size(rewrite->writer)).text);
}

int rewrite_feed(struct rewrite *rewrite, struct error *err)
{
	int rc;

	while ((rc = reader_feed(rewrite->reader, rewrite->first, err)) > 0)
		show_progress(rewrite);
	return rc;
}

int rewrite_commit(struct rewrite *rewrite, struct error *err)
{
	TRY(stage_flush(rewrite->first, err));
	TRY(writer_finish(rewrite->writer, err));
	TRY(writer_wait(rewrite->writer, err));
	say_status_clear();
	return outfile_commit(&rewrite->out, err);
}

void rewrite_done(struct rewrite *rewrite)
{
	stage_free_chain(rewrite->first);
	writer_free(rewrite->writer);
	loop_free(rewrite->loop);
	outfile_done(&rewrite->out);
	reader_free(rewrite->reader);
}
