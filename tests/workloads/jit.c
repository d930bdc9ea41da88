/* jit [IDLE_MS [CODE_FIRST]]: generates a function, describes it in jit-PID.dump as jitted_loop,
 * sleeps, and runs it for 150 ms of CPU time. With CODE_FIRST, the code is mapped before the dump.
 */
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

/* Counts its argument down to 0. */
#ifdef __aarch64__
#define MACHINE EM_AARCH64
static const uint32_t code[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 }; /* subs; b.ne; ret */
#else
#define MACHINE EM_X86_64
static const uint8_t code[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 }; /* dec; jnz; ret */
#endif

struct dump_header {
	uint32_t magic, version, size, machine, padding, pid;
	uint64_t time, flags;
};

struct __attribute__((packed)) code_load {
	uint32_t kind, size;
	uint64_t time;
	uint32_t pid, tid;
	uint64_t mapped_at, code_at, code_size, index;
	char name[12];
	uint8_t code[sizeof(code)];
};

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static char *generate(void)
{
	char *area = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		err(1, "mmap");
	memcpy(area, code, sizeof(code));
	__builtin___clear_cache(area, area + sizeof(code));
	return area;
}

/* Readers find the dump by its mapping, in which no sample ever lands. */
static int open_dump(uint32_t pid)
{
	struct dump_header header = { 0x4a695444, 1,   sizeof(header),      MACHINE,
				      0,          pid, now(CLOCK_MONOTONIC) };
	char path[32];

	snprintf(path, sizeof(path), "jit-%u.dump", pid);

	int fd = open(path, O_CREAT | O_TRUNC | O_RDWR | O_CLOEXEC, 0644);

	if (fd < 0 || write(fd, &header, sizeof(header)) != sizeof(header) ||
	    mmap(NULL, sizeof(header), PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) == MAP_FAILED)
		err(1, "%s", path);
	return fd;
}

int main(int argc, char **argv)
{
	uint32_t pid = (uint32_t)getpid();
	char *area = number_argument(argc, argv, 2, 0) ? generate() : NULL;
	int dump = open_dump(pid);

	area = area ?: generate();

	struct code_load load = { .size = sizeof(load),
				  .time = now(CLOCK_MONOTONIC),
				  .pid = pid,
				  .tid = pid,
				  .mapped_at = (uintptr_t)area,
				  .code_at = (uintptr_t)area,
				  .code_size = sizeof(code),
				  .name = "jitted_loop" };

	memcpy(load.code, code, sizeof(code));
	if (write(dump, &load, sizeof(load)) != sizeof(load))
		err(1, "write");
	usleep((useconds_t)number_argument(argc, argv, 1, 0) * 1000);
	for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 150000000;
	     now(CLOCK_THREAD_CPUTIME_ID) < end;)
		((void (*)(long))area)(5000000);
	return 0;
}
