#include "recorder/derive/sleepers.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "common/file.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"
#include "recorder/host/target.h"

#define STACK_COPY_MAX (60 * KIB) /* which leaves a record room for the rest */

/* A task or a cgroup may go at any moment, which is no failure. */
static int unless_gone(int rc)
{
	return rc == -ENOENT || rc == -ESRCH || rc == -ENODEV ? 0 : rc;
}

static int list_all(struct thread_list *out)
{
	AUTO(proc_walk_done) struct proc_walk walk = { 0 };

	TRY(proc_walk_processes(&walk));
	for (pid_t pid; (pid = proc_walk_next(&walk));) {
		int rc = thread_list_add_process(out, pid);

		TRY(rc == -EACCES || rc == -EPERM ? 0 : unless_gone(rc));
	}
	return 0;
}

static int list_members(const char *folder, struct thread_list *out)
{
	AUTO(buf_done) struct buf text = { 0 };
	int rc = file_read_text(&text, "%s/cgroup.threads", folder);

	if (rc == -ENOENT) /* cgroup v1 */
		rc = file_read_text(&text, "%s/tasks", folder);
	for (char *at = (char *)buf_text(&text); rc == 0 && *at;)
		rc = thread_list_add(out, 0, (pid_t)proc_take_number(&at, 10));
	return unless_gone(rc);
}

/* `folders` holds the paths that are still to be visited, each with its NUL. */
static int list_tree(struct buf *folders, struct thread_list *out)
{
	AUTO(buf_done) struct buf path = { 0 };

	for (size_t at = 0; at < folders->size && !folders->failed; at += path.size + 1) {
		AUTO(proc_walk_done) struct proc_walk walk = { 0 };

		buf_clear(&path);
		buf_printf(&path, "%s", folders->data + at);
		if (path.failed)
			return -ENOMEM;
		TRY(list_members(buf_text(&path), out));
		if (!(walk.folder = opendir(buf_text(&path))))
			TRY(unless_gone(-errno));
		for (const struct dirent *entry; walk.folder && (entry = readdir(walk.folder));)
			if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
			    strcmp(entry->d_name, "..") != 0)
				buf_printf(folders, "%s/%s%c", buf_text(&path), entry->d_name, 0);
	}
	return folders->failed ? -ENOMEM : 0;
}

int sleepers_list(const char *cgroup, struct thread_list *out, struct error *err)
{
	AUTO(buf_done) struct buf folders = { 0 };
	AUTO_CLOSE int fd = -1;

	if (cgroup) {
		struct error why;

		fd = target_open_cgroup(cgroup, &why);
		if (fd < 0 && unless_gone(fd))
			*err = why;
		if (fd < 0)
			return unless_gone(fd);
		buf_printf(&folders, "%s%c", descriptor_path(fd).text, 0);
	}

	int rc = cgroup ? list_tree(&folders, out) : list_all(out);

	return rc < 0 ? error_set(err, -rc, "cannot list the threads of %s", cgroup ?: "the system")
		      : 0;
}

/* The id of a cgroup is its folder's inode. */
static uint64_t cgroup_of(struct thread_id thread, struct buf *text)
{
	AUTO(buf_done) struct buf path = { 0 };
	struct stat status;

	if (file_read_text(text, "/proc/%d/task/%d/cgroup", thread.pid, thread.tid) < 0 ||
	    target_find_cgroup_root(&path) < 0 || !path.size)
		return 0;

	const char *line = strstr(buf_text(text), "perf_event:/") ?: strstr(buf_text(text), "0::/");

	if (!line)
		return 0;
	line = strchr(line, '/');
	buf_printf(&path, "%.*s", (int)strcspn(line, "\n"), line);
	return stat(buf_text(&path), &status) == 0 ? status.st_ino : 0;
}

/* The file ends with the stack pointer and the address, unless it says "running". Only those who
 * may trace the thread can read it. */
static void find_place(struct sleeper *sleeper, size_t stack_size, struct buf *scratch)
{
	if (file_read_text(scratch, "/proc/%u/task/%u/syscall", sleeper->pid, sleeper->tid) < 0)
		return;
	for (char *at = strchr(buf_text(scratch), ' '); at && *at;) {
		sleeper->sp = sleeper->pc;
		sleeper->pc = proc_take_number(&at, 16);
	}
	buf_clear(scratch);
	if (!sleeper->pc || !stack_size || !buf_extend(scratch, stack_size))
		return;

	struct iovec to = { scratch->data, stack_size };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
	struct iovec from = { (void *)sleeper->sp, stack_size };
	ssize_t got = process_vm_readv((pid_t)sleeper->tid, &to, 1, &from, 1, 0);

	sleeper->stack = scratch->data;
	sleeper->stack_size = got > 0 ? (size_t)got / 8 * 8 : 0;
}

int sleepers_look(struct thread_id *id, const struct schema_event *event, struct buf *scratch,
		  struct buf *out)
{
	struct thread_owner owner = { id->pid };

	if (!id->pid)
		TRY(thread_owner(id->tid, &owner));
	id->pid = owner.pid;

	struct thread_id thread = *id;
	const struct perf_event_attr *attr = &event->attr.perf;
	struct sleeper sleeper = { (uint32_t)thread.pid, (uint32_t)thread.tid,
				   proc_record_clock(attr->clockid) };
	struct proc_stat status;
	int rc = proc_read_thread_stat(thread.pid, thread.tid, scratch, &status);

	if (rc < 0 || status.zombie)
		return unless_gone(rc) ?: -ESRCH;
	if (status.runnable)
		return SLEEPERS_AWAKE;
	if (attr->sample_type & PERF_SAMPLE_CGROUP)
		sleeper.cgroup = cgroup_of(thread, scratch);
	if (!status.kernel_thread) {
		privilege_raise(PRIVILEGE_PROCESSES | PRIVILEGE_FILES);
		find_place(&sleeper, MIN(attr->sample_stack_user, STACK_COPY_MAX), scratch);
		privilege_lower(PRIVILEGE_PROCESSES | PRIVILEGE_FILES);
	}
	sleeper_add_sample(out, event, &sleeper);
	return scratch->failed ? -ENOMEM : 0;
}
