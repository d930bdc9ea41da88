/* inlined FAULTS: touches fresh pages from functions that are inlined, so that each line's share of
 * the faults is known. It is C and C++, and is built in many ways. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define INLINE static inline __attribute__((always_inline))

INLINE void touch(volatile char *page)
{
	*page = 1; /* TOUCH */
}

INLINE char *checksum(char *at, long count, long page_size)
{
	for (long i = 0; i < count; i++, at += page_size)
		touch(at); /* CHECKSUM */
	return at;
}

char *handle(char *at, long count);

__attribute__((noinline)) char *handle(char *at, long count)
{
	/* With a call, every compiler gives it a frame. */
	long page_size = sysconf(_SC_PAGESIZE);

	at = checksum(at, count / 4 * 3, page_size); /* HANDLE_CALLS */
	for (long i = 0; i < count / 4; i++, at += page_size)
		*(volatile char *)at = 2; /* HANDLE_OWN */
	return at;
}

INLINE int serve(char *at, long count)
{
	return handle(at, count) == at; /* SERVE */
}

int main(int argc, char **argv)
{
	long count = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	size_t size = (size_t)(count * sysconf(_SC_PAGESIZE));
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		return 1;
	madvise(pages, size, MADV_NOHUGEPAGE);
	return serve((char *)pages, count); /* MAIN */
}
