#include "recorder/output/leftover.h"

#include <fcntl.h>

#include "common/file.h"
#include "common/spare.h"
#include "recorder/output/recount.h"

#define EMPTY_SIZE_MAX MIB /* a larger file is not worth reading to find out */

/* A finished file ends where its last feature does. */
bool leftover_is_unfinished(int fd, uint64_t size)
{
	struct file_header header;
	struct file_section last;

	if (file_read_at(fd, &header, sizeof(header), 0) < 0 || header.magic != FILE_MAGIC ||
	    header.size != sizeof(header))
		return false;

	size_t count = feature_bits_count(header.features);

	if (!count || !header.data.size)
		return true;

	uint64_t last_at = header.data.offset + header.data.size + (count - 1) * sizeof(last);

	return file_read_at(fd, &last, sizeof(last), last_at) < 0 ||
	       last.offset + last.size != size;
}

/* That space reads as a hole. Left on, it would be shipped, and
 * would push real segments out. It is no failure if it has to stay. */
void leftover_trim(const char *path, const struct stat *status)
{
	AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	off_t end = 0;

	for (off_t data; end >= 0 && (data = lseek(fd, end, SEEK_DATA)) >= 0;)
		end = lseek(fd, data, SEEK_HOLE);
	if (errno == ENXIO && end > 0 && end < status->st_size && ftruncate(fd, end) == 0)
		futimens(fd, (struct timespec[]){ status->st_atim, status->st_mtim });
}

/* Data that no checkpoint covers would lie past the spare copy of the features. */
static bool ends_at_checkpoint(int fd, uint64_t size)
{
	struct file_header header;
	struct spare spare;

	if (file_read_at(fd, &header, sizeof(header), 0) < 0)
		return false;

	uint64_t data_end = header.data.offset + header.data.size;

	return spare_find(fd, data_end, size, &spare) > 0 && spare.header.data_end == data_end &&
	       size <= align_up(spare.offset + spare.header.size, SPARE_BLOCK);
}

/* Samples are not all that counts: a capture may be there for its context switches or sideband. */
static bool has_kernel_records(const struct tally *tally)
{
	for (uint32_t type = 0; type < RECORD_HEADER_ATTR; type++)
		if (tally->types[type].count)
			return true;
	return false;
}

bool leftover_is_empty(int fd)
{
	AUTO(tally_done) struct tally tally = { 0 };
	struct error ignored;
	struct stat status;

	return fstat(fd, &status) == 0 && (uint64_t)status.st_size <= EMPTY_SIZE_MAX &&
	       ends_at_checkpoint(fd, (uint64_t)status.st_size) &&
	       recount(fd, "", &tally, &ignored) == 0 && !has_kernel_records(&tally);
}
