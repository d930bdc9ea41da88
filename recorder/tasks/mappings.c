#include "recorder/tasks/mappings.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>

#define MALLOC_OVERHEAD 16
#define HASH_SLOT_BYTES (2 * sizeof(struct hashmap_slot))

/* A treap, ordered by address. A node that has one reference may be changed in place. */
struct space {
	struct space *low, *high;
	uint32_t references, priority;
	struct mapping mapping;
};

uint64_t mapped_file_key(const union file_identity *identity, const char *path)
{
	return hash_mix(hash_bytes(identity, sizeof(*identity))) + hash_bytes(path, strlen(path));
}

static bool is_anonymous(const char *path)
{
	static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage",
						"[stack", "[heap]",    "/SYSV" };

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

static size_t file_bytes(const char *path)
{
	return sizeof(struct mapped_file) + strlen(path) + MALLOC_OVERHEAD + HASH_SLOT_BYTES;
}

/* The result has no reference yet if it is new. */
static struct mapped_file *file_intern(struct mapping_pool *pool,
				       const union file_identity *identity, const char *path)
{
	uint64_t key = mapped_file_key(identity, path);
	struct mapped_file *file = hashmap_get(&pool->files, key);
	size_t size = strlen(path) + 1;

	if (file && !memcmp(&file->identity, identity, sizeof(*identity)) &&
	    !strcmp(file->path, path))
		return file;
	file = malloc(sizeof(*file) + size);
	if (!file || hashmap_put(&pool->files, key, file) < 0) {
		free(file);
		return NULL;
	}
	*file = (struct mapped_file){ key, *identity, .anonymous = is_anonymous(path) };
	memcpy(file->path, path, size);
	pool->bytes += file_bytes(path);
	return file;
}

static void file_release(struct mapping_pool *pool, struct mapped_file *file)
{
	if (--file->references)
		return;
	/* Another file with the same key may have taken its slot. */
	if (hashmap_get(&pool->files, file->key) == file)
		hashmap_remove(&pool->files, file->key);
	if (!pool->files.count)
		hashmap_done(&pool->files);
	pool->bytes -= file_bytes(file->path);
	free(file);
}

static struct space *node_new(struct mapping_pool *pool, const struct mapping *mapping)
{
	struct space *node = malloc(sizeof(*node));

	pool->failed |= !node;
	if (!node)
		return NULL;
	/* The pool's address is salt, so that no chosen addresses make the tree a list. */
	*node = (struct space){ .references = 1,
				.priority = (uint32_t)hash_mix(mapping->start + (uintptr_t)pool),
				.mapping = *mapping };
	mapping->file->references++;
	pool->bytes += sizeof(*node) + MALLOC_OVERHEAD;
	return node;
}

struct space *space_share(struct space *space)
{
	if (space)
		space->references++;
	return space;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is balanced */
void space_release(struct mapping_pool *pool, struct space **space)
{
	struct space *node = TAKE(*space);

	if (!node || --node->references)
		return;
	space_release(pool, &node->low);
	space_release(pool, &node->high);
	file_release(pool, node->mapping.file);
	pool->bytes -= sizeof(*node) + MALLOC_OVERHEAD;
	free(node);
}

/* Trades a reference to `node` for a node that may be changed. */
static struct space *own(struct mapping_pool *pool, struct space *node)
{
	if (!node || node->references == 1)
		return node;

	struct space *copy = node_new(pool, &node->mapping);

	node->references--;
	if (copy) {
		copy->low = space_share(node->low);
		copy->high = space_share(node->high);
		copy->priority = node->priority;
	}
	return copy;
}

/* Consumes `tree`. The mappings that start below `address` go to *low. */
static void split(struct mapping_pool *pool, struct space *tree, uint64_t address,
		  struct space **low, struct space **high)
{
	while ((tree = own(pool, tree))) {
		if (tree->mapping.start < address) {
			*low = tree;
			low = &tree->high;
			tree = tree->high;
		} else {
			*high = tree;
			high = &tree->low;
			tree = tree->low;
		}
	}
	*low = *high = NULL;
}

/* Consumes both. All of `low` lies below `high`. */
static struct space *join(struct mapping_pool *pool, struct space *low, struct space *high)
{
	struct space *root, **link = &root;

	while (low && high) {
		bool low_first = low->priority > high->priority;
		struct space **side = low_first ? &low : &high, *node = own(pool, TAKE(*side));

		if (!node)
			break;
		*link = node;
		link = low_first ? &node->high : &node->low;
		*side = *link;
	}
	*link = low ? low : high;
	return root;
}

/* A node for the part of a mapping that lies at or above `address`, if it straddles that. */
static struct space *tail_at(struct mapping_pool *pool, const struct space *space, uint64_t address)
{
	const struct mapping *cut = space_find(space, address);

	if (!cut || cut->start == address)
		return NULL;

