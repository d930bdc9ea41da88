#include "recorder/stacks/unwind_report.h"

#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/stacks/broken.h"

#define FILES_SAID 3

static const struct {
	const char *key, *text;
} ends[WALK_END_COUNT] = {
	[WALK_ROOT] = { "root" },
	[WALK_SHORT] = { "copy_too_short", "the copy of the stack was too short" },
	[WALK_SHALLOW] = { "shallow_copy", "stacks grew while lrec was copying less of each" },
	[WALK_UNCOPIED] = { "not_copied",
			    "the rest of the stack was not in memory, or was another stack" },
	[WALK_IN_EXEC] = { "in_exec", "the process was in exec, and had no stack" },
	[WALK_UNMAPPED] = { "no_mapping", "an address was in no known mapping of code" },
	[WALK_MAPPINGS_DROPPED] = { "mappings_dropped", "there were too many mappings to keep, and "
							"their process's were dropped" },
	[WALK_UNREADABLE] = { "unreadable_file", "a file could not be read" },
	[WALK_NO_RULE] = { "no_cfi", "code had neither CFI nor a frame pointer" },
	[WALK_BAD_RULE] = { "bad_cfi", "the CFI could not be followed, or was past lrec's limits" },
	[WALK_32_BIT] = { "32_bit", "32-bit programs are not unwound" },
	[WALK_TOO_DEEP] = { "too_deep", "the stack had more frames than a chain may" },
	[WALK_OVERLOAD] = { "overload",
			    "unwinding was cut short to keep up; sample less often to avoid that" },
};

/* Rounded down, so that only all is 100%. */
static double percent(uint64_t part, uint64_t whole)
{
	return (double)(uint64_t)(1000.0 * (double)part / (double)whole) / 10;
}

uint32_t unwind_suggested_size(const struct unwind_stats *stats)
{
	return stats->ends[WALK_SHORT] ? larger_copy_size(stats->short_size) : 0;
}

static const char *cause_text(int error)
{
	if (error == ESTALE)
		return "it is no longer the file that ran";
	if (error == EFBIG)
		return "its CFI is too large";
	if (error == EBADMSG)
		return "its CFI is broken";
	return error == ENOENT ? "deleted, or in a mount namespace that has gone" : strerror(error);
}

static void say_details(const struct unwind_stats *stats, enum walk_end end, const char *mode)
{
	const struct cfi_store_stats *files = stats->files;
	size_t said = notice_wanted(NOTICE_VERBOSE) ? UNREADABLE_NAMED : FILES_SAID;

	if (end == WALK_SHORT && unwind_suggested_size(stats))
		notice("    record with --call-graph %s,%u", mode, unwind_suggested_size(stats));
	else if (end == WALK_SHORT)
		notice("    " ADVICE_PAST_LARGEST_COPY);
	else if (end == WALK_SHALLOW)
		notice("    it has copied all since; to do so throughout, record with --call-graph "
		       "%s,%u",
		       mode, stats->short_size);
	for (size_t i = 0; end == WALK_UNREADABLE && i < MIN(files->unreadable_count, said); i++)
		notice("    %s: %s", files->unreadable[i].path,
		       cause_text(files->unreadable[i].error));
}

void unwind_report_sleepers(const struct unwind_stats *stats)
{
	if (stats->stacks > stats->ends[WALK_ROOT])
		notice("of %s stacks of threads that were found asleep, %s lack their outer "
		       "callers",
		       format_count(stats->stacks).text,
		       format_count(stats->stacks - stats->ends[WALK_ROOT]).text);
}

void unwind_report(const struct unwind_stats *stats, const char *mode)
{
	if (!stats->stacks)
		return;
	notice("unwound %s stack%s; %.1f%% reached their root", format_count(stats->stacks).text,
	       stats->stacks == 1 ? "" : "s", percent(stats->ends[WALK_ROOT], stats->stacks));
	for (enum walk_end end = WALK_ROOT + 1; end < WALK_END_COUNT; end++) {
		if (!stats->ends[end])
			continue;
		notice("  %s ended early: %s", format_count(stats->ends[end]).text, ends[end].text);
		say_details(stats, end, mode);
	}
	if (stats->precise)
		notice("  %s are of a precise event, so they may end early or have wrong "
		       "callers: record with -e cycles, without :p or :P",
		       format_count(stats->precise).text);
	if (stats->workers > 1)
		notice("  up to %zu threads shared the unwinding", stats->workers);
	notice_verbose("read the CFI of %s files, and dropped that of %s to stay within %s",
		       format_count(stats->files->files_read).text,
		       format_count(stats->files->evictions).text, format_size(CFI_STORE_CAP).text);
}

json_t *unwind_summary(const struct unwind_stats *stats)
{
	json_t *counts = json_object(), *paths = json_array();
	uint32_t size = unwind_suggested_size(stats);

	for (enum walk_end end = WALK_ROOT; end < WALK_END_COUNT; end++)
		json_object_set_new(counts, ends[end].key, json_count(stats->ends[end]));
	for (size_t i = 0; stats->ends[WALK_UNREADABLE] && i < stats->files->unreadable_count; i++)
		json_array_append_new(paths, json_text(stats->files->unreadable[i].path));
	return JSON_OBJECT({ "stacks", json_count(stats->stacks) },
			   { "frames", json_count(stats->frames) },
			   { "without_registers", json_count(stats->without_registers) },
			   { "precise", json_count(stats->precise) }, { "ended_by", counts },
			   { "shallow_copies", json_count(stats->shallow) },
			   { "suggested_size", size ? json_count(size) : json_null() },
			   { "workers", json_count(stats->workers) },
			   { "files_read", json_count(stats->files->files_read) },
			   { "unreadable_paths", paths }, );
}
