#include "recorder/output/keeper.h"

#include <string.h>

#include "common/notice.h"

#define for_each_in(type, item, buffer)                       \
	for (const type *item = (const type *)(buffer)->data; \
	     item && (const uint8_t *)item < (buffer)->data + (buffer)->size; item++)

int keeper_open(struct keeper *keeper, const char *output_path, struct error *err)
{
	const struct output_options *options = keeper->options;

	inventory_done(&keeper->inventory);
	keeper->retention.inventory = &keeper->inventory;
	keeper->retention.max_files = options->max_files;
	keeper->retention.max_total = options->max_total;
	if (!output_options_segmented(options) && !options->timestamp_name)
		return 0;
	if (!options->max_files && !options->max_total && !options->hook && !options->ship &&
	    !options->measures_disk)
		return 0;
	return inventory_open(&keeper->inventory, output_path, options->ship, err);
}

void keeper_done(struct keeper *keeper)
{
	inventory_done(&keeper->inventory);
	retention_done(&keeper->retention);
	buf_done(&keeper->news);
	buf_done(&keeper->news_taken);
}

/* A network filesystem may refuse one write for the failure of an earlier one, whose data is gone.
 */
bool keeper_can_make_room(const struct keeper *keeper)
{
	return (keeper->options->max_files || keeper->options->max_total) &&
	       !keeper->inventory.remote;
}

static void add_news(struct keeper *keeper, const char *path, struct segment_news news)
{
	news.stamp = keeper_has_work(keeper) ? inventory_stamp(&keeper->inventory, path) : 0;
	if (!news.stamp)
		return;
	buf_add(&keeper->news, &news, sizeof(news));
	if (keeper->news.failed)
		notice("out of memory, so lrec may lose track of %s", path);
}

void keeper_file_finished(struct keeper *keeper, const char *path)
{
	add_news(keeper, path, (struct segment_news){ .what = NEWS_WRITTEN });
	if (!keeper->options->ship)
		hooks_add(keeper->hooks, path);
}

void keeper_hook_ended(struct keeper *keeper, const char *path, bool succeeded)
{
	add_news(keeper, path,
		 (struct segment_news){ .what = succeeded ? NEWS_SHIPPED : NEWS_NOT_SHIPPED });
}

void keeper_begin(struct keeper *keeper)
{
	const char *running = keeper->hooks->running_path;

	buf_add(&keeper->news_taken, keeper->news.data, keeper->news.size);
	if (!keeper->news_taken.failed)
		buf_clear(&keeper->news);
	keeper->retention.in_use =
		keeper->options->ship && running ? inventory_stamp(&keeper->inventory, running) : 0;
	keeper->failure.code = 0;
}

/* One that failed goes to the back, so that it cannot hold up the rest. */
static void pass_over(struct keeper *keeper, const struct stored_segment *segment)
{
	const struct stored_segment *next =
		segment && segment->unshipped ? TAILQ_NEXT(segment, by_age) : NULL;

	keeper->next_to_ship = next ? next->stamp : 0;
}

static void take_news(struct keeper *keeper, const struct segment_news *news)
{
	struct inventory *inventory = &keeper->inventory;
	struct stored_segment *segment = inventory_find(inventory, news->stamp);

	if (news->what == NEWS_WRITTEN) {
		retention_add(&keeper->retention, news->stamp);
		if (segment && keeper->options->hook)
			inventory_set_unshipped(inventory, segment, true);
		return;
	}
	pass_over(keeper, segment);
	if (news->what != NEWS_SHIPPED || !segment)
		return;
	inventory_set_unshipped(inventory, segment, false);

	int rc = inventory->uses_marks ? inventory_mark(inventory, news->stamp) : 0;

	if (rc < 0) {
		keeper->unmarked = news->stamp;
		keeper->unmarked_cause = -rc;
	}
}

static bool has_hook_news(const struct buf *list, uint64_t stamp, bool only_success)
{
	for_each_in(struct segment_news, news,
		    list) if (news->stamp == stamp &&
			      (news->what == NEWS_SHIPPED ||
			       (!only_success && news->what != NEWS_WRITTEN))) return true;
	return false;
}

