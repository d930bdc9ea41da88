#include "recorder/stacks/editions.h"

#include <string.h>

struct item {
	uint64_t key;
	struct edition found;
	size_t size; /* with the path, and padding */
	char path[];
};

/* The worker uses only the job, so that it can be left behind. */
struct look {
	struct job job;
	struct editions *editions;
	edition_seen_fn *seen;
	struct buf items;
	uint64_t after;
};

/* The one at `*offset`, which moves past it, or NULL at the end. */
static struct item *take_item(const struct look *look, size_t *offset)
{
	struct item *item = (struct item *)(look->items.data + *offset);

	if (*offset == look->items.size)
		return NULL;
	*offset += item->size;
	return item;
}

struct edition edition_of(const struct stat *status)
{
	return (struct edition){ status->st_mtim, status->st_size, status->st_dev, status->st_ino };
}

bool edition_equal(const struct edition *a, const struct edition *b)
{
	return a->modified.tv_sec == b->modified.tv_sec &&
	       a->modified.tv_nsec == b->modified.tv_nsec && a->size == b->size &&
	       a->device == b->device && a->inode == b->inode;
}

bool editions_add(struct editions *editions, uint64_t key, const char *path)
{
	size_t path_size = strlen(path) + 1, size = align_up(sizeof(struct item) + path_size, 8);
	struct item *item = buf_extend(&editions->listed, size);

	if (!item)
		return false;
	*item = (struct item){ key, .size = size };
	memcpy(item->path, path, path_size);
	return true;
}

static void run_look(struct job *job)
{
	const struct look *look = CONTAINER_OF(job, struct look, job);
	struct stat status;
	size_t offset = 0;

	for (struct item *item; (item = take_item(look, &offset));)
		if (stat(item->path, &status) == 0)
			item->found = edition_of(&status);
}

static void finish_look(struct job *job)
{
	AUTO_FREE struct look *look = CONTAINER_OF(job, struct look, job);
	size_t offset = 0;

	look->editions->looking = false;
	for (const struct item *item; (item = take_item(look, &offset));)
		look->seen(look->editions, item->key, &item->found, look->after);
	buf_done(&look->items);
}

void editions_look(struct editions *editions, struct worker *worker, edition_seen_fn *seen)
{
	struct look *look =
		editions->listed.size && !editions->looking ? malloc(sizeof(*look)) : NULL;

	if (!look)
		return;
	*look = (struct look){
		{ run_look, finish_look }, editions, seen, editions->listed, editions->newest
	};
	editions->listed = (struct buf){ 0 };
	editions->looking = true;
	worker_submit(worker, &look->job);
}

void editions_done(struct editions *editions)
{
	buf_done(&editions->listed);
}
