/* `lrec prune`: the stages that make a recording small, run on an existing capture. */
#include "common/feature_parse.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/commands/inspect/commands.h"
#include "recorder/commands/inspect/rewrite.h"
#include "recorder/compact/compact.h"
#include "recorder/compact/fields.h"
#include "recorder/derive/deferred.h"
#include "recorder/events/call_graph.h"
#include "recorder/events/input.h"
#include "recorder/options/groups.h"
#include "recorder/sideband/prune.h"
#include "recorder/stacks/trim.h"
#include "recorder/stacks/unwind_report.h"
#include "writer/version.h"

struct prune_options {
	struct rewrite_options rewrite;
	bool no_trim, unwind;
	uint64_t compact_ns;
	const char *buildid_dir;
};

#define FIELD(member) offsetof(struct prune_options, member)

static const struct option_spec stack_specs[] = {
	{ 0, "unwind", NULL, option_flag, FIELD(unwind),
	  "turn the stacks of --call-graph dwarf into call chains" },
	{ 0, "buildid-dir", "DIR", option_text, FIELD(buildid_dir),
	  "the build-id cache, for --unwind (default: ~/.debug)" },
	{ 0, "compact", "[INTERVAL]", option_compact, FIELD(compact_ns),
	  "fold the equal stacks of each interval (10s) into one sample; implies -z",
	  OPTION_NEGATABLE },
	{ 0, "no-trim", NULL, option_flag, FIELD(no_trim), "keep the padding after each stack" },
};

static const struct option_group stack_group = { "Stacks", stack_specs, ARRAY_SIZE(stack_specs) };

static const struct option_section sections[] = {
	{ &rewrite_option_group, FIELD(rewrite) },
	{ &stack_group, 0 },
};

static const struct option_table table = {
	.command = "lrec prune",
	.synopsis = "FILE -o OUT [OPTIONS]",
	.about = "Copies a capture, lrec's or perf's, without the names and mappings "
		 "that no sample needs, or the padding after its stacks. Every sample resolves as "
		 "before, and all features are kept. "
		 "FILE is never changed; - is standard input.",
	.sections = sections,
	.section_count = ARRAY_SIZE(sections),
};

/* The stages that are in use, kept for their figures. The rewrite owns them. */
struct chain {
	struct stage *joiner, *unwinder, *trimmer, *pruner, *compactor;
	bool was_compact;
};

/* These are made before the writer, which needs their schema, and join the chain after it. */
static void chain_done(struct chain *chain)
{
	if (chain->unwinder && !chain->unwinder->next)
		stage_free_chain(chain->unwinder);
	if (chain->compactor && !chain->compactor->next)
		stage_free_chain(chain->compactor);
}

static void join(struct rewrite *rewrite, struct stage *stage)
{
	stage->next = rewrite->first;
	rewrite->first = stage;
}

static int make_unwinder(struct capture *capture, const struct prune_options *options,
			 struct chain *chain, struct error *err)
{
	if (!schema_can_unwind(&capture->schema)) {
		int rc = error_plain(err, EINVAL, "%s has no stacks to unwind", capture->name);

		error_hint(err, "they are recorded with --call-graph dwarf; leave out --unwind");
		return rc;
	}
	version_add_word(&capture->features, "unwound");
	return unwind_stage_new(capture, options->buildid_dir, &chain->unwinder, err);
}

/* Folding leaves nothing to prune or trim. */
static int add_compactor(struct rewrite *rewrite, const struct prune_options *options,
			 const struct schema *schema, struct chain *chain, struct error *err)
{
	struct features *features = &rewrite->capture->features;
	bool unwound = features_version_has(features, "unwound");
	struct compact_setup setup = { .schema = schema,
				       .ignored_fields = unwound ? FIELDS_OF_DWARF : 0,
				       .interval_ns = options->compact_ns,
				       .stacks_cap = COMPACT_STACKS_CAP };
	uint64_t fields = 0;

	TRY(compact_stage_new(&setup, &chain->compactor, err));
	for (size_t i = 0; i < schema->count; i++)
		fields |= schema->events[i]->attr.perf.sample_type;
	if (fields & setup.ignored_fields)
		notice("the data addresses that --call-graph dwarf brings are left out");
	version_add_word(features, "pruned");
	version_add_word(features, "compact");
	TRY(rewrite_begin(rewrite, compact_stage_schema(chain->compactor), err));
	join(rewrite, chain->compactor);
	return 0;
}

