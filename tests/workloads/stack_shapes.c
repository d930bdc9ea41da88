/* stack_shapes [--faults] [--stay] SHAPE [AMOUNT [ARGUMENT...]]: works under a known stack, for
 * that many milliseconds of CPU time, or with --faults for exactly that many page faults. With
 * --stay it then waits to be ended.
 * It is built without frame pointers, and stack_shapes.cmake adds other builds. */
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "workload.h"

static long amount, number;
static char *fresh; /* with --faults, the next page that has never been touched */
static long page_size;
static char **words;
static volatile long sink;

#define FRESH_PAGES 4096

static long used_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

#define FOR_A_WHILE(rounds)                                                           \
	for (long end_ = fresh ? 0 : used_ms() + amount; !fresh && used_ms() < end_;) \
		for (int round_ = 0; round_ < (rounds); round_++)

/* Each turn has a page of its own at `fresh`. */
#define FOR_EACH_FAULT() for (long turn_ = 0; fresh && turn_ < amount; turn_++, fresh += page_size)

NAMED static void burn(void)
{
	FOR_EACH_FAULT()
	*(volatile char *)fresh = 1;
	FOR_A_WHILE(200000)
	sink++;
}

NAMED static void middle(void)
{
	volatile char room[200];

	room[0] = 1;
	burn();
	sink += room[0];
}

NAMED static void shape_plain(void)
{
	middle();
}

/* Little but a prologue, calls through the PLT, and an epilogue. */
NAMED static long tiny(long a, long b, long c, long d)
{
	static const char *volatile text = "x";

	return (long)strlen(text) * a + (long)strlen(text) * b + c * d + a * c;
}

NAMED static void shape_calls(void)
{
	FOR_A_WHILE(20000)
	sink = tiny(sink & 3, 2, 3, 4);
}

NAMED static void shape_vdso(void)
{
	struct timespec now;

	/* The vDSO answers for this clock whatever the clock source. */
	FOR_EACH_FAULT()
	clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)fresh);
	FOR_A_WHILE(2000)
	clock_gettime(CLOCK_MONOTONIC, &now);
}

NAMED static void shape_kernel(void)
{
	FOR_EACH_FAULT()
	uname((struct utsname *)fresh);
}

#if defined(__x86_64__)
/* In assembly, since a compiler's CFI would not know of the push. */
void set_flags(long flags);
__asm__(".pushsection .text; .type set_flags, @function; set_flags: .cfi_startproc;"
	"push %rdi; .cfi_adjust_cfa_offset 8; popf; .cfi_adjust_cfa_offset -8; ret;"
	".cfi_endproc; .size set_flags, . - set_flags; .popsection");

NAMED static void on_step(int signal_number)
{
	burn();
	(void)signal_number;
}
#endif

/* The trap flag interrupts one call of tiny() after each instruction. */
NAMED static void shape_steps(void)
{
#if defined(__x86_64__)
	sigaction(SIGTRAP, &(struct sigaction){ .sa_handler = on_step }, NULL);
	set_flags(0x302);
	sink = tiny(sink & 3, 2, 3, 4);
	set_flags(0x202);
#endif
}

static char *map_pages(long count, int protection)
{
	size_t size = (size_t)(count * page_size);
	char *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		err(1, "cannot map memory");
	madvise(pages, size, MADV_NOHUGEPAGE);
	return pages;
}

static char *volatile forbidden;

NAMED static void handler(int signal_number)
{
	burn();
	sink = signal_number + mprotect(forbidden, 1, PROT_WRITE);
}

NAMED static void interrupted(int flags)
{
	static char other_stack[1 << 16];

	sigaltstack(&(stack_t){ other_stack, 0, sizeof(other_stack) }, NULL);
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL);
	forbidden = map_pages(1, PROT_NONE);
	*(volatile char *)forbidden = 1;
}

NAMED static void shape_signal(void)
{
	interrupted(0);
}

NAMED static void shape_altstack(void)
{
	interrupted(SA_ONSTACK);
}

