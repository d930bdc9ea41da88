#include "recorder/commands/gate/tracer.h"

#include <poll.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "recorder/commands/gate/breakpoints.h"
#include "recorder/host/privilege.h"

#define FOLLOW (PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC)
#define STOPS_AT_ONCE 64 /* then the caller gets to look at its signals and its timeout */
#define DETACH_PATIENCE_MS 1000

struct traced_thread {
	pid_t tid;
	struct function_places places;
	bool inside;
	uint64_t return_pc, return_sp;
	bool stepping; /* over a breakpoint that is to stay, with none set meanwhile */
};

struct tracer {
	struct function_finder *finder;
	region_edge_fn *edge;
	void *context;
	struct hashmap threads;
	size_t inside; /* how many are */
	bool missed_return;
	bool detaching;
};

static struct traced_thread *find_or_add(struct tracer *tracer, pid_t tid)
{
	struct traced_thread *thread =
		hashmap_get_or_add(&tracer->threads, (uint64_t)tid, sizeof(*thread));

	if (thread)
		thread->tid = tid;
	return thread;
}

/* A thread can be killed at any moment, which is no failure. */
static int check(const struct tracer *tracer, int rc, struct error *err)
{
	if (rc >= 0 || rc == -ESRCH)
		return 0;
	rc = error_set(err, -rc, "--region: cannot follow %s with ptrace and a breakpoint",
		       tracer->finder->wanted);
	error_hint(err, "--markers and --source valgrind need neither");
	return rc;
}

int tracer_attach(pid_t command, struct function_finder *finder, region_edge_fn *edge,
		  void *context, struct tracer **ret, struct error *err)
{
	struct tracer *tracer = *ret = malloc(sizeof(*tracer));

	if (!tracer)
		return error_no_memory(err);
	*tracer = (struct tracer){ finder, edge, context };
	privilege_raise(PRIVILEGE_PROCESSES);

	int rc = ptrace(PTRACE_SEIZE, command, NULL, FOLLOW) < 0 ? -errno : 0;

	privilege_lower(PRIVILEGE_PROCESSES);
	TRY(check(tracer, rc, err));
	return find_or_add(tracer, command) ? 0 : error_no_memory(err);
}

static int cross(struct tracer *tracer, struct traced_thread *thread, bool inside,
		 struct error *err)
{
	thread->inside = inside;
	tracer->inside += inside ? 1 : -1;
	if (tracer->inside != inside || tracer->detaching)
		return 0;
	return tracer->edge(tracer->context, inside, err);
}

/* For a thread that has ended, or is now another program. */
static int forget(struct tracer *tracer, pid_t tid, struct error *err)
{
	AUTO_FREE struct traced_thread *thread = hashmap_remove(&tracer->threads, (uint64_t)tid);

	if (!thread || !thread->inside)
		return 0;
	tracer->missed_return = true;
	return cross(tracer, thread, false, err);
}

static int arm(const struct traced_thread *thread)
{
	const struct function_places *places = &thread->places;

	if (thread->stepping)
		return breakpoints_set(thread->tid, NULL, 0);
	if (thread->inside)
		return breakpoints_set(thread->tid, &thread->return_pc, 1);
	if (places->count)
		return breakpoints_set(thread->tid, places->entries, places->count);
	return breakpoints_set(thread->tid, &places->loader, places->loader != 0);
}

/* Has the other threads of its process stop, and so look for the function again. */
static void alert_siblings(const struct tracer *tracer, pid_t tid)
{
	char path[64];

	hashmap_for_each(slot, &tracer->threads) {
		pid_t other = (pid_t)slot->key;

		(void)snprintf(path, sizeof(path), "/proc/%d/task/%d", tid, other);
		if (other != tid && access(path, F_OK) == 0)
			ptrace(PTRACE_INTERRUPT, other, NULL, NULL);
	}
}

