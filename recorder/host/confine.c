/* The filter is a list of a dozen numbers, for which libseccomp is not worth being loaded by, or
 * linked into, every lrec. */
#include "recorder/host/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/file.h"

#ifdef __aarch64__
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#endif

/* A sanitizer has mapped terabytes already. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define GIVE(action) BPF_STMT(BPF_RET | BPF_K, action)
#define UNLESS(value, skipped) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skipped)
#define REFUSE GIVE(SECCOMP_RET_ERRNO | EPERM)
#define ALLOW(call) UNLESS(SYS_##call, 1), GIVE(SECCOMP_RET_ALLOW)
#define ALLOW_WITH(call, argument, value)                                                       \
	UNLESS(SYS_##call, 4), LOAD(args[argument]), UNLESS(value, 1), GIVE(SECCOMP_RET_ALLOW), \
		REFUSE

/* The rest fail rather than kill, since C libraries differ in what else they try. */
static int filter_calls(void)
{
	struct sock_filter program[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCHITECTURE, 1, 0),
		GIVE(SECCOMP_RET_KILL_PROCESS),
		LOAD(nr),
		ALLOW(pread64),
		ALLOW(fstat),
		ALLOW(brk),
		ALLOW(mmap),
		ALLOW(mremap),
		ALLOW(munmap),
		ALLOW(mprotect),
		ALLOW(madvise),
		ALLOW(sysinfo), /* qsort() */
		ALLOW(exit_group),
		ALLOW_WITH(write, 0, STDOUT_FILENO),
		ALLOW_WITH(fcntl, 1, F_GETFD), /* libelf */
		REFUSE,
	};

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		     &(struct sock_fprog){ ARRAY_SIZE(program), program });
}

static void close_others(void)
{
	if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) == 0)
		return;
	for (int fd = (int)sysconf(_SC_OPEN_MAX); fd-- > STDERR_FILENO + 1;)
		close(fd);
}

/* If a cgroup runs out of memory, this is the process to go. */
static void offer_to_oom_killer(void)
{
	AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (fd >= 0)
		file_write(fd, "1000", 4);
}

static int leave_root(void)
{
	if (getuid() && geteuid())
		return 0;
	return setgroups(0, NULL) || setresgid(CONFINED_USER, CONFINED_USER, CONFINED_USER) ||
	       setresuid(CONFINED_USER, CONFINED_USER, CONFINED_USER);
}

/* Not being dumpable keeps the user's other processes from its descriptors. */
static int drop_capabilities(void)
{
	cap_t nothing = cap_init();
	int failed = !nothing || cap_set_proc(nothing) || prctl(PR_SET_DUMPABLE, 0);

	cap_free(nothing);
	return failed;
}

static int lower_limit(int resource, rlim_t soft, rlim_t hard)
{
	struct rlimit now;

	return getrlimit(resource, &now) ||
	       setrlimit(resource,
			 &(struct rlimit){ MIN(soft, now.rlim_max), MIN(hard, now.rlim_max) });
}

static int set_limits(const struct confinement *limits)
{
	return (!SANITIZED && lower_limit(RLIMIT_AS, limits->memory, limits->memory)) ||
	       lower_limit(RLIMIT_CPU, limits->cpu_seconds, limits->cpu_seconds + 1) ||
	       lower_limit(RLIMIT_CORE, 0, 0) || lower_limit(RLIMIT_FSIZE, 0, 0) ||
	       lower_limit(RLIMIT_NPROC, 0, 0) || lower_limit(RLIMIT_NOFILE, 0, 0);
}

enum confine_step confine(const struct confinement *limits)
{
	/* Its parent may have no right to signal another user's process. */
	alarm(limits->seconds);
	close_others();
	offer_to_oom_killer();
	if (leave_root())
		return CONFINE_USER;
	if (drop_capabilities())
		return CONFINE_CAPABILITIES;
	if (set_limits(limits))
		return CONFINE_LIMITS;
	return filter_calls() ? CONFINE_FILTER : CONFINED;
}
