#include "recorder/host/proc.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"

#define PF_KTHREAD 0x200000
#define FIRST_PID_NAMESPACE 0xeffffffc /* its inode, which the kernel fixes */

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
	STATE = 3,
	PARENT = 4,
	FLAGS = 9,
	USER_TICKS = 14,
	THREADS = 20,
	START_TICKS = 22,
};

bool proc_in_child_pid_namespace(void)
{
	struct stat status;

	return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != FIRST_PID_NAMESPACE;
}

static bool foreign;

/* In an ancestor's /proc lrec has another id, and in a descendant's none. */
static void compare_pids(void)
{
	char text[16] = { 0 };
	struct stat link;

	if (readlink("/proc/self", text, sizeof(text) - 1) > 0)
		foreign = strtol(text, NULL, 10) != getpid();
	else
		foreign = errno == ENOENT && lstat("/proc/self", &link) == 0;
}

bool proc_is_foreign(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, compare_pids);
	return foreign;
}

static uint64_t monotonic_shift, boottime_shift; /* they wrap if they are negative */

static uint64_t shift_of(const char *text, const char *clock)
{
	char *at = strstr(text, clock);

	if (!at)
		return 0;

	uint64_t seconds = strtoull(at + strlen(clock), &at, 10);

	return seconds * NS_PER_SEC + strtoull(at, NULL, 10);
}

static void read_shifts(void)
{
	AUTO(buf_done) struct buf text = { 0 };

	file_read_text(&text, "/proc/self/timens_offsets");
	monotonic_shift = shift_of(buf_text(&text), "monotonic");
	boottime_shift = shift_of(buf_text(&text), "boottime");
}

uint64_t proc_record_clock(clockid_t clock)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_shifts);
	if (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW)
		return clock_ns(clock) - monotonic_shift;
	return clock_ns(clock) - (clock == CLOCK_BOOTTIME ? boottime_shift : 0);
}

static int walk_begin(const char *path, struct proc_walk *ret)
{
	ret->folder = opendir(path);
	return ret->folder ? 0 : -errno;
}

int proc_walk_processes(struct proc_walk *ret)
{
	return walk_begin("/proc", ret);
}

int proc_walk_threads(pid_t pid, struct proc_walk *ret)
{
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%d/task", pid);
	return walk_begin(path, ret);
}

pid_t proc_walk_next(struct proc_walk *walk)
{
	for (const struct dirent *entry; walk->folder && (entry = readdir(walk->folder));)
		if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
			return (pid_t)strtol(entry->d_name, NULL, 10);
	return 0;
}

void proc_walk_done(struct proc_walk *walk)
{
	if (walk->folder)
		closedir(TAKE(walk->folder));
}

static int parse_stat(struct buf *text, struct proc_stat *ret)
{
	uint64_t fields[START_TICKS + 1];

	/* The name may hold anything, brackets too. */
	char *name = strchr(buf_text(text), '('), *rest = strrchr(buf_text(text), ')');

	if (!name || !rest || strlen(rest) < 4)
		return -EBADMSG;

	char state = rest[2];

	*rest = '\0';
	rest += 4;
	for (size_t i = STATE + 1; i <= START_TICKS; i++)
		fields[i] = proc_take_number(&rest, 10);
	*ret = (struct proc_stat){
		.name = name + 1,
		.parent = (pid_t)fields[PARENT],
		.thread_count = fields[THREADS],
		.user_ticks = fields[USER_TICKS],
		.start_ticks = fields[START_TICKS],
		.runnable = state == 'R',
		.busy = state == 'R' || state == 'D',
		.zombie = state == 'Z',
		.kernel_thread = fields[FLAGS] & PF_KTHREAD,
	};
	return 0;
}

int proc_read_stat(pid_t pid, struct buf *text, struct proc_stat *ret)
{
	TRY(file_read(text, "/proc/%d/stat", pid));
	return parse_stat(text, ret);
}

int proc_read_thread_stat(pid_t pid, pid_t tid, struct buf *text, struct proc_stat *ret)
{
	TRY(file_read(text, "/proc/%d/task/%d/stat", pid, tid));
	return parse_stat(text, ret);
}

uint64_t proc_started_at(const struct proc_stat *status)
{
	return clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME) +
	       status->start_ticks * (NS_PER_SEC / (uint64_t)sysconf(_SC_CLK_TCK));
}
