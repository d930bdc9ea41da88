#include "recorder/images/mmap_probe.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/record.h"
#include "recorder/host/privilege.h"

static int open_dummy(bool build_id)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = PERF_ATTR_SIZE_VER0,
					.config = PERF_COUNT_SW_DUMMY,
					.exclude_kernel = 1,
					.mmap_data = 1,
					.mmap2 = 1,
					.build_id = build_id };

	privilege_raise(PRIVILEGE_EVENTS);

	int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	privilege_lower(PRIVILEGE_EVENTS);
	return fd < 0 ? -errno : fd;
}

/* Maps `file`, and copies the heads of the records that `event`, and `other` unless that is -1,
 * write of it. Returns their number, which is at most 2, or -errno. */
static int watch_mapping(int file, int event, int other, struct mmap2_record *ret[static 2])
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	struct perf_event_mmap_page *ring =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	void *mapped = MAP_FAILED;
	int count = 0;

	if (ring == MAP_FAILED)
		return -errno;
	if (other < 0 || ioctl(other, PERF_EVENT_IOC_SET_OUTPUT, event) == 0)
		mapped = mmap(NULL, page, PROT_READ, MAP_PRIVATE, file, 0);
	record_for_each(record, (char *)ring + page, MIN(ring->data_head, page)) {
		const struct mmap2_record *mapping = (const void *)record;

		if (record->type == PERF_RECORD_MMAP2 && mapping->start == (uintptr_t)mapped &&
		    count < 2)
			*ret[count++] = *mapping;
	}
	if (mapped != MAP_FAILED)
		munmap(mapped, page);
	munmap(ring, 2 * page);
	return count;
}

int mmap_probe_file(int fd, union file_identity *ret)
{
	AUTO_CLOSE int event = open_dummy(false);
	struct mmap2_record record, spare;

	TRY(event);
	if (watch_mapping(fd, event, -1, (struct mmap2_record *[]){ &record, &spare }) != 1)
		return -ENODATA;
	*ret = *mmap2_identity(&record);
	return 0;
}

bool mmap_probe_build_ids(void)
{
	/* The kernel serves the newest event first. */
	AUTO_CLOSE int bystander = open_dummy(false);
	AUTO_CLOSE int asker = bystander < 0 ? -1 : open_dummy(true);
	AUTO_CLOSE int self = asker < 0 ? -1 : open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct mmap2_record first, second;

	return self >= 0 &&
	       watch_mapping(self, bystander, asker,
			     (struct mmap2_record *[]){ &first, &second }) == 2 &&
	       (first.header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) &&
	       !(second.header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID);
}
