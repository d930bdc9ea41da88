#include "recorder/symbols/jit_map.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/shortage.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PIECE_SIZE (16 * KIB)
#define FINE_TIME_SLACK (20 * NS_PER_MS) /* a file's times are up to a tick behind */
#define WHOLE_SECONDS_SLACK (2 * NS_PER_SEC)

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

static int add_line(struct jit_map *map, char *line, char *end)
{
	uint64_t start, size;

	while (end > line && isblank((unsigned char)end[-1]))
		end--;
	*end = '\0';
	if (!map->lines && !strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	line += strspn(line, BLANKS);
	if (line == end)
		return 0;
	if (!take_hex(&line, &start) || !take_hex(&line, &size) || start + size < start) {
		map->bad_lines++;
		map->first_bad_line = map->first_bad_line ?: map->lines + 1;
		return 0;
	}
	return code_list_add(&map->code, (struct code_entry){ start, start + size, ++map->order },
			     line);
}

static int parse(struct jit_map *map, const void *data, size_t size)
{
	size_t scanned = map->partial.size, taken = 0;

	buf_add(&map->partial, data, size);
	if (map->partial.failed)
		return -ENOMEM;

	char *text = (char *)map->partial.data;

	for (size_t at = scanned; at < scanned + size; at++) {
		bool is_newline = text[at] == '\n';

		if (!is_newline && text[at] != '\r' && text[at])
			continue;
		TRY(add_line(map, text + taken, text + at));
		map->lines += is_newline;
		taken = at + 1;
	}
	if (taken)
		buf_consume(&map->partial, taken);
	return 0;
}

/* The last number on a line of /proc/PID/status, or `otherwise`. */
static uint32_t last_number(const char *status, const char *line, uint32_t otherwise)
{
	const char *at = strstr(status, line);

	if (!at)
		return otherwise;
	at = strchrnul(at + 1, '\n');
	while (isdigit((unsigned char)at[-1]))
		at--;
	return (uint32_t)strtoul(at, NULL, 10);
}

static int locate(struct jit_map *map, uint32_t pid)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct proc_stat process;
	struct stat theirs, ours;
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%" PRIu32 "/root", pid);

	AUTO_CLOSE int root = open(path, O_PATH | O_CLOEXEC);

	if (root < 0)
		return -errno;

	AUTO_CLOSE int folder = file_open_in_root(root, "tmp", O_DIRECTORY);

	TRY(folder);
	if (fstat(folder, &theirs) < 0)
		return -errno;
	TRY(proc_read_stat((pid_t)pid, &text, &process));
	TRY(file_read(&text, "/proc/%" PRIu32 "/status", pid));
	map->started_at = proc_started_at(&process);
	map->inner_pid = last_number(buf_text(&text), "\nNSpid:", pid);
	map->owners[0] = last_number(buf_text(&text), "\nUid:", 0);
	map->owners[1] = theirs.st_uid; /* who is root, in a user namespace */
	map->contained = map->inner_pid != pid || stat("/tmp", &ours) < 0 ||
			 ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino;
	map->folder = fd_take(&folder);
	return 0;
}

int jit_map_locate(struct jit_map *map, uint32_t pid)
{
	privilege_raise(PRIVILEGE_PROCESSES);

	int rc = locate(map, pid);

	privilege_lower(PRIVILEGE_PROCESSES);
	return shortage_note(rc);
}

int jit_map_locate_here(struct jit_map *map, uint32_t pid)
{
	map->inner_pid = pid;
	map->folder = open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC);
	return map->folder < 0 ? shortage_note(-errno) : 0;
}

static void forget_lines(struct jit_map *map)
{
	code_list_done(&map->code);
	buf_done(&map->partial);
	map->offset = map->lines = map->bad_lines = map->first_bad_line = 0;
}

/* Opens the file that has the map's name now, unless that one is open. O_PATH opens no device and
 * waits for no FIFO. */
