#include "recorder/images/mmap_probe.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/record.h"
#include "common/shortage.h"
#include "recorder/host/perf_event.h"

struct probe_record {
	uint16_t misc;
	union file_identity identity;
	uint64_t clock_offset;
};

static int open_dummy(bool build_id)
{
	union attr attr = counter_dummy(NULL);

	attr.perf.sample_type = PERF_SAMPLE_TIME;
	attr.perf.mmap_data = attr.perf.mmap2 = attr.perf.sample_id_all = 1;
	attr.perf.build_id = build_id;
	return counter_try(&attr, &(struct counter_place){ .cpu = -1, .group_fd = -1 });
}

/* Maps `file`, or for -1 some memory, and gives the records that `event` writes of that, and
 * `other` unless it is -1. Returns their number, or -errno. */
static int watch_mapping(int file, int event, int other, struct probe_record ret[static 2])
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	struct perf_event_mmap_page *ring =
		event < 0 ? MAP_FAILED
			  : mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
	void *mapped = MAP_FAILED;
	int count = 0;

	if (ring == MAP_FAILED)
		return event < 0 ? event : -errno;
	/* Shared memory is merged with no neighbour. */
	if (other < 0 || ioctl(other, PERF_EVENT_IOC_SET_OUTPUT, event) == 0)
		mapped = mmap(NULL, page, PROT_READ,
			      file < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_PRIVATE, file, 0);

	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	record_for_each(record, (char *)ring + page, MIN(ring->data_head, page)) {
		const struct mmap2_record *mapping = (const void *)record;

		if (record->type == PERF_RECORD_MMAP2 && mapping->start == (uintptr_t)mapped &&
		    count < 2)
			ret[count++] =
				(struct probe_record){ record->misc, *mmap2_identity(mapping),
						       now - record_u64(record, record->size - 8) };
	}
	if (mapped != MAP_FAILED)
		munmap(mapped, page);
	munmap(ring, 2 * page);
	return count ?: -ENODATA;
}

int mmap_probe_file(int fd, union file_identity *ret)
{
	AUTO_CLOSE int event = open_dummy(false);
	struct probe_record records[2] = { 0 };

	TRY(shortage_note(watch_mapping(fd, event, -1, records)));
	*ret = records->identity;
	return 0;
}

int mmap_probe_clock(uint64_t *ret)
{
	AUTO_CLOSE int event = open_dummy(false);
	struct probe_record records[2] = { 0 };

	TRY(shortage_note(watch_mapping(-1, event, -1, records)));
	*ret = records->clock_offset;
	return 0;
}

bool mmap_probe_build_ids(void)
{
	/* The kernel serves the newest event first. */
	AUTO_CLOSE int bystander = open_dummy(false);
	AUTO_CLOSE int asker = bystander < 0 ? -1 : open_dummy(true);
	AUTO_CLOSE int self = asker < 0 ? -1 : open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct probe_record records[2] = { 0 };

	return self >= 0 && watch_mapping(self, bystander, asker, records) == 2 &&
	       (records[0].misc & PERF_RECORD_MISC_MMAP_BUILD_ID) &&
	       !(records[1].misc & PERF_RECORD_MISC_MMAP_BUILD_ID);
}