static int add_pruner(struct rewrite *rewrite, const struct prune_options *options,
		      const struct schema *schema, struct chain *chain, struct error *err)
{
	bool trims = !options->no_trim && schema_has_stacks(schema);
	const char *refusal = prune_refusal(schema);

	if (refusal)
		notice("all sideband is kept, because %s", refusal);
	else
		version_add_word(&rewrite->capture->features, "pruned");
	if (trims)
		version_add_word(&rewrite->capture->features, "trimmed");
	TRY(rewrite_begin(rewrite, schema, err));
	if (!refusal) {
		TRY(prune_stage_new(schema, rewrite->first, &chain->pruner, err));
		rewrite->first = chain->pruner;
	}
	if (trims) {
		TRY(trim_stage_new(schema, rewrite->first, &chain->trimmer, err));
		rewrite->first = chain->trimmer;
	}
	return 0;
}

/* Marks VERSION, makes the writer, and then adds the stages from the last to the first. */
static int build_chain(struct rewrite *rewrite, const struct prune_options *options,
		       struct chain *chain, struct error *err)
{
	chain->was_compact = features_version_has(&rewrite->capture->features, "compact");
	bool defers = schema_defers(&rewrite->capture->schema);

	for (size_t i = 0; i < rewrite->capture->schema.count; i++)
		attr_show_joined(&rewrite->capture->schema.events[i]->attr);
	if (options->unwind)
		TRY(make_unwinder(rewrite->capture, options, chain, err));

	const struct schema *schema =
		chain->unwinder ? unwind_stage_schema(chain->unwinder) : &rewrite->capture->schema;

	TRY((options->compact_ns ? add_compactor : add_pruner)(rewrite, options, schema, chain,
							       err));
	if (chain->unwinder)
		join(rewrite, chain->unwinder);
	if (defers) {
		TRY(deferred_stage_new(&rewrite->capture->schema, 0, &chain->joiner, err));
		join(rewrite, chain->joiner);
	}
	return 0;
}

static void report(const struct rewrite *rewrite, const struct chain *chain, const char *output)
{
	const struct tally *tally = writer_tally(rewrite->writer);
	struct prune_stats stats =
		chain->pruner ? prune_stage_stats(chain->pruner) : (struct prune_stats){ 0 };
	char pruned[128] = "";

	input_say_unread(rewrite->capture);
	if (stats.overflows)
		notice("pruning reached its memory cap, so some sideband was kept that no sample "
		       "needs");
	if (!chain->compactor)
		snprintf(pruned, sizeof(pruned), "; left out %s of %s sideband records",
			 format_count(stats.left_out).text, format_count(stats.records_in).text);
	notice("wrote %s: %s from %s, with %s %ssamples%s", output,
	       format_size(writer_size(rewrite->writer)).text,
	       format_size(rewrite->capture->size).text,
	       format_count(tally->types[PERF_RECORD_SAMPLE].count).text,
	       chain->compactor || chain->was_compact ? "folded " : "", pruned);
	if (chain->compactor)
		compact_report(compact_stage_stats(chain->compactor), chain->was_compact);
	if (chain->joiner)
		deferred_report(deferred_stage_stats(chain->joiner));
	if (chain->trimmer)
		trim_report(trim_stage_stats(chain->trimmer));
	if (chain->unwinder)
		unwind_report(unwind_stage_stats(chain->unwinder), "dwarf");
}

int prune_main(int argc, char **argv, struct error *err)
{
	AUTO(rewrite_done) struct rewrite rewrite = REWRITE_INIT;
	struct prune_options options = { 0 };
	AUTO(chain_done) struct chain chain = { 0 };
	int first = 0;
	int rc = options_parse(&table, &options, argc, argv, &first, err);

	if (rc != 0)
		return MIN(rc, 0);
	compression_follow_compact(&options.rewrite.compression, options.compact_ns);
	TRY(rewrite_open(&rewrite, &options.rewrite, argc, argv, first, 0, err));
	TRY(build_chain(&rewrite, &options, &chain, err));
	TRY(rewrite_feed(&rewrite, err));
	TRY(rewrite_commit(&rewrite, err));
	report(&rewrite, &chain, options.rewrite.output);
	return 0;
}
