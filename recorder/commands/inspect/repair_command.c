/* `lrec repair`: a finished file from the whole records of a cut one. */
#include <inttypes.h>

#include "common/feature_parse.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/commands/inspect/assume.h"
#include "recorder/commands/inspect/commands.h"
#include "recorder/commands/inspect/recovery.h"
#include "recorder/commands/inspect/rewrite.h"
#include "recorder/events/input.h"
#include "recorder/options/groups.h"

static const struct option_section sections[] = { { &rewrite_option_group, 0 } };
static const struct option_table table = {
	.command = "lrec repair",
	.synopsis = "FILE -o OUT [OPTIONS]",
	.about = "Recovers every whole record from a capture that was cut short, lrec's or perf's, "
		 "and says what it had to assume. FILE is never changed; - is standard input.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
};

static void say_features(const struct capture *capture, const struct recovery *recovery)
{
	if (recovery->source == FEATURES_FROM_SPARE)
		notice("took the features from the spare copy of the last checkpoint");
	else if (recovery->source == FEATURES_FROM_LATER_TABLE)
		notice("took the features from a table that the header did not yet point to");
	else if (capture->table == TABLE_CUT)
		notice("the file ends among its features; those before the cut are kept");
	else if (capture->table != TABLE_WHOLE)
		notice("the features are lost, so readers will take symbols from the files that "
		       "are "
		       "at the recorded paths now");
}

static void report(const struct rewrite *rewrite, const struct recovery *recovery,
		   const char *output)
{
	const struct tally *tally = writer_tally(rewrite->writer);

	input_say_appendix(rewrite->capture);
	if (recovery->skipped)
		notice("skipped %s bytes from offset %" PRIu64
		       " on; the records that belong there are lost, and names may be lost with "
		       "them",
		       format_count(recovery->skipped).text, recovery->first_skip);
	if (recovery->tail)
		notice("the last %s bytes are not a whole record",
		       format_count(recovery->tail).text);
	if (rewrite->capture->undecoded_bytes)
		notice("skipped %s bytes of compressed data that cannot be decoded without the "
		       "rest",
		       format_count(rewrite->capture->undecoded_bytes).text);
	notice("wrote %s: %s, with %s %ssamples", output,
	       format_size(writer_size(rewrite->writer)).text,
	       format_count(tally->types[PERF_RECORD_SAMPLE].count).text,
	       features_version_has(&rewrite->capture->features, "compact") ? "folded " : "");
}

static int copy_stretches(struct rewrite *rewrite, const struct recovery *recovery,
			  struct error *err)
{
	if (recovery->compressed && !rewrite->compression.given &&
	    !features_has(&rewrite->capture->features, FEATURE_COMPRESSED))
		rewrite->compression = (struct compression_choice){ true, 1 };
	TRY(rewrite_begin(rewrite, NULL, err));
	for (size_t i = 0; i < recovery->count; i++) {
		reader_seek(rewrite->reader, recovery->stretches[i]);
		TRY(rewrite_feed(rewrite, err));
	}
	return rewrite_commit(rewrite, err);
}

int repair_main(int argc, char **argv, struct error *err)
{
	AUTO(rewrite_done) struct rewrite rewrite = REWRITE_INIT;
	AUTO(recovery_done) struct recovery recovery = { 0 };
	struct rewrite_options options = { 0 };
	int first = 0;
	int rc = options_parse(&table, &options, argc, argv, &first, err);

	if (rc != 0)
		return MIN(rc, 0);
	TRY(rewrite_open(&rewrite, &options, argc, argv, first, READER_SALVAGE, err));
	TRY(recovery_find(&recovery, rewrite.reader, err));
	if (!recovery.count)
		return error_plain(err, ENODATA,
				   "%s holds no whole record after offset %" PRIu64
				   ", so there is nothing to recover",
				   rewrite.capture->name, rewrite.capture->data.offset);
	say_features(rewrite.capture, &recovery);
	TRY(assume_features(rewrite.capture, recovery.cpu_count, err));
	TRY(copy_stretches(&rewrite, &recovery, err));
	report(&rewrite, &recovery, options.output);
	return 0;
}
