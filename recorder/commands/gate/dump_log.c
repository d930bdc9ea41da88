#include "recorder/commands/gate/dump_log.h"

#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

#include "common/buf.h"

int dump_log_open(struct dump_log *log, bool checks_first, struct error *err)
{
	/* The kernel merges a notice with an equal one before it. Writes keep opens apart. */
	const uint32_t wanted = IN_OPEN | IN_MODIFY | IN_CLOSE_WRITE;

	TRY(scratch_make(&log->folder, err));
	log->checks_first = checks_first;
	log->notices = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
	if (log->notices >= 0 && inotify_add_watch(log->notices, log->folder.path, wanted) >= 0)
		return 0;

	int rc = error_set(err, errno, "cannot watch %s with inotify", log->folder.path);

	error_hint(err, "raise fs.inotify.max_user_instances or fs.inotify.max_user_watches");
	return rc;
}

void dump_log_done(struct dump_log *log)
{
	fd_close(&log->notices);
	scratch_done(&log->folder);
	hashmap_done(&log->checked);
	free(log->events);
}

struct scratch_path dump_log_file(const struct dump_log *log, const struct dump_event *event)
{
	return scratch_file(&log->folder, "kept.%td", event - log->events);
}

int dump_log_refuse_late(struct error *err)
{
	int rc = error_plain(err, ENOBUFS,
			     "lrec was held up, and some of Valgrind's counts were lost meanwhile");

	error_hint(err, "run the gate again");
	return rc;
}

static int add(struct dump_log *log, enum dump_event_kind kind, pid_t pid, struct error *err)
{
	if (ARRAY_RESERVE(log->events, log->capacity, log->count + 1) < 0)
		return error_no_memory(err);
	log->events[log->count++] = (struct dump_event){ kind, pid };
	return 0;
}

static int take_dump(struct dump_log *log, const char *name, struct error *err)
{
	char *rest;
	pid_t pid = (pid_t)strtol(name + strlen(DUMP_PREFIX), &rest, 10);

	if (!*rest && log->checks_first && !hashmap_get(&log->checked, (uint64_t)pid))
		return hashmap_put(&log->checked, (uint64_t)pid, log) < 0 ? error_no_memory(err)
									  : 0;
	TRY(add(log, *rest ? DUMP_PART : DUMP_LAST, pid, err));
	if (rename(scratch_file(&log->folder, "%s", name).text,
		   dump_log_file(log, &log->events[log->count - 1]).text) == 0)
		return 0;
	return errno == ENOENT
		       ? dump_log_refuse_late(err)
		       : error_set(err, errno, "cannot rename a file in %s", log->folder.path);
}

static int take_notice(struct dump_log *log, const struct inotify_event *notice, struct error *err)
{
	const char *name = notice->len ? notice->name : "";

	if (notice->mask & IN_Q_OVERFLOW)
		return dump_log_refuse_late(err);
	if ((notice->mask & IN_CLOSE_WRITE) && !strncmp(name, DUMP_PREFIX, strlen(DUMP_PREFIX)))
		return take_dump(log, name, err);
	if (!(notice->mask & IN_OPEN) || strncmp(name, LOG_PREFIX, strlen(LOG_PREFIX)))
		return 0;

	char *rest;
	pid_t pid = (pid_t)strtol(name + strlen(LOG_PREFIX), &rest, 10);

	if (*rest) /* a core file */
		return 0;
	hashmap_remove(&log->checked, (uint64_t)pid);
	return add(log, DUMP_START, pid, err);
}

int dump_log_tend(struct dump_log *log, struct error *err)
{
	_Alignas(struct inotify_event) char notices[16 * KIB];
	ssize_t size;
	int rc = 0;

	while ((size = read(log->notices, notices, sizeof(notices))) > 0) {
		for (const char *at = notices; at < notices + size && rc == 0;) {
			const struct inotify_event *notice = (const void *)at;

			rc = take_notice(log, notice, err);
			at += sizeof(*notice) + notice->len;
		}
	}
	if (rc == 0 && size < 0 && errno != EAGAIN)
		return error_set(err, errno, "cannot watch %s", log->folder.path);
	return rc;
}

int dump_log_mark(void *context, bool inside, struct error *err)
{
	TRY(dump_log_tend(context, err));
	return add(context, inside ? DUMP_ENTER : DUMP_LEAVE, 0, err);
}
