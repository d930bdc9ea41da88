#include "recorder/symbols/source.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "common/file.h"
#include "common/units.h"
#include "recorder/host/privilege.h"

#define ANSWER_SIZE_MAX (256 * MIB)
#define WALL_PER_CPU 10

/* What the fork writes. The lines follow it, and then the names. */
struct source_answer {
	struct error error; /* or zeros */
	uint64_t lines_size, names_size, missing;
};

/* The limit is on top of what was inherited. Files that are only mapped do not count. */
static int limit_memory(uint64_t allowed)
{
	AUTO(buf_done) struct buf status = { 0 };
	struct rlimit limit;

	TRY(file_read(&status, "/proc/self/status"));

	const char *used = strstr(buf_text(&status), "\nVmData:");

	if (!used || getrlimit(RLIMIT_DATA, &limit) < 0)
		return -EINVAL;
	limit.rlim_cur = MIN(limit.rlim_cur, strtoull(strchr(used, ':') + 1, NULL, 10) * KIB +
						     MIN(allowed, INT64_MAX));
	return setrlimit(RLIMIT_DATA, &limit) < 0 ? -errno : 0;
}

static int set_timer(int which, int number, uint64_t ns)
{
	struct itimerval timer = { .it_value = { (time_t)(ns / NS_PER_SEC),
						 (suseconds_t)(ns % NS_PER_SEC / 1000) | 1 } };
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	if (signal(number, SIG_DFL) == SIG_ERR || sigprocmask(SIG_UNBLOCK, &one, NULL) < 0 ||
	    setitimer(which, &timer, NULL) < 0)
		return -errno;
	return 0;
}

static uint64_t wall_limit(uint64_t ns)
{
	return MIN(ns, UINT64_MAX / WALL_PER_CPU) * WALL_PER_CPU;
}

/* By CPU time, so that a busy machine gives the same answer. But a path of split DWARF may lead to
 * a FIFO. */
static int limit_time(uint64_t ns)
{
	return set_timer(ITIMER_PROF, SIGPROF, ns)
		       ?: set_timer(ITIMER_REAL, SIGALRM, wall_limit(ns));
}

static _Noreturn void answer_query(const struct source_query *query, struct source_limits limits,
				   int out)
{
	struct source_answer answer = { 0 };
	struct source_table table = { 0 };
	int rc = limit_time(limits.ns) ?: limit_memory(limits.memory);

	privilege_shed();
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (rc < 0)
		error_set(&answer.error, -rc, "its reader cannot be limited");
	else
		rc = source_parse_dwarf(query, &table, &answer.error);
	if (rc == -ENOMEM || table.lines.size + table.names.size > ANSWER_SIZE_MAX)
		_exit(ENOMEM);
	if (rc == 0)
		answer = (struct source_answer){
			{ 0 }, table.lines.size, table.names.size, table.missing
		};
	_exit(file_write(out, &answer, sizeof(answer)) ||
	      file_write(out, table.lines.data, answer.lines_size) ||
	      file_write(out, table.names.data, answer.names_size));
}

bool source_table_is_sound(const struct source_table *table, size_t count)
{
	size_t size = table->names.size, lines = source_line_count(table);

	if (lines < count || table->missing >= size || table->names.data[size - 1])
		return false;
	for (size_t i = 0; i < lines; i++) {
		const struct source_line *line = source_line_at(table, i);

		if (line->file >= size || line->function >= size ||
		    !line->function != !line->caller ||
		    (line->caller &&
		     (line->caller < count || line->caller >= (i < count ? lines : i))))
			return false;
	}
	return true;
}

static int take_answer(const struct buf *bytes, size_t count, struct source_table *ret,
		       struct error *err)
{
	const struct source_answer *answer = (const void *)bytes->data;
	size_t size = bytes->size - sizeof(*answer);

	if (answer->error.code)
		return error_plain(err, answer->error.code, "%.500s", answer->error.message);
	if (answer->lines_size <= size && answer->names_size == size - answer->lines_size) {
		buf_add(&ret->lines, answer + 1, answer->lines_size);
		buf_add(&ret->names, (const char *)(answer + 1) + answer->lines_size,
			answer->names_size);
		ret->missing = (uint32_t)answer->missing;
	}
	if (ret->lines.failed || ret->names.failed)
		return error_no_memory(err);
	return source_table_is_sound(ret, count)
		       ? 0
		       : error_plain(err, EBADMSG, "its reader gave no sound answer");
}

static int explain_end(int status, struct source_limits limits, struct error *err)
{
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		return error_plain(err, ETIMEDOUT, "reading its DWARF takes over %s",
				   format_duration(wall_limit(limits.ns)).text);
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGPROF)
		return error_plain(err, ETIMEDOUT, "reading its DWARF takes over %s of CPU time",
				   format_duration(limits.ns).text);
	if (WIFEXITED(status) && WEXITSTATUS(status) == ENOMEM)
		return error_plain(
			err, EFBIG,
			"reading its DWARF takes over %s of memory, or more than there is",
			format_size(limits.memory).text);
	if (WIFSIGNALED(status))
		return error_plain(err, EBADMSG, "its reader was ended (%s)",
				   strsignal(WTERMSIG(status)));
	return error_plain(err, EBADMSG, "its reader gave no answer");
}

int source_read(const struct source_query *query, struct source_limits limits,
		struct source_table *ret, struct error *err)
{
	AUTO(buf_done) struct buf bytes = { 0 };
	int ends[2], status = 0;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "its reader cannot be started");

	pid_t pid = fork();

	if (!pid) {
		close(ends[0]);
		answer_query(query, limits, ends[1]);
	}
	fd_close(&ends[1]);

	int rc = pid < 0 ? -errno : file_read_rest(ends[0], &bytes);

	close(ends[0]);
	if (pid > 0)
		TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (rc < 0)
		return error_set(err, -rc, "its reader cannot be %s",
				 pid < 0 ? "started" : "heard");
	if (status || bytes.size < sizeof(struct source_answer))
		return explain_end(status, limits, err);
	return take_answer(&bytes, query->count, ret, err);
}

void source_table_done(struct source_table *table)
{
	buf_done(&table->lines);
	buf_done(&table->names);
}