/* The news is taken once, though it is kept until keeper_end(). */
static void catch_up(struct keeper *keeper)
{
	inventory_refresh(&keeper->inventory, &keeper->failure);
	for_each_in(struct segment_news, news, &keeper->news_taken) if (!keeper->caught_up)
		take_news(keeper, news);
	keeper->caught_up = true;
}

void keeper_tidy(struct keeper *keeper)
{
	if (!keeper_has_work(keeper))
		return;
	catch_up(keeper);
	retention_apply(&keeper->retention, &keeper->failure);
}

bool keeper_make_room(struct keeper *keeper)
{
	if (!keeper_has_work(keeper))
		return false;
	catch_up(keeper);
	return retention_make_room(&keeper->retention);
}

static void report_deletion(struct keeper *keeper, const struct deletion *deletion)
{
	struct segment_path path = inventory_path(&keeper->inventory, deletion->stamp);
	const char *hook = hooks_forget(keeper->hooks, path.text);

	keeper->figures.deleted++;
	keeper->figures.deleted_for_room += deletion->for_room;
	if (deletion->for_room)
		notice("the disk is full, so the old segment %s was deleted", path.text);
	else
		notice_verbose("deleted %s", path.text);
	/* Its hook may have succeeded while the worker was at it. */
	if (!deletion->unshipped || has_hook_news(&keeper->news, deletion->stamp, true))
		return;
	keeper->figures.deleted_unshipped++;
	if (keeper->options->ship)
		notice("%s was deleted before it was shipped", path.text);
	else
		notice("%s was deleted before its hook %s", path.text, hook ?: "had succeeded");
}

/* A command that ships a segment may remove it too. */
static void report_vanished(struct keeper *keeper, uint64_t stamp)
{
	struct segment_path path = inventory_path(&keeper->inventory, stamp);
	const char *running = keeper->hooks->running_path;

	if (!keeper->options->ship || (running && strcmp(running, path.text) == 0) ||
	    has_hook_news(&keeper->news, stamp, false) ||
	    has_hook_news(&keeper->news_taken, stamp, true))
		return;
	hooks_forget(keeper->hooks, path.text);
	notice("%s is gone before it was shipped, and not by lrec's doing", path.text);
}

static void take_figures(struct keeper *keeper)
{
	const struct inventory *inventory = &keeper->inventory;
	const struct stored_segment *oldest = TAILQ_FIRST(&inventory->unshipped);
	struct segment_figures *figures = &keeper->figures;

	figures->count = inventory->by_stamp.count;
	figures->bytes = inventory->bytes;
	figures->unshipped = inventory->unshipped_count;
	figures->oldest_unshipped_ns = oldest ? oldest->modified_ns : 0;
}

static void ship_next(struct keeper *keeper)
{
	const struct inventory *inventory = &keeper->inventory;
	const struct stored_segment *next = inventory_find(inventory, keeper->next_to_ship);

	if (!next || !next->unshipped)
		next = TAILQ_FIRST(&inventory->unshipped);
	/* With news waiting, the inventory may not know that this one has just been shipped. */
	if (next && !keeper->news.size && !hooks_busy(keeper->hooks))
		hooks_add(keeper->hooks, inventory_path(inventory, next->stamp).text);
}

void keeper_end(struct keeper *keeper, bool may_ship)
{
	/* None of this is a reason to stop recording. */
	if (keeper->failure.code)
		notice("%s", keeper->failure.message);
	if (keeper->unmarked && !keeper->said_unmarked)
		notice("cannot mark %s as shipped: %s; the next lrec will ship it again, and any "
		       "like it",
		       inventory_path(&keeper->inventory, keeper->unmarked).text,
		       strerror(keeper->unmarked_cause));
	keeper->said_unmarked = keeper->unmarked;
	for_each_in(struct deletion, deletion, &keeper->retention.deleted)
		report_deletion(keeper, deletion);
	for_each_in(uint64_t, stamp, &keeper->inventory.vanished) report_vanished(keeper, *stamp);
	buf_clear(&keeper->retention.deleted);
	buf_clear(&keeper->inventory.vanished);
	if (!keeper->caught_up)
		return;
	buf_clear(&keeper->news_taken);
	keeper->caught_up = false;
	take_figures(keeper);
	if (may_ship && keeper->options->ship)
		ship_next(keeper);
}
