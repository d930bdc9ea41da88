/* remaps LIBRARY TWIN [TURNS]: in each turn, takes a page fault in code that has come by each way
 * there is: dlopen after dlclose, a mapping laid over another, mprotect, a copy, fork and exec.
 * remaps LIBRARY TWIN TURNS loop: only maps and unmaps the two as code. */
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define CODE (PROT_READ | PROT_EXEC)
#define COPIED 64

typedef void touch_fn(volatile char *page);

static size_t page;

static char *map(char *at, size_t size, int prot, int fd)
{
	char *made = mmap(at, size, prot,
			  MAP_PRIVATE | (at ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	if (made == MAP_FAILED)
		err(1, "mmap");
	return made;
}

static void protect(char *at, size_t size, int prot)
{
	if (mprotect(at, size, prot) < 0)
		err(1, "mprotect");
}

NAMED static void fault_in(char *code)
{
	char *fresh = map(NULL, page, PROT_WRITE, -1);

	((touch_fn *)code)(fresh);
	munmap(fresh, page);
}

/* Returns where the function lies in the file. */
static size_t use_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	char **function = library ? dlsym(library, "remap_touch") : NULL;
	Dl_info info;

	if (!function || !dladdr(*function, &info))
		errx(1, "cannot load %s", path);

	size_t offset = (size_t)(*function - (char *)info.dli_fbase);

	fault_in(*function);
	dlclose(library);
	return offset;
}

static void turn(char **argv, const int *files)
{
	size_t offset = use_library(argv[1]), size = (offset / page + 1) * page;

	use_library(argv[2]);

	char *code = map(NULL, size + page, CODE, files[0]),
	     *copy = map(NULL, page, PROT_WRITE, -1);

	fault_in(code + offset);
	map(code, size, CODE, files[1]);
	fault_in(code + offset);
	map(code, size, PROT_READ, files[0]);
	protect(code + size - page, page, CODE);
	fault_in(code + offset);
	memcpy(copy, code + offset, COPIED);
	protect(copy, page, CODE);
	__builtin___clear_cache(copy, copy + COPIED);
	map(code, size, CODE, files[1]);
	if (fork() == 0) { /* the child is the first to run either */
		fault_in(code + offset);
		fault_in(copy);
		execl(argv[0], argv[0], argv[1], argv[2], "0", NULL);
		err(1, "exec");
	}
	wait(NULL);
	munmap(copy, page);
	munmap(code, size + page);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: remaps LIBRARY TWIN [TURNS [loop]]");

	int files[] = { open(argv[1], O_RDONLY | O_CLOEXEC), open(argv[2], O_RDONLY | O_CLOEXEC) };

	if (files[0] < 0 || files[1] < 0)
		err(1, "cannot open the libraries");
	page = (size_t)sysconf(_SC_PAGESIZE);
	use_library(argv[2]);
	for (long left = number_argument(argc, argv, 3, 1); left; left--) {
		if (argc > 4)
			munmap(map(NULL, page, CODE, files[left % 2]), page);
		else
			turn(argv, files);
	}
	return 0;
}
