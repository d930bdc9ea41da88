/* tests/workloads/major_fault.h: major faults on demand, from a file in the current folder. */
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "workload.h"

struct cold_page {
	int fd;
	size_t size;
	char *address;
};

static inline struct cold_page cold_page_make(void)
{
	char name[] = "cold-XXXXXX";
	struct cold_page page = { mkostemp(name, O_CLOEXEC), (size_t)sysconf(_SC_PAGESIZE) };

	if (page.fd < 0 || unlink(name) < 0 || ftruncate(page.fd, (off_t)page.size) < 0)
		err(1, "cannot make a file here");
	page.address = mmap(NULL, page.size, PROT_READ, MAP_SHARED, page.fd, 0);
	if (page.address == MAP_FAILED)
		err(1, "mmap");
	madvise(page.address, page.size, MADV_RANDOM);
	return page;
}

static inline long major_faults_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_majflt;
}

NAMED static char read_cold_page(const volatile char *address)
{
	return *address;
}

/* Takes exactly one major fault, in read_cold_page. A busy page can survive one eviction. */
static inline void cold_page_fault(const struct cold_page *page)
{
	long before = major_faults_so_far();

	for (int tries = 0; major_faults_so_far() == before; tries++) {
		if (tries == 1000)
			errx(1, "no major fault: the current folder must be on a disk");
		madvise(page->address, page->size, MADV_DONTNEED);
		posix_fadvise(page->fd, 0, 0, POSIX_FADV_DONTNEED);
		read_cold_page(page->address);
	}
}
