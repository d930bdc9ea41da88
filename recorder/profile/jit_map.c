#include "recorder/profile/jit_map.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/shortage.h"

#define MAP_SIZE_MAX (2 * GIB)
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The sorted array is an interval tree: the middle of each range is the root of that range. */
struct jit_code {
	uint64_t start, end;
	uint64_t reach;   /* the highest end under this root */
	const char *name; /* in the text, so a later line's is higher */
};

struct jit_map {
	int rc; /* of reading it */
	struct buf text;
	struct jit_code *items; /* by address */
	size_t count, capacity;
	size_t bad_lines, first_bad_line;
	const struct profile *warned;
};

/* Takes a number, with or without 0x, and the blanks that must follow it. */
static bool take_hex(char **at, uint64_t *ret)
{
	if (!isxdigit((unsigned char)**at))
		return false;
	errno = 0;
	*ret = strtoull(*at, at, 16);

	size_t blanks = strspn(*at, BLANKS);

	*at += blanks;
	return blanks && !errno;
}

static int add_line(struct jit_map *map, char *line, char *end, size_t number)
{
	uint64_t start, size;

	while (end > line && isblank((unsigned char)end[-1]))
		end--;
	*end = '\0';
	line += strspn(line, BLANKS);
	if (line == end)
		return 0;
	if (!take_hex(&line, &start) || !take_hex(&line, &size) || start + size < start) {
		map->bad_lines++;
		map->first_bad_line = map->first_bad_line ?: number;
		return 0;
	}
	TRY(ARRAY_RESERVE(map->items, map->capacity, map->count + 1));
	map->items[map->count++] = (struct jit_code){ start, start + size, .name = line };
	return 0;
}

static int compare_starts(const void *left, const void *right)
{
	const struct jit_code *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the range */
static uint64_t set_reach(struct jit_code *items, size_t count)
{
	if (!count)
		return 0;

	struct jit_code *root = &items[count / 2];
	uint64_t low = set_reach(items, count / 2), high = set_reach(root + 1, (count - 1) / 2);

	return root->reach = MAX(root->end, MAX(low, high));
}

/* The text ends with a newline. */
static int parse(struct jit_map *map)
{
	char *line = (char *)map->text.data, *end = line + map->text.size;

	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	for (size_t number = 1; line < end;) {
		char *stop = line + strcspn(line, "\r\n");
		bool is_newline = *stop == '\n';

		TRY(add_line(map, line, stop, number));
		number += is_newline;
		line = stop + 1;
	}
	if (map->count)
		qsort(map->items, map->count, sizeof(*map->items), compare_starts);
	set_reach(map->items, map->count);
	return 0;
}

static int read_map(struct jit_map *map, const char *path)
{
	/* Anyone can write to its folder. */
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0)
		return errno == ELOOP ? -EINVAL : shortage_note(-errno);
	if (!S_ISREG(status.st_mode))
		return -EINVAL;
	if ((uint64_t)status.st_size > MAP_SIZE_MAX)
		return -EFBIG;
	TRY(file_read_rest(fd, &map->text));
	buf_add(&map->text, "\n", 1);
	return map->text.failed ? -ENOMEM : parse(map);
}

static void warn_of_faults(const struct jit_map *map, const char *path, struct profile *profile)
{
	if (map->rc == -EINVAL)
		profile_warn(profile, "%s is not read, since it is a link or no regular file",
			     path);
	else if (map->rc == -EFBIG)
		profile_warn(profile, "%s is not read, since it is over 2 GiB", path);
	else if (map->rc)
		profile_warn(profile, "%s cannot be read: %s", path, strerror(-map->rc));
	else if (map->bad_lines)
		profile_warn(
			profile,
			"line %zu of %s is not START SIZE NAME, in hexadecimal and UTF-8; such "
			"lines are left out (%zu in all)",
			map->first_bad_line, path, map->bad_lines);
}

const struct jit_map *jit_maps_get(struct jit_maps *maps, uint32_t pid, struct profile *profile)
{
	struct jit_map *map = hashmap_get(&maps->by_pid, pid);
	char path[32];

	if (map && (map->warned == profile || map->rc == -ENOENT))
		return map->rc == -ENOENT ? NULL : map;
	(void)snprintf(path, sizeof(path), "/tmp/perf-%" PRIu32 ".map", pid);
	if (!map) {
		map = calloc(1, sizeof(*map));
		if (!map || hashmap_put(&maps->by_pid, pid, map) < 0) {
			free(map);
			maps->failed = true;
			return NULL;
		}
		map->rc = read_map(map, path);
		maps->failed |= map->rc == -ENOMEM;
	}
	if (map->rc == -ENOENT)
		return NULL;
	warn_of_faults(map, path, profile);
	map->warned = profile;
	return map;
}

void jit_maps_done(struct jit_maps *maps)
{
	hashmap_for_each(slot, &maps->by_pid) {
		struct jit_map *map = slot->value;

		buf_done(&map->text);
		free(map->items);
		free(map);
	}
	hashmap_done(&maps->by_pid);
}

/* NOLINTNEXTLINE(misc-no-recursion): each call halves the range */
static void search(const struct jit_code *items, size_t count, uint64_t address, const char **name,
		   bool *reused)
{
	if (!count || items[count / 2].reach <= address)
		return;

	const struct jit_code *root = &items[count / 2];

	search(items, count / 2, address, name, reused);
	if (root->start > address)
		return;
	if (address < root->end) {
		*reused = *reused || (*name && strcmp(*name, root->name) != 0);
		*name = *name && *name > root->name ? *name : root->name;
	}
	search(root + 1, (count - 1) / 2, address, name, reused);
}

const char *jit_map_find(const struct jit_map *map, uint64_t address, bool *ret_reused)
{
	const char *name = NULL;

	*ret_reused = false;
	search(map->items, map->rc ? 0 : map->count, address, &name, ret_reused);
	return name;
}