NAMED __attribute__((noreturn)) static void never_returns(void)
{
	burn();
	_exit(0);
}

/* Its return address is the first byte past it. */
NAMED static void shape_last_call(void)
{
	never_returns();
}

/* On x86-64, gcc describes such a frame with expressions. */
NAMED static void shape_aligned(void)
{
	_Alignas(128) volatile char aligned[128];
	volatile char *varying = alloca((size_t)number + 16);

	aligned[0] = varying[0] = 1;
	burn();
	sink += aligned[0] + varying[0];
}

/* The kernel copies no stack whose top lies in a page that was never touched, as a leaf's can. */
NAMED static void touch_stack(void)
{
	volatile char room[512];

	room[0] = room[sizeof(room) - 1] = 1;
}

/* NOLINTNEXTLINE(misc-no-recursion): that is its purpose */
NAMED static void descend(long depth)
{
	volatile char room[8];

	room[0] = 1;
	if (depth > 1) {
		descend(depth - 1);
	} else {
		touch_stack();
		burn();
	}
	sink += room[0];
}

NAMED static void shape_deep(void)
{
	descend(number);
}

static void run_thread(const pthread_attr_t *attributes, void *(*start)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, attributes, start, NULL) != 0)
		errx(1, "cannot start a thread");
	pthread_join(thread, NULL);
}

NAMED static void *in_thread(void *unused)
{
	burn();
	return unused;
}

NAMED static void shape_thread(void)
{
	run_thread(NULL, in_thread);
}

NAMED static void large_frame(void)
{
	volatile char room[20000];

	for (size_t at = 0; at < sizeof(room); at += 1000)
		room[at] = 1;
	middle();
	sink += room[0];
}

NAMED static void *growing(void *unused)
{
	while (access("grow", F_OK) < 0)
		middle();
	while (access("end", F_OK) < 0)
		large_frame();
	return unused;
}

/* A thread whose stack is shallow until there is a file "grow", and deep until there is "end". */
NAMED static void shape_growing(void)
{
	run_thread(NULL, growing);
}

NAMED static void *deep_in_thread(void *unused)
{
	descend(number);
	return unused;
}

NAMED static void shape_deep_thread(void)
{
	/* With memory after it, so that the kernel's copy does not end at the stack's base. */
	char *stack = memset(map_pages(256, PROT_READ | PROT_WRITE), 0, 256 * (size_t)page_size);
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, 128 * (size_t)page_size);
	run_thread(&attributes, deep_in_thread);
}

/* Code in anonymous memory, which keeps a frame pointer and calls its argument. */
NAMED static void shape_jit(void)
{
#if defined(__x86_64__)
	static const uint8_t code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3 };
#else
	static const uint32_t code[] = { 0xa9be7bfd, 0x910003fd, 0xd63f0000, 0xa8c27bfd,
					 0xd65f03c0 };
#endif
	char *page = map_pages(1, PROT_READ | PROT_WRITE | PROT_EXEC);

	memcpy(page, code, sizeof(code));
	__builtin___clear_cache(page, page + sizeof(code));
	sink = (long)__builtin_frame_address(0); /* whoever calls a JIT's code keeps one too */
	((void (*)(void (*)(void)))page)(burn);
}

static void (*trampoline)(long, long, long, void (*)(long));

/* NOLINTNEXTLINE(misc-no-recursion): as an interpreter's */
NAMED static void evaluate(long depth)
{
	if (depth)
		trampoline(depth - 1, 0, 0, evaluate);
	else
		burn();
	sink++;
}

/* As CPython with -X perf, which calls its fourth argument from a read-only arena. With 1 for its
 * argument, x86-64's keeps a frame pointer, as in later versions. */
NAMED static void shape_trampoline(void)
{
#if defined(__x86_64__)
	static const uint8_t codes[][12] = {
		{ 0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3 },
		{ 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3 },
	};
#else
	static const uint32_t codes[][5] = { { 0xa9bf7bfd, 0x910003fd, 0xd63f0060, 0xa8c17bfd,
					       0xd65f03c0 } };
#endif
	char *arena = map_pages((1 << 16) / page_size, PROT_READ | PROT_WRITE);

	memcpy(arena, codes[number == 1 && sizeof(codes) > sizeof(*codes)], sizeof(*codes));
	__builtin___clear_cache(arena, arena + sizeof(*codes));
	mprotect(arena, 1 << 16, PROT_READ | PROT_EXEC);
	trampoline = (void *)arena;
	evaluate(2);
}

