#include "recorder/profile/advice.h"

#include <string.h>

#include "common/units.h"
#include "recorder/stacks/broken.h"

/* Lower than the recorder's bar, since here the figures that are wrong are about to be read. */
#define SAMPLES_LEAST 20
#define PERCENT_LEAST 10

static const struct runtime *const without_names[FLAW_COUNT] = {
	[FLAW_JAVA_NAMES] = &runtime_java,
	[FLAW_NODE_NAMES] = &runtime_node,
	[FLAW_PYTHON_NAMES] = &runtime_python,
};

/* With names, which chain_judge() lacks, a chain can be judged by its far end: a whole one has the
 * start of a thread. One that is as deep as the kernel allows, or whose last caller has no name,
 * may be whole too. */
static bool ends_early(const struct frame_source *source, const struct chain_facts *facts)
{
	size_t deepest = source->attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH;
	bool may_be_root = facts->user_frames > 1 &&
			   (facts->outermost & (FRAME_UNNAMED | FRAME_GENERATED)) == FRAME_UNNAMED;

	return facts->user_frames && !(facts->any & FRAME_ROOT) && !may_be_root &&
	       source->sample->chain_length <= deepest;
}

/* A process that was attached to may have no frame in its runtime's file. */
static const struct runtime *runtime_of(const struct process *process)
{
	const struct frame_notes *notes = process_notes(process);

	if (notes->runtime)
		return notes->runtime;
	return strcmp(process->leader.name, "java") ? runtime_of_file(process->leader.name)
						    : &runtime_java;
}

/* Finds the file that has most of them, if one has, in one word of memory (Boyer and Moore). */
static void blame(struct flaws *flaws, const char *file)
{
	if (!flaws->file_lead)
		flaws->file = file;
	if (flaws->file == file || !strcmp(flaws->file, file))
		flaws->file_lead++;
	else
		flaws->file_lead--;
}

static void judge_names(struct resolver *resolver, const struct process *process,
			const struct runtime *runtime, const struct chain_facts *facts)
{
	uint64_t *samples = resolver->profile->flaws.samples;
	bool interpreted = facts->script & FRAME_INTERPRETER;
	bool unlisted =
		(facts->script & FRAME_UNNAMED) || (interpreted && !(facts->any & FRAME_GENERATED));

	if (unlisted && !resolver_has_jit_map(resolver, process))
		for (enum flaw flaw = 0; flaw < FLAW_COUNT; flaw++)
			samples[flaw] += without_names[flaw] == runtime;
	else if (interpreted && runtime == &runtime_node)
		samples[FLAW_NODE_FRAMES]++;
}

void advice_judge(struct resolver *resolver, const struct frame_source *source,
		  const struct chain_facts *facts)
{
	struct flaws *flaws = &resolver->profile->flaws;

	flaws->judged++;
	if (!source->process || !source->process->space || resolver->failed ||
	    resolver->labels->failed)
		return;

	const struct runtime *runtime = facts->script ? runtime_of(source->process) : NULL;

	flaws->samples[FLAW_REUSED_ADDRESS] += !!(facts->any & FRAME_REUSED);
	if (runtime)
		judge_names(resolver, source->process, runtime, facts);
	if (!ends_early(source, facts))
		return;
	if (runtime == &runtime_java && (facts->outermost & FRAME_GENERATED)) {
		flaws->samples[FLAW_JAVA_FRAMES]++;
	} else if (!source->unwound) {
		flaws->samples[FLAW_FRAME_POINTERS]++;
		blame(flaws, label_at(resolver->labels, facts->outermost_label)->detail);
	}
}

static void describe(struct buf *out, const struct flaws *flaws, enum flaw flaw)
{
	switch (flaw) {
	case FLAW_FRAME_POINTERS:
		buf_printf(
			out,
			"have call chains that end in code without frame pointers, such as %s, so "
			"outer functions have too low a Total; record with --call-graph unwind",
			flaws->file);
		break;
	case FLAW_JAVA_FRAMES:
		buf_printf(out,
			   "have call chains that end in Java's compiled code, so outer methods "
			   "have too low a Total; run it with %s",
			   runtime_java.for_stacks);
		break;
	case FLAW_NODE_FRAMES:
		buf_printf(out, "show Node's interpreter in place of the function that it ran; run "
				"it with --interpreted-frames-native-stack");
		break;
	case FLAW_REUSED_ADDRESS:
		buf_printf(out, "have an address that a JIT map lists for several functions; it "
				"has no times, so they are shown as the last. A jitdump has: "
				"record with -k 1, and use perf inject --jit");
		break;
	default:
		buf_printf(out,
			   "lack the names of %s functions, since there is no /tmp/perf-PID.map; "
			   "run it with %s",
			   without_names[flaw]->name, without_names[flaw]->for_names);
	}
}

void advise(struct profile *profile)
{
	const struct flaws *flaws = &profile->flaws;

	for (enum flaw flaw = 0; flaw < FLAW_COUNT; flaw++) {
		double percent = percent_of((double)flaws->samples[flaw], flaws->judged);
		AUTO(buf_done) struct buf text = { 0 };

		/* A name that may be wrong is worse than one that is missing. */
		if (flaw == FLAW_REUSED_ADDRESS
			    ? percent < 1
			    : flaws->samples[flaw] < SAMPLES_LEAST || percent < PERCENT_LEAST)
			continue;
		describe(&text, flaws, flaw);
		profile_warn(profile, "%.0f%% of the %ss %s", percent, profile_sample_word(profile),
			     buf_text(&text));
		profile->warnings.failed |= text.failed;
	}
}

void advise_on_unwinding(struct profile *profile, const char *name,
			 const struct unwind_stats *stats)
{
	uint64_t early = stats->stacks - stats->ends[WALK_ROOT] - stats->ends[WALK_IN_EXEC];
	uint64_t too_short = stats->ends[WALK_SHORT];
	uint32_t size = unwind_suggested_size(stats);

	if (percent_of((double)early, stats->stacks) >= 1)
		profile_warn(
			profile,
			"%s of the %s stacks in %s could not be unwound to their root, so outer "
			"functions have too low a Total; lrec prune --unwind says why",
			format_count(early).text, format_count(stats->stacks).text, name);
	if (percent_of((double)too_short, stats->stacks) >= 1 && size)
		profile_warn(profile,
			     "%s stack copies in %s were too short; record with --call-graph "
			     "unwind,%u, or dwarf,%u to keep the copies",
			     format_count(too_short).text, name, size, size);
	else if (percent_of((double)too_short, stats->stacks) >= 1)
		profile_warn(profile,
			     "%s stack copies in %s were too short; " ADVICE_PAST_LARGEST_COPY,
			     format_count(too_short).text, name);
	if (stats->precise)
		profile_warn(profile,
			     "the stacks in %s were copied some instructions after their precise "
			     "samples, so callers may be missing or wrong; record without :p",
			     name);
}