	struct mapping tail = *cut;

	tail.offset += address - tail.start;
	tail.start = address;
	return node_new(pool, &tail);
}

/* For a node that overlaps no other, as most do. */
static void insert_apart(struct mapping_pool *pool, struct space **link, struct space *node)
{
	while (*link && (*link)->priority > node->priority && (*link = own(pool, *link)))
		link = (*link)->mapping.start < node->mapping.start ? &(*link)->high
								    : &(*link)->low;
	split(pool, *link, node->mapping.start, &node->low, &node->high);
	*link = node;
}

static void insert(struct mapping_pool *pool, struct space **space, struct space *node)
{
	const struct mapping *next = space_next(*space, node->mapping.start);

	if (!next || next->start >= node->mapping.end) {
		insert_apart(pool, space, node);
		return;
	}

	struct space *tail = tail_at(pool, *space, node->mapping.end), *low, *covered, *high;

	split(pool, *space, node->mapping.start, &low, &high);
	split(pool, high, node->mapping.end, &covered, &high);
	space_release(pool, &covered);

	/* The split has made the whole right edge of `low` its own. */
	struct space *last = low;

	while (last && last->high)
		last = last->high;
	if (last)
		last->mapping.end = MIN(last->mapping.end, node->mapping.start);
	*space = join(pool, join(pool, low, node), join(pool, tail, high));
}

const struct mapping *space_put(struct mapping_pool *pool, struct space **space,
				const struct mapping *mapping)
{
	struct space *node = node_new(pool, mapping);

	if (node)
		insert(pool, space, node);
	return pool->failed ? NULL : &node->mapping;
}

const struct mapping *space_map(struct mapping_pool *pool, struct space **space,
				const struct perf_event_header *record, uint64_t time)
{
	const struct mmap_record *first = (const void *)record;
	const struct mmap2_record *second = (const void *)record;
	union file_identity identity = { 0 };
	const char *path = first->path;
	struct mapping mapping = {
		.start = first->start,
		.end = first->start + MIN(first->length, UINT64_MAX - first->start),
		.offset = first->offset,
		.pid = first->pid,
		.misc = record->misc,
		.prot = record->misc & PERF_RECORD_MISC_MMAP_DATA ? 0 : PROT_EXEC,
		.type = (uint8_t)record->type,
	};

	if (mapping.start == mapping.end)
		return NULL;
	if (record->type == PERF_RECORD_MMAP2) {
		memcpy(&identity, (const char *)record + offsetof(struct mmap2_record, major),
		       sizeof(identity));
		path = second->path;
		mapping.prot = (uint8_t)second->prot;
		mapping.flags = second->flags;
	}
	mapping.file = file_intern(pool, &identity, path);
	pool->failed |= !mapping.file;
	if (!mapping.file)
		return NULL;
	mapping.file->mapped_at = MAX(mapping.file->mapped_at, time);
	mapping.file->references++;

	const struct mapping *added = space_put(pool, space, &mapping);

	file_release(pool, mapping.file);
	return added;
}

size_t mapping_to_record(const struct mapping *mapping, uint32_t pid, uint32_t tid,
			 struct mmap2_record *ret)
{
	*ret = (struct mmap2_record){ .header = { mapping->type, mapping->misc },
				      .pid = pid,
				      .tid = tid,
				      .start = mapping->start,
				      .length = mapping->end - mapping->start,
				      .offset = mapping->offset,
				      .prot = mapping->prot,
				      .flags = mapping->flags };
	*mmap2_identity(ret) = mapping->file->identity;
	return mapping->type == PERF_RECORD_MMAP ? sizeof(struct mmap_record) : sizeof(*ret);
}

bool mapping_is_jitdump(const struct mapping *mapping)
{
	const char *name = strrchr(mapping->file->path, '/');

	return name && name[1] == 'j' && !fnmatch("/jit-[0-9]*.dump", name, 0);
}

const struct mapping *space_next(const struct space *space, uint64_t address)
{
	const struct mapping *best = NULL;

	while (space) {
		bool above = space->mapping.end > address;

		if (above)
			best = &space->mapping;
		space = above ? space->low : space->high;
	}
	return best;
}

bool space_has(const struct space *space, const struct mapping *mapping)
{
	const struct mapping *own = space_find(space, mapping->start);

	return own && own->start == mapping->start && own->end == mapping->end &&
	       own->offset == mapping->offset && own->file == mapping->file &&
	       own->pid == mapping->pid && own->prot == mapping->prot;
}

bool space_covers(const struct space *space, const struct space *other)
{
	const struct mapping *wanted;

	for (uint64_t at = 0; space != other && (wanted = space_next(other, at));) {
		const struct mapping *found = space_find(space, MAX(at, wanted->start));

		if (!found)
			return false;
		at = found->end;
	}
	return true;
}
