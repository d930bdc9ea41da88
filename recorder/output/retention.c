#include "recorder/output/retention.h"

#include <string.h>
#include <sys/statvfs.h>

#define FREEING_TRIES 100
#define FREEING_PAUSE_US 10000

/* The segments in the order in which they go. The one last given may be deleted. */
struct deletion_order {
	struct stored_segment *unshipped, *other;
	bool shipped_first;
};

static struct deletion_order deletion_order(const struct inventory *inventory)
{
	return (struct deletion_order){ TAILQ_FIRST(&inventory->unshipped),
					TAILQ_FIRST(&inventory->others), inventory->uses_marks };
}

static struct stored_segment *next_to_go(struct deletion_order *order)
{
	bool other = order->other && (order->shipped_first || !order->unshipped ||
				      segment_is_older(order->other, order->unshipped));
	struct stored_segment **cursor = other ? &order->other : &order->unshipped;
	struct stored_segment *segment = *cursor;

	if (segment)
		*cursor = TAILQ_NEXT(segment, by_age);
	return segment;
}

/* Returns as inventory_delete(). */
static int delete_segment(struct retention *retention, struct stored_segment *segment,
			  bool for_room, struct error *err)
{
	struct deletion deletion = { segment->stamp, segment->unshipped, for_room };
	/* Nothing is deleted that could not be told of. */
	struct deletion *told = buf_extend(&retention->deleted, sizeof(*told));

	if (!told)
		return error_no_memory(err);
	*told = deletion;

	int rc = inventory_delete(retention->inventory, segment);

	if (rc <= 0)
		retention->deleted.size -= sizeof(*told);
	if (rc < 0)
		return error_set(err, -rc, "cannot delete the old segment %s",
				 inventory_path(retention->inventory, deletion.stamp).text);
	return rc;
}

static uint64_t newest_stamp(const struct retention *retention)
{
	struct inventory *inventory = retention->inventory;
	const struct stored_segment *a = TAILQ_LAST(&inventory->unshipped, segment_list);
	const struct stored_segment *b = TAILQ_LAST(&inventory->others, segment_list);
	const struct stored_segment *newest = !a || (b && segment_is_older(a, b)) ? b : a;

	return retention->newest || !newest ? retention->newest : newest->stamp;
}

static int limit_total(struct retention *retention, struct error *err)
{
	struct deletion_order order = deletion_order(retention->inventory);
	uint64_t total = retention->inventory->bytes, newest = newest_stamp(retention);
	struct stored_segment *segment;
	int rc = 0;

	while (total > retention->max_total && (segment = next_to_go(&order))) {
		uint64_t size = segment->size;

		if (segment->stamp == newest)
			continue;
		if (segment->stamp != retention->in_use &&
		    delete_segment(retention, segment, false, err) < 0)
			rc = -err->code;
		else
			total -= size;
	}
	return rc;
}

/* Among all but the last of `own`. */
static size_t first_to_go(const struct inventory *inventory, const uint64_t *own, size_t count)
{
	for (size_t i = 0; inventory->uses_marks && i < count - 1; i++) {
		const struct stored_segment *segment = inventory_find(inventory, own[i]);

		if (!segment || !segment->unshipped)
			return i;
	}
	return 0;
}

static int limit_files(struct retention *retention, struct error *err)
{
	uint64_t *own = (uint64_t *)retention->own.data;
	size_t count = retention->own.size / sizeof(*own), waiting = 0;
	int rc = retention->own.failed ? error_no_memory(err) : 0;

	while (count - waiting > retention->max_files) {
		size_t at =
			waiting + first_to_go(retention->inventory, own + waiting, count - waiting);
		struct stored_segment *segment = inventory_find(retention->inventory, own[at]);

		if (segment && segment->unshipped && segment->stamp == retention->in_use) {
			waiting++;
			continue;
		}
		if (segment && delete_segment(retention, segment, false, err) < 0)
			rc = -err->code;
		memmove(&own[at], &own[at + 1], (--count - at) * sizeof(*own));
	}
	retention->own.size = count * sizeof(*own);
	return rc;
}

void retention_add(struct retention *retention, uint64_t stamp)
{
	retention->newest = stamp;
	if (retention->max_files)
		buf_add_u64(&retention->own, stamp);
}

int retention_apply(struct retention *retention, struct error *err)
{
	int rc = retention->max_files ? limit_files(retention, err) : 0;

	if (retention->max_total)
		TRY(limit_total(retention, err));
	return rc;
}

static uint64_t free_blocks(const struct inventory *inventory)
{
	struct statvfs disk = { 0 };

	statvfs(inventory_folder(inventory).text, &disk);
	return disk.f_bfree;
}

bool retention_make_room(struct retention *retention)
{
	struct inventory *inventory = retention->inventory;
	struct error ignored;

	if (!retention->max_files && !retention->max_total)
		return false;

	struct deletion_order order = deletion_order(inventory);
	uint64_t before = free_blocks(inventory);

	for (struct stored_segment *segment; (segment = next_to_go(&order));) {
		if (segment->stamp == retention->in_use ||
		    delete_segment(retention, segment, true, &ignored) <= 0)
			continue;
		/* Some filesystems free the space later, and all segments would be gone by then. */
		for (int tries = 0; tries < FREEING_TRIES && free_blocks(inventory) <= before;
		     tries++)
			usleep(FREEING_PAUSE_US);
		return true;
	}
	return false;
}

void retention_done(struct retention *retention)
{
	buf_done(&retention->own);
	buf_done(&retention->deleted);
}
