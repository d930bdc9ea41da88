/* A running process's mappings, for synth.h. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/file.h"
#include "common/shortage.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"
#include "recorder/tasks/synth.h"

/* PROCMAP_QUERY, of Linux 6.11, which older headers lack. */
struct map_query {
	uint64_t size, wanted, address;
	uint64_t start, end, mode, page_size, offset, inode;
	uint32_t major, minor, path_size, build_id_size;
	uint64_t path, build_id;
};

#define MAP_QUERY _IOWR('f', 17, struct map_query)

/* Bits of `mode` and `wanted`. The three below these are PROT_READ, PROT_WRITE and PROT_EXEC. */
#define MODE_SHARED 0x8
#define WANT_NEXT 0x10

static void add_mapping(struct synth *synth, pid_t pid, const struct map_query *found,
			const char *path)
{
	uint16_t data = found->mode & PROT_EXEC ? 0 : PERF_RECORD_MISC_MMAP_DATA;
	struct mmap2_record record = {
		.header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER | data },
		.pid = (uint32_t)pid,
		.tid = (uint32_t)pid,
		.start = found->start,
		.length = found->end - found->start,
		.offset = found->offset,
		.major = found->major,
		.minor = found->minor,
		.inode = found->inode,
		.prot = found->mode & (PROT_READ | PROT_WRITE | PROT_EXEC),
		.flags = found->mode & MODE_SHARED ? MAP_SHARED : MAP_PRIVATE,
	};

	record_add(&synth->out, synth->event, &record, sizeof(record), *path ? path : "//anon",
		   NULL);
}

/* Asks for code alone, which spares the kernel printing all the rest. Returns false, having added
 * nothing, if it cannot answer. */
static bool query_code(struct synth *synth, pid_t pid, int maps)
{
	size_t size_before = synth->out.size;
	char path[PATH_MAX];

	for (uint64_t address = 0;;) {
		struct map_query query = { sizeof(query), PROT_EXEC | WANT_NEXT, address,
					   .path_size = sizeof(path), .path = (uintptr_t)path };

		path[0] = '\0';
		if (ioctl(maps, MAP_QUERY, &query) < 0)
			break;
		add_mapping(synth, pid, &query, path);
		address = query.end;
	}
	if (errno == ENOENT) /* there are no more */
		return true;
	synth->out.size = size_before;
	return false;
}

/* start-end rwxp offset major:minor inode path */
static void take_line(struct synth *synth, pid_t pid, char *line)
{
	const char *mode = strchr(line, ' ');
	struct map_query found = { 0 };

	if (!mode || strnlen(++mode, 5) < 5)
		return;
	if (mode[2] != 'x' && !(synth->data_mappings && mode[0] == 'r'))
		return;
	found.mode = (mode[0] == 'r' ? PROT_READ : 0) | (mode[1] == 'w' ? PROT_WRITE : 0) |
		     (mode[2] == 'x' ? PROT_EXEC : 0) | (mode[3] == 's' ? MODE_SHARED : 0);
	found.start = proc_take_number(&line, 16);
	found.end = proc_take_number(&line, 16);
	line += 5;
	found.offset = proc_take_number(&line, 16);
	found.major = (uint32_t)proc_take_number(&line, 16);
	found.minor = (uint32_t)proc_take_number(&line, 16);
	found.inode = proc_take_number(&line, 10);
	add_mapping(synth, pid, &found, line + strspn(line, " "));
}

static int add_mappings(struct synth *synth, pid_t pid, pid_t tid)
{
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%d/maps", tid);

	AUTO_CLOSE int maps = open(path, O_RDONLY | O_CLOEXEC);

	if (maps < 0)
		return shortage_note(-errno);
	if (!synth->data_mappings && query_code(synth, pid, maps))
		return 0;
	buf_clear(&synth->text);
	TRY(shortage_note(file_read_rest(maps, &synth->text)));
	if (!synth->text.size)
		return 0;
	synth->text.data[synth->text.size - 1] = '\0'; /* the last newline */
	for (char *rest = (char *)synth->text.data; rest;)
		take_line(synth, pid, strsep(&rest, "\n"));
	return 0;
}

void synth_mappings(struct synth *synth, pid_t pid, pid_t tid)
{
	privilege_raise(PRIVILEGE_PROCESSES);

	int rc = add_mappings(synth, pid, tid);

	privilege_lower(PRIVILEGE_PROCESSES);
	if (rc < 0 && rc != -ENOENT && rc != -ESRCH)
		buf_add_u32(&synth->unreadable, (uint32_t)pid);
}
