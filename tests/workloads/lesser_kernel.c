/* lesser_kernel LACK,... COMMAND...: runs COMMAND, and refuses its perf_event_open calls as a
 * kernel or PMU without those features would. The word "pmu" instead lends it one: hardware events
 * open as cpu-clock, without their branch stacks. Exits with 77 if the host cannot do this. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define FORMAT_LOST (1U << 4)
#define EXIT_SKIP 77

static char lacks_list[256];
static int listener;

static bool lacks(const char *feature)
{
	char word[32];

	snprintf(word, sizeof(word), ",%s,", feature);
	return strstr(lacks_list, word);
}

static int refusal(const struct perf_event_attr *attr, int group_fd)
{
	const struct {
		const char *feature;
		bool used;
		int code;
	} rules[] = {
		{ "lost", attr->read_format & FORMAT_LOST, EINVAL },
		{ "build_id", attr->build_id, EINVAL },
		{ "weights", attr->sample_type & PERF_SAMPLE_WEIGHT_STRUCT, EINVAL },
		{ "page_sizes", attr->sample_type & PERF_SAMPLE_CODE_PAGE_SIZE, EINVAL },
		{ "branch_index", attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX, EINVAL },
		{ "bpf", attr->bpf_event || attr->ksymbol, EINVAL },
		{ "clocks", attr->use_clockid, EINVAL },
		{ "inherited_reads", attr->inherit && (attr->sample_type & PERF_SAMPLE_READ),
		  EINVAL },
		{ "groups", group_fd >= 0, EINVAL },
		{ "exclude_guest", attr->exclude_guest, EINVAL },
		{ "guests", attr->type == PERF_TYPE_HARDWARE && !attr->exclude_guest, EOPNOTSUPP },
		{ "interrupts", attr->type == PERF_TYPE_HARDWARE && attr->sample_period,
		  EOPNOTSUPP },
		{ "precision", attr->precise_ip > 1, EOPNOTSUPP },
	};

	for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]); i++)
		if (rules[i].used && lacks(rules[i].feature))
			return rules[i].code;
	return 0;
}

static int judge(const struct seccomp_notif *call)
{
	struct perf_event_attr attr;
	struct iovec ours = { &attr, PERF_ATTR_SIZE_VER5 };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec theirs = { (void *)call->data.args[0], ours.iov_len };

	if (process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) < 0)
		return 0;

	int code = refusal(&attr, (int)call->data.args[3]);

	if (!code && lacks("pmu") && attr.type == PERF_TYPE_HARDWARE) {
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_CPU_CLOCK;
		attr.sample_type &= ~(__u64)PERF_SAMPLE_BRANCH_STACK;
		process_vm_writev((pid_t)call->pid, &ours, 1, &theirs, 1, 0);
	}
	return code;
}

static void *supervise(void *unused)
{
	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			continue;

		struct seccomp_notif_resp answer = { .id = call.id, .error = -judge(&call) };

		answer.flags = answer.error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	return unused;
}

int main(int argc, char **argv)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_perf_event_open, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(code[0]), code };
	pthread_t thread;
	int status;

	if (argc < 3)
		errx(2, "usage: lesser_kernel LACK,... COMMAND...");
	snprintf(lacks_list, sizeof(lacks_list), ",%s,", argv[1]);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
				SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
	if (listener < 0)
		err(EXIT_SKIP, "seccomp");

	pid_t child = fork();

	if (child == 0) {
		execvp(argv[2], argv + 2);
		err(127, "%s", argv[2]);
	}
	if (child < 0 || pthread_create(&thread, NULL, supervise, NULL) ||
	    waitpid(child, &status, 0) < 0)
		err(1, "cannot run %s", argv[2]);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
