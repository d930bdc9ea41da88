/* Preloaded into a program, fails one of its allocations or system calls.
 *   FAIL_LOG=FILE  without FAIL_AT, lists each site once; with it, lists the site when it is hit
 *   FAIL_AT=SITE   fails the first call from that site
 *   FAIL_AT=SITE+  and every later call of the same kind, from anywhere
 * A site is a call and the stack that leads to it, so it has the same number in every run, whatever
 * the threads did before. A line of the log is "SITE CALL ERRNO OFFSET...", with the offsets of the
 * program's own frames. Only main() and its threads are affected, and no child is. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FRAMES 32
#define SITES 65536

typedef int main_fn(int, char **, char **);
/* Both ABIs pass integers and pointers alike, and ignore spare ones, so one type fits all calls. */
typedef long call_fn(long, long, long, long, long, long, long);

static main_fn *real_main;
static struct range {
	uintptr_t start, end;
} program, loader;
static const char *log_path;
static uint64_t wanted_site;
static bool lasting;
static atomic_int armed_pid;
static atomic_int failed_cause; /* calls that fail with the same errno are one kind */
static atomic_uint_least64_t seen[SITES];
static __thread __attribute__((tls_model("initial-exec"))) bool inside;

static bool holds(const struct range *range, const void *address)
{
	return (uintptr_t)address >= range->start && (uintptr_t)address < range->end;
}

/* Of an address in a library, only the place within its page is the same in every run. */
static uint64_t site_of(void *const *frames, int count)
{
	uint64_t site = 0;

	for (int i = 0; i < count; i++) {
		uintptr_t at = (uintptr_t)frames[i];

		site = (site ^ (holds(&program, frames[i]) ? at - program.start : at % 4096)) *
		       0x100000001b3;
		site ^= site >> 29;
	}
	return site | 1;
}

static bool is_new(uint64_t site)
{
	for (size_t i = site % SITES;; i = (i + 1) % SITES) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&seen[i], &found, site) || found == site)
			return !found;
	}
}

static void log_site(uint64_t site, const char *call, int cause, void *const *frames, int count)
{
	char line[64 + FRAMES * 17];
	int size = sprintf(line, "%lx %s %d", site, call, cause);
	int fd = open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

	for (int i = 0; i < count; i++)
		if (holds(&program, frames[i]))
			size += sprintf(line + size, " %lx",
					(uintptr_t)frames[i] - program.start - 1);
	line[size++] = '\n';
	if (write(fd, line, (size_t)size) != size || close(fd) < 0)
		abort();
}

static bool is_chosen(const char *call, int cause)
{
	void *frames[FRAMES];
	int count = backtrace(frames, FRAMES);
	uint64_t site = site_of(frames, count);
	bool own = false;

	/* A sanitizer's work at the start of a thread is not the program's. */
	for (int i = 0; i < count; i++)
		own |= holds(&program, frames[i]);
	if (!own || failed_cause)
		return own && lasting && cause == failed_cause;
	if ((wanted_site && site != wanted_site) || !is_new(site))
		return false;
	log_site(site, call, cause, frames, count);
	if (wanted_site)
		failed_cause = cause;
	return wanted_site;
}

/* The dynamic loader is spared: it ends the process if a thread's variables get no memory. */
static bool fails(const char *call, int cause, const void *caller)
{
	if (!armed_pid || inside || holds(&loader, caller) || armed_pid != getpid())
		return false;
	if (failed_cause && !(lasting && cause == failed_cause)) /* spares the unwinding */
		return false;
	inside = true;

	int saved = errno;
	bool chosen = is_chosen(call, cause);

	errno = saved;
	inside = false;
	return chosen;
}

/* Pipes, sockets, signalfds and counters need neither memory nor room to be read or written. */
static bool is_file(long fd)
{
	struct statfs system;

	return fstatfs((int)fd, &system) == 0 && system.f_type != ANON_INODE_FS_MAGIC &&
	       system.f_type != PIPEFS_MAGIC && system.f_type != SOCKFS_MAGIC;
}