static int take_breakpoint(struct tracer *tracer, struct traced_thread *thread, struct error *err)
{
	struct stop_point point;
	int rc = stop_point_read(thread->tid, &point);

	if (rc < 0)
		return check(tracer, rc, err);
	if (thread->inside) {
		/* A deeper call of a recursion may return to the same place. */
		thread->stepping = point.sp < thread->return_sp;
		return thread->stepping ? 0 : cross(tracer, thread, false, err);
	}
	if (point.pc != thread->places.loader) {
		thread->return_pc = point.return_pc;
		thread->return_sp = point.return_sp;
		return cross(tracer, thread, true, err);
	}
	TRY(function_find(tracer->finder, thread->tid, &thread->places, err));
	thread->stepping = !thread->places.count;
	if (thread->places.count)
		alert_siblings(tracer, thread->tid);
	return 0;
}

/* Whether a stop for a signal is one that the tracer caused. */
static bool is_own_trap(const struct traced_thread *thread, int status)
{
	siginfo_t signal;

	if (status >> 8 != SIGTRAP)
		return false;
	return thread->stepping || (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &signal) == 0 &&
				    signal.si_code == TRAP_HWBKPT);
}

static int react(struct tracer *tracer, struct traced_thread *thread, int event, bool own_trap,
		 struct error *err)
{
	if (own_trap && thread->stepping)
		thread->stepping = false;
	else if (own_trap)
		TRY(take_breakpoint(tracer, thread, err));
	else if (event == PTRACE_EVENT_EXEC || event == PTRACE_EVENT_STOP) /* a new thread, too */
		TRY(function_find(tracer->finder, thread->tid, &thread->places, err));
	else
		return 0;
	return check(tracer, arm(thread), err);
}

static int take_stop(struct tracer *tracer, pid_t tid, int status, struct error *err)
{
	int event = status >> 16, rc = 0;
	unsigned long former = (unsigned long)tid;

	if (event == PTRACE_EVENT_EXEC) {
		ptrace(PTRACE_GETEVENTMSG, tid, NULL, &former);
		rc = forget(tracer, (pid_t)former, err) ?: forget(tracer, tid, err);
	}

	struct traced_thread *thread = find_or_add(tracer, tid);
	bool own_trap = thread && is_own_trap(thread, status);
	long signal = event || own_trap ? 0 : WSTOPSIG(status);

	if (!thread || tracer->detaching) {
		breakpoints_set(tid, NULL, 0);
		ptrace(PTRACE_DETACH, tid, NULL, signal);
		return thread ? forget(tracer, tid, err) : error_no_memory(err);
	}
	rc = rc ?: react(tracer, thread, event, own_trap, err);
	if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP) /* by job control */
		ptrace(PTRACE_LISTEN, tid, NULL, NULL);
	else
		ptrace(thread->stepping ? PTRACE_SINGLESTEP : PTRACE_CONT, tid, NULL, signal);
	return rc;
}

int tracer_tend(struct tracer *tracer, struct command *command, struct error *err)
{
	int rc = 0;

	for (int stops = 0; stops < STOPS_AT_ONCE && rc == 0; stops++) {
		struct rusage usage;
		int status;
		pid_t tid = wait4(-1, &status, __WALL | WNOHANG, &usage);

		if (tid <= 0)
			return 0;
		if (tid == command->pid && !WIFSTOPPED(status)) {
			command->ended = true;
			command->status = status;
			command->usage = usage;
		}
		rc = WIFSTOPPED(status) ? take_stop(tracer, tid, status, err)
					: forget(tracer, tid, err);
	}
	kill(getpid(), SIGCHLD); /* there may be more, whose signal is spent */
	return rc;
}

bool tracer_missed_return(const struct tracer *tracer)
{
	return tracer->missed_return;
}

void tracer_free(struct tracer *tracer)
{
	struct error ignored;

	if (!tracer)
		return;
	tracer->detaching = true;
	hashmap_for_each(slot, &tracer->threads)
		ptrace(PTRACE_INTERRUPT, (pid_t)slot->key, NULL, NULL);
	for (int ms = 0; tracer->threads.count && ms < DETACH_PATIENCE_MS; ms++) {
		poll(NULL, 0, 1);
		tracer_tend(tracer, &(struct command){ 0 }, &ignored);
	}
	hashmap_done_with_values(&tracer->threads);
	free(tracer);
}
