/* What sideband.h tells the user. */
#include <linux/capability.h>
#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/privilege.h"
#include "recorder/sideband/sideband_state.h"

#define PATHS_SAID 3
#define PATHS_LISTED 100

void sideband_say_cost(unsigned written)
{
	static const char *const costs[SIDEBAND_ALL + 1] = {
		[0] = "no sideband: samples will have no process names or user-space symbols",
		[SIDEBAND_TASK] = "no mmap or comm sideband: samples will have no process names "
				  "or user-space symbols",
		[SIDEBAND_COMM] = "no mmap or task sideband: samples will have no user-space "
				  "symbols, and new threads and forked children no names",
		[SIDEBAND_COMM | SIDEBAND_TASK] =
			"no mmap sideband: samples will have no user-space symbols",
		[SIDEBAND_MMAP] = "no comm or task sideband: samples will have no process names, "
				  "and forked children no symbols until they exec",
		[SIDEBAND_MMAP | SIDEBAND_TASK] =
			"no comm sideband: samples will have no process names",
		[SIDEBAND_MMAP | SIDEBAND_COMM] =
			"no task sideband: new threads will have no names, and forked children "
			"no names or symbols until they exec",
	};

	if (costs[written])
		notice("%s", costs[written]);
}

static const char *cause_text(int error)
{
	if (error == ESTALE)
		return "replaced before it could be opened";
	if (error == ENOENT)
		return "deleted, or in a mount namespace that has gone";
	return error == ETIMEDOUT ? "it took too long" : strerror(error);
}

static void report_images(const struct sideband *sideband)
{
	const struct images *images = build_ids_images(sideband->build_ids);
	struct image_stats stats = images_stats(images);
	size_t said = 0;

	if (stats.unread)
		notice("sampled images that could not be read, whose symbols may be missing or "
		       "wrong: %s",
		       format_count(stats.unread).text);
	hashmap_for_each(slot, &images->by_key) {
		const struct image *image = slot->value;

		if (image_is_unread(image) &&
		    (said++ < PATHS_SAID || notice_wanted(NOTICE_VERBOSE)))
			notice("  %s: %s", image->path, cause_text(image->error));
	}
	if (stats.over_cap)
		notice("images left out of %s, which may not grow past %s: %s; empty it, or raise "
		       "--buildid-cache-size",
		       images->cache->folder, format_size(images->cache->cap).text,
		       format_count(stats.over_cap).text);
	if (stats.uncached)
		notice("images that could not be copied into %s (%s): %s; --buildid-dir moves the "
		       "cache and -N turns it off",
		       images->cache->folder,
		       stats.cache_error == ENOENT ? strerror(ENOENT)
						   : cause_text(stats.cache_error),
		       format_count(stats.uncached).text);
	notice_verbose("sampled images: %s with a build id, %s without; %s copied into the cache",
		       format_count(stats.identified).text, format_count(stats.without_id).text,
		       format_count(stats.cached).text);
}

static size_t count_unreadable(const struct sideband *sideband)
{
	return sideband->unreadable.size / sizeof(uint32_t);
}

static void report_unreadable(const struct sideband *sideband)
{
	const uint32_t *pids = (const uint32_t *)sideband->unreadable.data;
	uint32_t first = 0;
	size_t count = 0;

	for (size_t i = 0; i < count_unreadable(sideband); i++)
		if (!prune_stage_never_sampled(sideband->pruner, pids[i]) && !count++)
			first = pids[i];
	if (count)
		notice("running processes that could not be read, whose samples lack symbols: %s "
		       "(%spid %u)%s",
		       format_count(count).text, count > 1 ? "the first is " : "", first,
		       privilege_permitted(CAP_SYS_PTRACE) ? ""
							   : "; reading them takes CAP_SYS_PTRACE");
}

void sideband_report(const struct sideband *sideband)
{
	struct prune_stats stats = prune_stage_stats(sideband->pruner);

	if (sideband->pruned)
		notice("pruning left out %s of %s sideband records",
		       format_count(stats.left_out).text, format_count(stats.records_in).text);
	if (sideband->pruned && stats.overflows)
		notice("pruning reached its memory cap, and wrote records out early");
	if (sideband->losses)
		notice("sideband was lost, so some samples may have a wrong name or symbol; "
		       "refreshes from /proc: %s",
		       format_count(sideband->refresh.count).text);
	report_unreadable(sideband);
	if (sideband->build_ids)
		report_images(sideband);
}

static json_t *images_summary(const struct images *images)
{
	struct image_stats stats = images_stats(images);
	json_t *paths = json_array();

	hashmap_for_each(slot, &images->by_key) {
		const struct image *image = slot->value;

		if (image_is_unread(image) && json_array_size(paths) < PATHS_LISTED)
			json_array_append_new(paths, json_text(image->path));
	}
	return json_pack("{so so so so so so}", "identified", json_count(stats.identified),
			 "without_id", json_count(stats.without_id), "unread",
			 json_count(stats.unread), "unread_paths", paths, "cached",
			 json_count(stats.cached), "not_cached",
			 json_count(stats.over_cap + stats.uncached));
}

json_t *sideband_summary(const struct sideband *sideband)
{
	struct prune_stats stats = prune_stage_stats(sideband->pruner);

	return json_pack("{sb so so so so so so}", "pruned", sideband->pruned, "records_seen",
			 json_count(stats.records_in), "records_left_out",
			 json_count(sideband->pruned ? stats.left_out : 0), "overflows",
			 json_count(stats.overflows), "refreshes",
			 json_count(sideband->refresh.count), "unreadable_processes",
			 json_count(count_unreadable(sideband)), "images",
			 sideband->build_ids ? images_summary(build_ids_images(sideband->build_ids))
					     : json_null());
}