static int open_newest(struct jit_map *map)
{
	struct statx birth = { 0 };
	struct stat status;
	char name[32];

	(void)snprintf(name, sizeof(name), "perf-%" PRIu32 ".map", map->inner_pid);

	AUTO_CLOSE int handle = openat(map->folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

	if (handle < 0 || fstat(handle, &status) < 0)
		return -errno;
	if (map->fd >= 0 && status.st_ino == map->inode)
		return 0;
	if (!S_ISREG(status.st_mode))
		return -EINVAL;
	if (map->started_at && status.st_uid && status.st_uid != map->owners[0] &&
	    status.st_uid != map->owners[1])
		return -ENOTUNIQ;

	/* O_NONBLOCK keeps a lease on the file from holding the open up. */
	int fd = open(descriptor_path(handle).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	fd_close(&map->fd);
	forget_lines(map);
	statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &birth);
	map->fd = fd;
	map->inode = status.st_ino;
	map->created_at =
		birth.stx_mask & STATX_BTIME ? (uint64_t)birth.stx_btime.tv_sec * NS_PER_SEC : 0;
	return 0;
}

static bool still_has_tail(const struct jit_map *map)
{
	size_t size = MIN(map->offset, JIT_MAP_TAIL);
	uint8_t now[JIT_MAP_TAIL];

	return file_read_at(map->fd, now, size, map->offset - size) == 0 &&
	       !memcmp(now, map->tail + JIT_MAP_TAIL - size, size);
}

static int read_rest(struct jit_map *map, uint64_t size, uint64_t cap)
{
	uint8_t piece[PIECE_SIZE];

	while (map->offset < size) {
		ssize_t got = pread(map->fd, piece, sizeof(piece), (off_t)map->offset);

		if (got <= 0)
			return got < 0 ? -errno : 0;

		size_t fresh = MIN((size_t)got, JIT_MAP_TAIL);

		memmove(map->tail, map->tail + fresh, JIT_MAP_TAIL - fresh);
		memcpy(map->tail + JIT_MAP_TAIL - fresh, piece + got - fresh, fresh);
		map->offset += (uint64_t)got;
		TRY(parse(map, piece, (size_t)got));
		if (code_list_bytes(&map->code) > cap)
			return -EFBIG;
	}
	return 0;
}

static int update(struct jit_map *map, uint64_t cap)
{
	struct stat status;

	privilege_raise(PRIVILEGE_FILES);

	int rc = open_newest(map);

	privilege_lower(PRIVILEGE_FILES);
	/* A map that has been deleted is still the one. */
	if (rc < 0 && (rc != -ENOENT || map->fd < 0))
		return rc;
	if (fstat(map->fd, &status) < 0)
		return -errno;
	map->written_at =
		(uint64_t)status.st_mtim.tv_sec * NS_PER_SEC + (uint64_t)status.st_mtim.tv_nsec;
	/* A container's pids are the same each time, and its /tmp may be kept. */
	if (map->written_at + (status.st_mtim.tv_nsec ? FINE_TIME_SLACK : WHOLE_SECONDS_SLACK) <
	    map->started_at)
		return -ESTALE;
	if ((uint64_t)status.st_size > cap)
		return -EFBIG;
	if (map->offset && !still_has_tail(map))
		forget_lines(map);
	TRY(read_rest(map, (uint64_t)status.st_size, cap));
	code_list_settle(&map->code);
	return 0;
}

int jit_map_update(struct jit_map *map, uint64_t cap)
{
	int rc = update(map, cap);

	/* Without the later lines, the earlier may be wrong. */
	if (rc < 0)
		forget_lines(map);
	return rc;
}

int jit_map_finish(struct jit_map *map)
{
	return parse(map, "\n", 1);
}

const char *jit_map_refusal(int rc)
{
	switch (rc) {
	case -EINVAL:
		return "it is a link or no regular file";
	case -EFBIG:
		return "it is too large";
	case -ESTALE:
		return "it is older than the process";
	case -ENOTUNIQ:
		return "it is another user's";
	default:
		return strerror(-rc);
	}
}

void jit_map_done(struct jit_map *map)
{
	forget_lines(map);
	fd_close(&map->fd);
	fd_close(&map->folder);
}
