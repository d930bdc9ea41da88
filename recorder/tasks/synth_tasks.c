/* The tasks' side of synth.h: processes, threads and names from /proc. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/shortage.h"
#include "common/sideband_kinds.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"
#include "recorder/tasks/synth.h"

#define BATCH_BYTES (64 * KIB)

void synth_done(struct synth *synth)
{
	buf_done(&synth->out);
	buf_done(&synth->text);
	buf_done(&synth->unreadable);
}

int synth_flush(struct synth *synth, size_t threshold, struct error *err)
{
	if (synth->out.failed || synth->unreadable.failed)
		return error_no_memory(err);
	if (!synth->sink || synth->out.size <= threshold)
		return 0;
	TRY(stage_records(synth->sink, synth->out.data, synth->out.size, err));
	buf_clear(&synth->out);
	return 0;
}

void synth_comm(struct synth *synth, pid_t pid, pid_t tid, const char *name)
{
	struct comm_record record = { { PERF_RECORD_COMM }, (uint32_t)pid, (uint32_t)tid };
	char cut[COMM_SIZE] = { 0 };

	/* /proc shows longer names for kernel threads than a record may hold. */
	memcpy(cut, name, strnlen(name, sizeof(cut) - 1));
	if (synth->kinds & SIDEBAND_COMM)
		record_add(&synth->out, synth->event, &record, sizeof(record), cut, NULL);
}

void synth_namespaces(struct synth *synth, pid_t pid, pid_t tid)
{
	static const char *const names[] = { "net", "uts", "ipc", "pid", "user", "mnt", "cgroup" };
	struct {
		struct perf_event_header header;
		uint32_t pid, tid;
		uint64_t count;
		struct perf_ns_link_info links[ARRAY_SIZE(names)];
	} record = { { PERF_RECORD_NAMESPACES }, (uint32_t)pid, (uint32_t)tid, ARRAY_SIZE(names) };

	if (!synth->namespaces || proc_is_foreign())
		return;
	privilege_raise(PRIVILEGE_PROCESSES);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char path[64];
		struct stat status;

		(void)snprintf(path, sizeof(path), "/proc/%d/ns/%s", tid, names[i]);
		if (stat(path, &status) == 0)
			record.links[i] =
				(struct perf_ns_link_info){ status.st_dev, status.st_ino };
	}
	privilege_lower(PRIVILEGE_PROCESSES);
	record_add(&synth->out, synth->event, &record, sizeof(record), NULL, NULL);
}

static void add_thread(struct synth *synth, pid_t pid, pid_t tid, pid_t parent, const char *name)
{
	/* FORK_EXEC keeps readers from copying the parent's mappings. */
	struct task_record record = { { PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC },
				      (uint32_t)pid,
				      (uint32_t)parent,
				      (uint32_t)tid,
				      (uint32_t)parent };

	if (synth->kinds & SIDEBAND_TASK)
		record_add(&synth->out, synth->event, &record, sizeof(record), NULL, NULL);
	synth_comm(synth, pid, tid, name);
	synth_namespaces(synth, pid, tid);
}

/* Adds every thread but the leader. Returns one of them, or the leader if there is none. */
static pid_t add_other_threads(struct synth *synth, pid_t pid)
{
	AUTO(proc_walk_done) struct proc_walk threads;
	pid_t found = pid;

	shortage_note(proc_walk_threads(pid, &threads));
	for (pid_t tid; (tid = proc_walk_next(&threads));) {
		if (tid == pid || file_read(&synth->text, "/proc/%d/task/%d/comm", pid, tid) < 0 ||
		    !synth->text.size)
			continue;
		synth->text.size--; /* the newline */
		add_thread(synth, pid, tid, pid, buf_text(&synth->text));
		found = found == pid ? tid : found;
	}
	return found;
}

void synth_process(struct synth *synth, pid_t pid)
{
	struct proc_stat stat;
	int rc = proc_is_foreign() ? -ESRCH : proc_read_stat(pid, &synth->text, &stat);

	if (rc == -EACCES || rc == -EPERM)
		buf_add_u32(&synth->unreadable, (uint32_t)pid);
	if (rc < 0)
		return;
	add_thread(synth, pid, pid, stat.parent, stat.name);

	pid_t other = stat.thread_count > 1 ? add_other_threads(synth, pid) : pid;

	if ((synth->kinds & SIDEBAND_MMAP) && !stat.kernel_thread)
		synth_mappings(synth, pid, stat.zombie ? other : pid);
}

int synth_all_processes(struct synth *synth, struct error *err)
{
	AUTO(proc_walk_done) struct proc_walk processes;
	int rc = proc_walk_processes(&processes);

	if (rc < 0 && rc != -ENOENT) { /* a bare root has been reported */
		error_set(err, -rc, "cannot list the processes in /proc");
		error_hint(err, "record with --no-sideband");
		return rc;
	}
	for (pid_t pid; (pid = proc_walk_next(&processes));) {
		synth_process(synth, pid);
		TRY(synth_flush(synth, BATCH_BYTES, err));
	}
	return 0;
}
