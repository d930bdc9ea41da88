/* mapped_jit MS NAME...: for each name, lists a function under it in /tmp/perf-PID.map, always at
 * the same address, and runs it for MS of CPU time. A name of "-" is not listed, "+NAME" is not
 * run, and "." waits for the file "go". */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

/* Counts its argument down to 0. */
#ifdef __aarch64__
static const uint32_t code[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#else
static const uint8_t code[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#endif

#define PLACE ((void *)0x10000000)

static void list(const char *name)
{
	char path[32];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());

	FILE *map = fopen(path, "ae");

	if (!map || fprintf(map, "%p %zx %s\n", PLACE, sizeof(code), name) < 0 || fclose(map))
		err(1, "%s", path);
}

int main(int argc, char **argv)
{
	clock_t each = (clock_t)number_argument(argc, argv, 1, 0) * (CLOCKS_PER_SEC / 1000);
	char *area = mmap(PLACE, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area != PLACE)
		err(1, "mmap");
	memcpy(area, code, sizeof(code));
	__builtin___clear_cache(area, area + sizeof(code));
	for (int i = 2; i < argc; i++) {
		if (!strcmp(argv[i], ".")) {
			while (access("go", F_OK) < 0)
				usleep(10000);
			continue;
		}
		if (*argv[i] == '+') {
			list(argv[i] + 1);
			continue;
		}
		if (strcmp(argv[i], "-") != 0)
			list(argv[i]);
		for (clock_t end = clock() + each; clock() < end;)
			((void (*)(long))area)(2000000);
	}
	return 0;
}
