#include "recorder/commands/doctor/checks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/capability.h>
#include <sys/resource.h>

#include "common/file.h"
#include "common/loop.h"
#include "common/shortage.h"
#include "common/units.h"
#include "recorder/counters/counter.h"
#include "recorder/events/tracepoint.h"
#include "recorder/host/access.h"
#include "recorder/host/path.h"
#include "recorder/host/privilege.h"

#define GATE_EXAMPLE "--versus ./old/app -- ./app"
#define VALGRIND_GATE "lrec gate --source valgrind " GATE_EXAMPLE
#define RING_USUAL (512 * KIB)

void finding_fail(struct finding *finding, const struct error *err)
{
	finding->verdict = VERDICT_MISSING;
	buf_printf(&finding->detail, "%s", err->message);
	buf_printf(&finding->fix, "%s", err->hint);
}

void finding_done(struct finding *finding)
{
	buf_done(&finding->detail);
	buf_done(&finding->fix);
}

static void find(struct finding *finding, enum verdict verdict, const char *detail, const char *fix)
{
	finding->verdict = verdict;
	buf_printf(&finding->detail, "%s", detail);
	buf_printf(&finding->fix, "%s", fix);
}

static void check_paranoid(struct finding *finding)
{
	struct error err = { 0 };

	if (counter_check_any(PARANOID_OWN_TASKS, &err) < 0) {
		finding_fail(finding, &err);
		return;
	}
	buf_printf(&finding->detail, "level %d: ", access_paranoid());
	if (counter_try_dummy(true, true) == 0) {
		find(finding, VERDICT_OK, "you can record whole CPUs and the kernel", "");
	} else if (counter_try_dummy(false, true) == 0) {
		find(finding, VERDICT_LIMITED,
		     "you can record your own tasks and the kernel, but not whole CPUs", "");
		access_fix_paranoid(&finding->fix, PARANOID_CPUS);
	} else {
		find(finding, VERDICT_LIMITED, "you can record your own tasks, in user space only",
		     "");
		access_fix_paranoid(&finding->fix, PARANOID_KERNEL);
	}
}

static void check_pmu(struct finding *finding)
{
	struct error err = { 0 };

	if (!counter_has_pmu()) {
		find(finding, VERDICT_MISSING,
		     "none, so cycles falls back to cpu-clock; software events work",
		     "in a virtual machine, have the host pass its PMU on: qemu -cpu host,pmu=on");
		return;
	}

	int rc = counter_try_named("cycles", &(struct counter_trial){ .samples = true }, &err);

	/* A missing permission is the next check's to report. */
	if (rc == 0 || counter_is_forbidden(-rc)) {
		find(finding, VERDICT_OK, "there are hardware counters; 'lrec events' lists them",
		     "");
		return;
	}
	buf_printf(&finding->detail, "there is one, but lrec ");
	find(finding, VERDICT_LIMITED, err.message, err.hint);
}

static void check_capabilities(struct finding *finding)
{
	const struct {
		const char *name, *use;
		bool held;
	} wanted[] = {
		{ "CAP_PERFMON", "any task or CPU", privilege_may_monitor() },
		{ "CAP_IPC_LOCK", "rings of any size", privilege_permitted_on_host(CAP_IPC_LOCK) },
		{ "CAP_SYSLOG", "kernel addresses", privilege_permitted_on_host(CAP_SYSLOG) },
	};

	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		buf_printf(&finding->detail, "%s%s %s (%s)", i ? ", " : "",
			   wanted[i].held ? "has" : "lacks", wanted[i].name, wanted[i].use);
		if (!wanted[i].held)
			finding->verdict = VERDICT_LIMITED;
	}
	if (finding->verdict != VERDICT_OK)
		access_fix_capabilities(&finding->fix);
}

static void check_locked_memory(struct finding *finding)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	uint64_t cpus = (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
	struct rlimit limit = { 0 };
	int64_t allowance_kib = 0;
	uint64_t size = 0;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (privilege_permitted_on_host(CAP_IPC_LOCK) || limit.rlim_cur == RLIM_INFINITY ||
	    access_paranoid() <= PARANOID_TRACEPOINT_DATA) {
		find(finding, VERDICT_OK, "no limit on rings", "");
		return;
	}
	file_read_number(&allowance_kib, "/proc/sys/kernel/perf_event_mlock_kb");
	for (uint64_t next = page;
	     next + page <= (uint64_t)allowance_kib * KIB + limit.rlim_cur / cpus; next *= 2)
		size = next;
	buf_printf(&finding->detail,
		   "rings of up to %s (-m %ju), less what your other captures use",
		   format_size(size).text, (uintmax_t)(size / page));
	if (size < RING_USUAL) {
		finding->verdict = VERDICT_LIMITED;
		access_fix_locked_memory(&finding->fix, RING_USUAL + page);
	}
}

static int count_tracepoint(void *context, const char *name UNUSED, uint64_t id UNUSED)
{
	++*(size_t *)context;
	return 0;
}

static void check_tracefs(struct finding *finding)
{
	struct error err = { 0 };
	size_t count = 0;

	if (tracepoints_match(NULL, "sched", "*", count_tracepoint, &count, &err) < 0) {
		finding_fail(finding, &err);
	} else if (privilege_may_monitor() || access_paranoid() <= PARANOID_TRACEPOINT_DATA) {
		find(finding, VERDICT_OK, "tracepoints can be recorded", "");
	} else {
		find(finding, VERDICT_LIMITED, "tracepoints can be listed, but not recorded", "");
		access_fix_paranoid(&finding->fix, PARANOID_TRACEPOINT_DATA);
	}
}