/* Generated code that clears the frame pointer's register, and writes to its argument. */
NAMED static void shape_careless_jit(void)
{
#if defined(__x86_64__)
	static const uint8_t code[] = { 0x55, 0x31, 0xed, 0xc6, 0x07, 0x01, 0x5d, 0xc3 };
#else
	static const uint32_t code[] = { 0xaa1d03e1, 0xaa1f03fd, 0x3900001f, 0xaa0103fd,
					 0xd65f03c0 };
#endif
	char *page = map_pages(1, PROT_READ | PROT_WRITE | PROT_EXEC);

	memcpy(page, code, sizeof(code));
	__builtin___clear_cache(page, page + sizeof(code));
	FOR_EACH_FAULT()
	((void (*)(char *))page)(fresh);
}

/* Its caller is a function that never called it. */
NAMED static void shape_context(void)
{
	static ucontext_t here, there;

	getcontext(&there);
	there.uc_stack =
		(stack_t){ map_pages(16, PROT_READ | PROT_WRITE), 0, 16 * (size_t)page_size };
	there.uc_link = &here;
	makecontext(&there, middle, 0);
	swapcontext(&here, &there);
}

/* Each library in turn, at the same address. */
NAMED static void shape_dlopen(void)
{
#ifndef STATIC
	for (char **path = words; *path; path++) {
		void *library = dlopen(*path, RTLD_NOW);
		void (*enter)(void (*)(void)) = library ? dlsym(library, "plugin_enter") : NULL;

		if (!enter)
			errx(1, "%s", dlerror());
		enter(burn);
		dlclose(library);
	}
#endif
}

/* Runs a shell command first, which may remove or replace this program. */
NAMED static void shape_after(void)
{
	/* NOLINTNEXTLINE(cert-env33-c) */
	if (system(words[0]) != 0)
		errx(1, "'%s' failed", words[0]);
	middle();
}

/* The text is put together here, so that it is nowhere but on the stack. */
NAMED static void shape_secret(void)
{
	char secret[32];

	(void)snprintf(secret, sizeof(secret), "password-%ld", 1000003 * number);
	burn();
	sink += (long)strlen(secret);
}

#define SHAPE(name)                 \
	{                           \
#name, shape_##name \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} shapes[] = { SHAPE(plain),       SHAPE(calls),   SHAPE(vdso),         SHAPE(signal),
		       SHAPE(altstack),    SHAPE(aligned), SHAPE(deep),         SHAPE(thread),
		       SHAPE(last_call),   SHAPE(jit),     SHAPE(after),        SHAPE(dlopen),
		       SHAPE(secret),      SHAPE(kernel),  SHAPE(steps),        SHAPE(trampoline),
		       SHAPE(deep_thread), SHAPE(context), SHAPE(careless_jit), SHAPE(growing) };

	int stays = 0;

	page_size = sysconf(_SC_PAGESIZE);
	for (; argc > 1 && *argv[1] == '-'; argc--, argv++) {
		stays |= !strcmp(argv[1], "--stay");
		if (!strcmp(argv[1], "--faults"))
			fresh = map_pages(FRESH_PAGES, PROT_READ | PROT_WRITE);
	}
	amount = number_argument(argc, argv, 2, 100);
	words = argv + (argc < 3 ? argc : 3);
	number = *words ? strtol(*words, NULL, 10) : 0;
	for (size_t i = 0; argc > 1 && i < sizeof(shapes) / sizeof(*shapes); i++) {
		if (!strcmp(argv[1], shapes[i].name)) {
			shapes[i].run();
			if (stays)
				pause();
			return 0;
		}
	}
	errx(2, "name a shape");
}
