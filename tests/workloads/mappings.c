/* mappings [COUNT]: maps a page of its own file as code COUNT times, each at a new address. Then a
 * child that never execs takes one major fault, in read_cold_page. */
#include <sys/wait.h>

#include "major_fault.h"

int main(int argc, char **argv)
{
	size_t count = (size_t)number_argument(argc, argv, 1, 1000);
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	char *room = mmap(NULL, (count + 1) * page, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (fd < 0 || room == MAP_FAILED)
		err(1, "cannot reserve %zu pages", count);
	for (char *at = room; at < room + count * page; at += page)
		if (mmap(at, page, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) != at ||
		    munmap(at, page) < 0)
			err(1, "mmap");
	if (fork() == 0) {
		struct cold_page cold = cold_page_make();

		cold_page_fault(&cold);
	}
	wait(NULL);
	return 0;
}