static void check_io_uring(struct finding *finding)
{
	struct error err = { 0 };
	struct loop *loop = NULL;
	int64_t disabled = 0;

	privilege_raise(PRIVILEGE_LOCKED_MEMORY);
	int rc = loop_new(LOOP_URING, &loop, &err);
	privilege_lower(PRIVILEGE_LOCKED_MEMORY);
	loop_free(loop);
	if (rc == 0) {
		find(finding, VERDICT_OK, "available", "");
		return;
	}
	finding->verdict = VERDICT_LIMITED;
	buf_printf(&finding->detail, "refused (%s); lrec records the same with poll and pwrite",
		   strerror(-rc));
	file_read_number(&disabled, "/proc/sys/kernel/io_uring_disabled");
	if (disabled)
		buf_printf(&finding->fix, "to allow it: sudo sysctl kernel.io_uring_disabled=0");
	else if (rc == -ENOMEM)
		buf_printf(&finding->fix,
			   "to make room in this shell: sudo prlimit --pid $$ --memlock=unlimited");
	else if (access_has_seccomp())
		buf_printf(&finding->fix,
			   "allow io_uring_setup, io_uring_enter and io_uring_register "
			   "in the seccomp profile");
}

/* Hidden addresses are all 0. So are those of the per-CPU symbols that may come first. */
static bool kernel_addresses_show(int fd)
{
	char text[64 * KIB];
	size_t size = 0;
	ssize_t got = 0;

	while (size < sizeof(text) - 1 &&
	       (got = read(fd, text + size, sizeof(text) - 1 - size)) > 0)
		size += (size_t)got;
	if (got < 0)
		shortage_note(-errno);
	text[size] = '\0';
	for (const char *line = text; line; line = strchr(line + 1, '\n'))
		if (strtoull(line, NULL, 16))
			return true;
	return false;
}

static void check_kernel_symbols(struct finding *finding)
{
	int64_t restriction = 0;

	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);
	AUTO_CLOSE int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);
	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	if (fd < 0) {
		shortage_note(-errno);
		find(finding, VERDICT_MISSING, "/proc/kallsyms cannot be read",
		     "give perf a copy of the kernel: perf report --vmlinux FILE");
		return;
	}
	if (kernel_addresses_show(fd)) {
		find(finding, VERDICT_OK, "addresses in /proc/kallsyms are visible", "");
		return;
	}
	file_read_number(&restriction, "/proc/sys/kernel/kptr_restrict");
	finding->verdict = VERDICT_MISSING;
	buf_printf(&finding->detail,
		   "hidden at kernel.kptr_restrict %d, so kernel samples get no names",
		   (int)restriction);
	/* At 1 they need CAP_SYSLOG. At 0 they need that, or a paranoid level of 1 or less. */
	if (privilege_permitted_on_host(CAP_SYSLOG))
		buf_printf(&finding->fix, "to show them: sudo sysctl kernel.kptr_restrict=1");
	else
		buf_printf(&finding->fix,
			   "to show them to every user: sudo sysctl kernel.kptr_restrict=0%s",
			   access_paranoid() > PARANOID_KERNEL ? " kernel.perf_event_paranoid=1"
							       : "");
}

static void check_container(struct finding *finding)
{
	const char *runtime = access_container();

	if (!runtime) {
		find(finding, VERDICT_OK,
		     access_has_seccomp() ? "none found, but there is a seccomp filter"
					  : "none found",
		     "");
		return;
	}
	buf_printf(&finding->detail, "%s: ", runtime);
	find(finding, VERDICT_LIMITED,
	     "tasks outside it may have no pid or name, and sysctls are set on the host",
	     "to see the host's tasks: docker run --pid host ...");
}

/* Counting under Valgrind needs neither a PMU nor privilege, so it is the gate to begin with. */
static void check_gate(struct finding *finding)
{
	if (path_has_program("valgrind"))
		find(finding, VERDICT_OK, "Valgrind can count instructions: " VALGRIND_GATE, "");
	else if (counter_has_pmu() &&
		 counter_try_named("instructions:u", &(struct counter_trial){ 0 },
				   &(struct error){ 0 }) == 0)
		find(finding, VERDICT_OK, "the PMU can count instructions: lrec gate " GATE_EXAMPLE,
		     "");
	else
		find(finding, VERDICT_MISSING,
		     "nothing here counts instructions, so a gate would miss CPU regressions",
		     "sudo apt install valgrind, and then: " VALGRIND_GATE);
}

const struct check checks[] = {
	{ "pmu", "PMU", check_pmu },
	{ "paranoid", "paranoid level", check_paranoid },
	{ "capabilities", "capabilities", check_capabilities },
	{ "locked_memory", "locked memory", check_locked_memory },
	{ "tracefs", "tracefs", check_tracefs },
	{ "io_uring", "io_uring", check_io_uring },
	{ "kernel_symbols", "kernel symbols", check_kernel_symbols },
	{ "container", "container", check_container },
	{ "gate", "CI gate", check_gate },
};

const size_t check_count = ARRAY_SIZE(checks);
