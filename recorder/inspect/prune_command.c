/* `lrec prune`: the stages that make a recording small, run on an existing capture. */
#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/cli/version.h"
#include "recorder/inspect/commands.h"
#include "recorder/inspect/input.h"
#include "recorder/inspect/rewrite.h"
#include "recorder/sideband/prune.h"

struct prune_options {
	struct rewrite_options rewrite;
};

static const struct option_section sections[] = {
	{ &rewrite_option_group, offsetof(struct prune_options, rewrite) },
};

static const struct option_table table = {
	.command = "lrec prune",
	.synopsis = "FILE -o OUT [OPTIONS]",
	.about = "Copies a capture, lrec's or perf's, without the names and mappings of processes "
		 "that have no sample. Every sample resolves as before, and all features are kept. "
		 "FILE is never changed; - is standard input.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
};

/* The stages that are in use, kept for their figures. The rewrite owns them. */
struct chain {
	struct stage *pruner;
};

/* Marks VERSION, makes the writer, and then adds the stages from the last to the first. A stage
 * that changes samples joins here, and hands rewrite_begin() the schema of its output. */
static int build_chain(struct rewrite *rewrite, struct chain *chain, struct error *err)
{
	const struct schema *schema = &rewrite->capture->schema;
	const char *refusal = prune_refusal(schema);

	if (refusal)
		say("all sideband is kept, because %s", refusal);
	else
		version_add_word(&rewrite->capture->features, "pruned");
	TRY(rewrite_begin(rewrite, NULL, err));
	if (!refusal) {
		TRY(prune_stage_new(schema, rewrite->first, &chain->pruner, err));
		rewrite->first = chain->pruner;
	}
	return 0;
}

static void report(const struct rewrite *rewrite, const struct chain *chain, const char *output)
{
	const struct tally *tally = writer_tally(rewrite->writer);
	struct prune_stats stats =
		chain->pruner ? prune_stage_stats(chain->pruner) : (struct prune_stats){ 0 };

	input_say_unread(rewrite->capture);
	if (stats.overflows)
		say("pruning reached its memory cap, so some sideband was kept that no sample "
		    "needs");
	say("wrote %s: %s from %s, with %s samples; left out %s of %s sideband records", output,
	    format_size(writer_size(rewrite->writer)).text,
	    format_size(rewrite->capture->size).text,
	    format_count(tally->types[PERF_RECORD_SAMPLE].count).text,
	    format_count(stats.left_out).text, format_count(stats.records_in).text);
}

int prune_main(int argc, char **argv, struct error *err)
{
	AUTO(rewrite_done) struct rewrite rewrite = REWRITE_INIT;
	struct prune_options options = { .rewrite.compression = COMPRESSION_AS_INPUT };
	struct chain chain = { 0 };
	int first = 0;
	int rc = options_parse(&table, &options, argc, argv, &first, err);

	if (rc != 0)
		return MIN(rc, 0);
	TRY(rewrite_open(&rewrite, &options.rewrite, argc, argv, first, 0, err));
	TRY(build_chain(&rewrite, &chain, err));
	TRY(rewrite_feed(&rewrite, err));
	TRY(rewrite_commit(&rewrite, err));
	report(&rewrite, &chain, options.rewrite.output);
	return 0;
}
