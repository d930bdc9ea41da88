/* refuse CALL[=ERRNO],... COMMAND...: runs COMMAND with those system calls failing, as they do
 * under a container's seccomp profile. CALL is a name below or a number. ERRNO is a name or a
 * number, and EPERM by default. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

#define CALL(call) .name = #call, .number = SYS_##call

static const struct {
	const char *name;
	unsigned number;
} calls[] = {
	{ CALL(bpf) },
	{ CALL(close_range) },
	{ CALL(fallocate) },
	{ CALL(fchmod) },
	{ CALL(fdatasync) },
	{ CALL(fsync) },
	{ CALL(inotify_init1) },
	{ CALL(io_uring_enter) },
	{ CALL(io_uring_register) },
	{ CALL(io_uring_setup) },
	{ CALL(openat2) },
	{ CALL(perf_event_open) },
	{ CALL(pidfd_open) },
	{ CALL(pwrite64) },
	{ CALL(renameat2) },
	{ CALL(statx) },
};

static unsigned call_number(char *name)
{
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++)
		if (strcmp(calls[i].name, name) == 0)
			return calls[i].number;
	return (unsigned)number_argument(1, &name, 0, 0);
}

static unsigned cause_number(char *name)
{
	if (!name)
		return EPERM;
	for (int cause = 1; cause <= EHWPOISON; cause++)
		if (strerrorname_np(cause) && strcmp(strerrorname_np(cause), name) == 0)
			return (unsigned)cause;
	return (unsigned)number_argument(1, &name, 0, 0);
}

static void refuse(unsigned call, unsigned cause)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(code[0]), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
		err(1, "cannot install a seccomp filter");
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: refuse CALL[=ERRNO],... COMMAND...");
	for (char *list = argv[1]; list;) {
		char *cause = strsep(&list, ",");
		char *name = strsep(&cause, "=");

		refuse(call_number(name), cause_number(cause));
	}
	execvp(argv[2], argv + 2);
	err(127, "%s", argv[2]);
}
