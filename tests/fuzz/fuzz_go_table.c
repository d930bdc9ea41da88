/* The input is a Go program. */
#include <string.h>
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/images/go_table.h"

static int take(void *sum, const char *name, uint64_t address UNUSED, uint64_t size UNUSED)
{
	*(size_t *)sum += strlen(name);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);
	size_t sum = 0;

	file_write_at(fd, data, size, 0);
	go_table_each(fd, take, &sum);
	return 0;
}
