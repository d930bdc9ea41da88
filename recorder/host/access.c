#include "recorder/host/access.h"

#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "common/file.h"
#include "common/text.h"
#include "recorder/host/privilege.h"

#define PARANOID_DEBIAN 3

/* Descriptors for the rest of a capture: the least that works, and plenty. */
#define DESCRIPTORS_LEAST 12
#define DESCRIPTORS_PLENTY 256

int access_paranoid(void)
{
	int64_t level = PARANOID_OWN_TASKS;

	file_read_number(&level, "/proc/sys/kernel/perf_event_paranoid");
	return (int)level;
}

const char *access_container(void)
{
	if (access("/.dockerenv", F_OK) == 0)
		return "Docker";
	if (access("/run/.containerenv", F_OK) == 0)
		return "Podman";
	if (getenv("KUBERNETES_SERVICE_HOST"))
		return "Kubernetes";
	return access("/run/systemd/container", F_OK) == 0 ? "systemd-nspawn or LXC" : NULL;
}

bool access_has_seccomp(void)
{
	return prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER;
}

static void add_sysctl(struct buf *out, const char *purpose, enum paranoid_level level)
{
	buf_printf(out, "%s: sudo sysctl kernel.perf_event_paranoid=%d", purpose, level);
}

static bool is_within_bounds(int capability)
{
	return prctl(PR_CAPBSET_READ, capability) != 0;
}

/* Neither root nor a file can have a capability that the bounding set lacks. */
static void add_container_fix(struct buf *out)
{
	bool lacks_others = !is_within_bounds(CAP_IPC_LOCK) || !is_within_bounds(CAP_SYSLOG);

	buf_printf(out, "start the container with what it lacks: docker run%s%s%s ...",
		   !is_within_bounds(CAP_PERFMON) || !lacks_others ? " --cap-add PERFMON" : "",
		   is_within_bounds(CAP_IPC_LOCK) ? "" : " --cap-add IPC_LOCK",
		   is_within_bounds(CAP_SYSLOG) ? "" : " --cap-add SYSLOG");
}

void access_fix_capabilities(struct buf *out)
{
	AUTO(buf_done) struct buf word = { 0 };
	char path[PATH_MAX] = "";

	if (privilege_is_confined()) {
		buf_printf(out, "leave this user namespace, whose capabilities do not count: "
				"sudo docker run --userns host --cap-add PERFMON ...");
		return;
	}
	/* Root that lacks a capability is confined, and file capabilities cannot lift that. */
	if (geteuid() == 0) {
		add_container_fix(out);
		return;
	}
	if (!is_within_bounds(CAP_PERFMON)) {
		add_container_fix(out);
		buf_printf(out, "\nand then, ");
	}
	text_add_shell_word(&word,
			    readlink("/proc/self/exe", path, sizeof(path) - 1) > 0 ? path : "lrec");

	const char *self = buf_text(&word);

	buf_printf(out,
		   "to allow it for all in your group, until this file is replaced: sudo chgrp %u "
		   "%s && sudo chmod 750 %s && "
		   "sudo setcap cap_perfmon,cap_ipc_lock,cap_syslog=p %s",
		   getgid(), self, self, self);
}

void access_fix_paranoid(struct buf *out, enum paranoid_level level)
{
	add_sysctl(out, "to allow it for every user", level);
}

void access_fix_refusal(struct buf *out, enum paranoid_level level)
{
	if (geteuid() != 0 && is_within_bounds(CAP_PERFMON) && !privilege_is_confined())
		buf_printf(out, "run lrec with sudo\nor ");
	access_fix_paranoid(out, level);
	buf_printf(out, "\nor ");
	access_fix_capabilities(out);
}

void access_fix_locked_memory(struct buf *out, uint64_t bytes_per_cpu)
{
	buf_printf(out, "to allow more: sudo sysctl kernel.perf_event_mlock_kb=%" PRIu64,
		   (bytes_per_cpu + KIB - 1) / KIB);
}

/* Debian and Ubuntu add a level above the kernel's own. It comes before the test for CAP_PERFMON,
 * so the setcap recipe is no fix. */
static int refuse_locked_down(int paranoid, enum paranoid_level level, struct buf *fix,
			      struct error *err)
{
	bool debian = paranoid == PARANOID_DEBIAN;

	add_sysctl(fix, "to allow it until the next boot", level);
	buf_printf(fix,
		   "\nto keep that: echo kernel.perf_event_paranoid=%d | "
		   "sudo tee /etc/sysctl.d/60-lrec.conf",
		   level);
	return error_plain(err, EACCES,
			   "kernel.perf_event_paranoid is %d, %s default, which keeps perf events "
			   "for root%s",
			   paranoid, debian ? "Debian's" : "Ubuntu's",
			   debian ? ", even from CAP_PERFMON" : "");
}

static int refuse_any_event(int code, enum paranoid_level level, struct buf *fix, struct error *err)
{
	int paranoid = access_paranoid();

	if (code == EACCES && paranoid > PARANOID_OWN_TASKS)
		return refuse_locked_down(paranoid, level, fix, err);
	if (code != EACCES && access_has_seccomp()) {
		buf_printf(fix, "start the container with the capability: "
				"docker run --cap-add PERFMON ...");
		buf_printf(fix, "\nor, in a systemd unit: SystemCallFilter=perf_event_open");
		return error_plain(err, code,
				   "a seccomp filter forbids perf_event_open, as Docker's default "
				   "profile does");
	}
	if (code == ENOSYS) {
		buf_printf(fix, "use a kernel built with CONFIG_PERF_EVENTS; gVisor has none");
		return error_plain(err, code, "this kernel has no perf events");
	}
	buf_printf(fix, "look for the SELinux or AppArmor denial: sudo dmesg | grep -i denied");
	return error_plain(err, code, "a security module forbids perf_event_open");
}

int access_refuse_any_event(int code, enum paranoid_level level, struct error *err)
{
	AUTO(buf_done) struct buf fix = { 0 };
	int rc = refuse_any_event(code, level, &fix, err);

	error_hint(err, "%s", buf_text(&fix));
	return rc;
}

static size_t descriptors_in_use(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	if (!directory)
		return DESCRIPTORS_LEAST;
	for (const struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

int access_reserve_descriptors(size_t count, struct error *err)
{
	rlim_t needed = descriptors_in_use() + count + DESCRIPTORS_LEAST;
	rlim_t wanted = needed + DESCRIPTORS_PLENTY;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= wanted)
		return 0;
	/* Root may raise the hard limit too. */
	if (limit.rlim_max < wanted &&
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ wanted, wanted }) == 0)
		return 0;
	limit.rlim_cur = limit.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur >= needed)
		return 0;

	int rc = error_plain(err, EMFILE,
			     "this recording needs %ju file descriptors, and the hard limit is %ju",
			     (uintmax_t)needed, (uintmax_t)limit.rlim_max);

	error_hint(err, "to raise it in this shell: sudo prlimit --pid $$ --nofile=%ju",
		   (uintmax_t)wanted);
	return rc;
}
