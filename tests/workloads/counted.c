/* counted STEP...: work of a known number of instructions, in each place where a count can go
 * wrong. spin N       N turns of two instructions work N       the same, inside the function `work`
 *   thread N     the same, in another thread
 *   faults N     N page faults
 *   touch N      the same, inside `work`; `nest N` after a recursion, and `aside N` in a thread
 *   fork         the child does the remaining steps, while the parent waits
 *   exec, spawn  a new copy of this program does them
 *   raw-fork     a fork that does not go through the C library's function
 *   begin, end   the markers
 *   unknown      an instruction that Valgrind lacks, if it is running there
 *   crash        a fault, likewise
 * Numbers of one length take the same work to read. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __clang__
#define WHOLE __attribute__((noinline))
#else
#define WHOLE __attribute__((noipa))
#endif

void spin(long turns);
void work(long turns, long pages, int depth);

WHOLE void spin(long turns)
{
	turns++;
#ifdef __x86_64__
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#else
	__asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#endif
}

static void take_faults(long pages)
{
	long size = sysconf(_SC_PAGESIZE);
	volatile char *memory = mmap(NULL, (size_t)((pages + 1) * size), PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, (size_t)((pages + 1) * size), MADV_NOHUGEPAGE);
	for (long i = 0; i < pages; i++)
		memory[i * size] = 1;
}

static WHOLE void descend(long turns, long pages, int depth)
{
	work(turns, pages, depth);
}

/* Its work comes after the deeper calls have returned to the same place as it will. */
WHOLE void work(long turns, long pages, int depth)
{
	if (depth)
		descend(0, 0, depth - 1);
	spin(turns);
	take_faults(pages);
}

static void *work_aside(void *number)
{
	work(0, *(long *)number, 0);
	return NULL;
}

static bool is_under_valgrind(void)
{
	return strstr(getenv("LD_PRELOAD") ?: "", "vgpreload");
}

static WHOLE void be_unknown(void)
{
#ifdef __x86_64__
	__asm__ volatile(".byte 0x62, 0xf1, 0x7d, 0x48, 0xef, 0xc0"); /* vpxord of zmm0 */
#else
	__asm__ volatile(".inst 0x04a03000"); /* SVE's eor */
#endif
}

static void wait_and_exit(pid_t child)
{
	int status;

	if (child)
		exit(waitpid(child, &status, 0) != child || status);
}

static void *spin_aside(void *turns)
{
	spin(*(long *)turns);
	return NULL;
}

static void in_thread(void *(*run)(void *), long number)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, &number) || pthread_join(thread, NULL))
		exit(1);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		const char *step = argv[i] ?: "";
		long number = 0;
		pid_t child = -1;

		for (const char *at = argv[i + 1] ?: ""; *at >= '0' && *at <= '9'; at++)
			number = 10 * number + *at - '0';
		if (!strcmp(step, "spin")) {
			spin(number);
		} else if (!strcmp(step, "work")) {
			work(number, 0, 0);
		} else if (!strcmp(step, "nest")) {
			descend(0, number, 3);
		} else if (!strcmp(step, "faults")) {
			take_faults(number);
		} else if (!strcmp(step, "touch")) {
			work(0, number, 0);
		} else if (!strcmp(step, "thread")) {
			in_thread(spin_aside, number);
		} else if (!strcmp(step, "aside")) {
			in_thread(work_aside, number);
		} else if (!strcmp(step, "fork")) {
			wait_and_exit(fork());
		} else if (!strcmp(step, "raw-fork")) {
			wait_and_exit((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
		} else if (!strcmp(step, "exec")) {
			argv[i] = argv[0];
			return execv(argv[0], argv + i);
		} else if (!strcmp(step, "spawn")) {
			argv[i] = argv[0];
			posix_spawn(&child, argv[0], NULL, NULL, argv + i, environ);
			wait_and_exit(child);
		} else if (!strcmp(step, "begin") || !strcmp(step, "end")) {
			close(open(getenv(*step == 'b' ? "LREC_BEGIN" : "LREC_END") ?: "",
				   O_RDONLY));
		} else if (!strcmp(step, "unknown") && is_under_valgrind()) {
			be_unknown();
		} else if (!strcmp(step, "crash") && is_under_valgrind()) {
			raise(SIGSEGV);
		}
	}
	return 0;
}