/* Stands in for `name`. If `when` holds of its first argument, it may give `result` and `cause`. */
#define WRAP_IF(when, name, result, cause)                                           \
	call_fn wrap_##name __asm__(#name);                                          \
	long wrap_##name(long first, long b, long c, long d, long e, long f, long g) \
	{                                                                            \
		static call_fn *_Atomic real;                                        \
                                                                                     \
		if ((when) && fails(#name, cause, __builtin_return_address(0))) {    \
			errno = cause;                                               \
			return result;                                               \
		}                                                                    \
		if (!real)                                                           \
			real = (call_fn *)dlsym(RTLD_NEXT, #name);                   \
		return real(first, b, c, d, e, f, g);                                \
	}
#define WRAP(name, result, cause) WRAP_IF(true, name, result, cause)

WRAP(malloc, 0, ENOMEM)
WRAP(calloc, 0, ENOMEM)
WRAP(realloc, 0, ENOMEM)
WRAP(reallocarray, 0, ENOMEM)
WRAP(aligned_alloc, 0, ENOMEM)
WRAP(strdup, 0, ENOMEM)
WRAP(strndup, 0, ENOMEM)
WRAP(mmap64, -1, ENOMEM)
WRAP(mmap, -1, ENOMEM)
WRAP_IF(is_file(first), read, -1, ENOMEM)
WRAP(ioctl, -1, ENOMEM)
WRAP(epoll_ctl, -1, ENOMEM)
WRAP(io_uring_queue_init_params, -ENOMEM, ENOMEM)

WRAP(open64, -1, EMFILE)
WRAP(openat64, -1, EMFILE)
WRAP(fopen64, 0, EMFILE)
WRAP(opendir, 0, EMFILE)
WRAP(pipe2, -1, EMFILE)
WRAP(socket, -1, EMFILE)
WRAP(socketpair, -1, EMFILE)
WRAP(eventfd, -1, EMFILE)
WRAP(signalfd, -1, EMFILE)
WRAP(epoll_create1, -1, EMFILE)
WRAP(memfd_create, -1, EMFILE)
WRAP_IF(first == SYS_perf_event_open || first == SYS_pidfd_open || first == SYS_bpf ||
		first == SYS_io_uring_setup,
	syscall, -1, EMFILE)

WRAP(fork, -1, EAGAIN)
WRAP(pthread_create, EAGAIN, EAGAIN)

WRAP(pread64, -1, EIO)
WRAP(fsync, -1, EIO)
WRAP(fdatasync, -1, EIO)
WRAP(ftruncate64, -1, EIO)

WRAP_IF(is_file(first) && (int)first != STDERR_FILENO, write, -1, ENOSPC)
WRAP(pwrite64, -1, ENOSPC)
WRAP(fallocate64, -1, ENOSPC)
WRAP(rename, -1, ENOSPC)
WRAP(renameat, -1, ENOSPC)
WRAP(renameat2, -1, ENOSPC)
WRAP(linkat, -1, ENOSPC)
WRAP(symlinkat, -1, ENOSPC)
WRAP(mkdir, -1, ENOSPC)
WRAP(mkdirat, -1, ENOSPC)

/* It fails only as a whole: glibc's does not check all of its own allocations. */
void *wrap_fts_open(char *const *paths, int options, void *order) __asm__("fts64_open");

void *wrap_fts_open(char *const *paths, int options, void *order)
{
	if (fails("fts64_open", ENOMEM, NULL)) {
		errno = ENOMEM;
		return NULL;
	}
	inside = true;

	__typeof__(wrap_fts_open) *real = dlsym(RTLD_NEXT, "fts64_open");
	void *tree = real(paths, options, order);

	inside = false;
	return tree;
}

/* The program is the first object. */
static int measure(struct dl_phdr_info *object, size_t size, void *context)
{
	struct range range = { object->dlpi_addr };

	(void)size, (void)context;
	for (const ElfW(Phdr) *part = object->dlpi_phdr;
	     part < object->dlpi_phdr + object->dlpi_phnum; part++)
		if (part->p_type == PT_LOAD)
			range.end = range.start + part->p_vaddr + part->p_memsz;
	if (!program.end)
		program = range;
	else if (range.start == getauxval(AT_BASE))
		loader = range;
	return 0;
}

/* Constructors come before main(), and the leak check and gcov after it. They are spared. */
static int run_main(int argc, char **argv, char **environment)
{
	char *at = getenv("FAIL_AT");

	wanted_site = at ? strtoull(at, &at, 16) : 0;
	lasting = at && *at == '+';
	log_path = getenv("FAIL_LOG");
	unsetenv("LD_PRELOAD");
	dl_iterate_phdr(measure, NULL);
	backtrace((void *[1]){ NULL }, 1); /* the first one loads the unwinder */
	armed_pid = log_path ? getpid() : 0;

	int status = real_main(argc, argv, environment);

	armed_pid = 0;
	return status;
}

int start_main(main_fn *entry, long b, long c, long d, long e, long f,
	       long g) __asm__("__libc_start_main");

int start_main(main_fn *entry, long b, long c, long d, long e, long f, long g)
{
	call_fn *real = (call_fn *)dlsym(RTLD_NEXT, "__libc_start_main");

	real_main = entry;
	return (int)real((long)run_main, b, c, d, e, f, g);
}
