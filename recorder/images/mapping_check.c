#include "recorder/images/mapping_check.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/record.h"
#include "recorder/host/privilege.h"
#include "recorder/host/proc.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/mmap_probe.h"

#define CLOCK_GOOD_FOR_NS (10 * NS_PER_SEC)
#define SCAN_REST 100 /* times as long as a scan of /proc took, before the next */

/* What was found for one record. It serves for others of the same file in the same batch. */
struct found_image {
	struct build_id id;
	uint32_t checksum; /* 0 for what is not ELF */
	uint64_t since;    /* the file has been this one since this wall-clock time */
};

struct check_pass {
	struct mapping_check *check;
	uint64_t wall_offset; /* the wall clock less the records' clock, or 0 */
	struct hashmap found;
};

static uint64_t find_wall_offset(struct mapping_check *check)
{
	const struct perf_event_attr *attr = &check->event.attr.perf;
	uint64_t now = clock_ns(CLOCK_MONOTONIC), time;

	if (attr->use_clockid) {
		time = clock_ns(attr->clockid);
		return (clock_ns(CLOCK_REALTIME) - time) ?: 1;
	}
	if ((!check->clock_read_at || now - check->clock_read_at > CLOCK_GOOD_FOR_NS) &&
	    mmap_probe_clock(&check->clock_offset) == 0)
		check->clock_read_at = now;
	now = clock_ns(CLOCK_MONOTONIC);
	return check->clock_read_at ? clock_ns(CLOCK_REALTIME) - now + check->clock_offset : 0;
}

/* Gives 0 for a process that has gone or is closed to lrec. */
static uint64_t root_key(pid_t pid)
{
	struct stat root, mounts;
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%d/root", pid);
	if (stat(path, &root) < 0)
		return 0;
	(void)snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);
	return stat(path, &mounts) < 0 ? 0 : hash_mix(mounts.st_ino) + root.st_ino;
}

static bool has_root(const struct mapping_check *check, uint64_t key)
{
	for (size_t i = 0; i < check->root_count; i++)
		if (check->roots[i].key == key)
			return true;
	return false;
}

/* Keeps the lowest pid of each root, which is mostly its oldest. */
static void scan_roots(struct mapping_check *check)
{
	uint64_t cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID), own = root_key(getpid());
	AUTO(proc_walk_done) struct proc_walk walk = { 0 };
	AUTO(buf_done) struct buf text = { 0 };
	struct proc_stat status;

	check->root_count = 0;
	proc_walk_processes(&walk);
	for (pid_t pid; check->root_count < CHECK_ROOTS_MAX && (pid = proc_walk_next(&walk));) {
		uint64_t key = root_key(pid);

		if (key && key != own && !has_root(check, key) &&
		    proc_read_stat(pid, &text, &status) == 0)
			check->roots[check->root_count++] =
				(struct container_root){ key, pid, proc_started_at(&status) };
	}
	check->next_scan =
		clock_ns(CLOCK_MONOTONIC) + SCAN_REST * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu);
}

/* A root that came later may have taken over the device and the inode. */
static int open_in_roots(const struct mapping_check *check, const struct image_ref *ref)
{
	char path[PATH_MAX + 32];
	struct image_ref inside = { path, .file = ref->file, .mapped_by = ref->mapped_by };
	int fd = -ENOENT;

	for (size_t i = 0; i < check->root_count && fd < 0; i++) {
		if (check->roots[i].since > ref->mapped_by)
			continue;
		(void)snprintf(path, sizeof(path), "/proc/%d/root%s", check->roots[i].pid,
			       ref->path);
		fd = image_open(&inside);
	}
	return fd;
}

static int open_in_containers(struct mapping_check *check, const struct image_ref *ref)
{
	privilege_raise(PRIVILEGE_PROCESSES);

	int fd = open_in_roots(check, ref);

	if (fd < 0 && clock_ns(CLOCK_MONOTONIC) >= check->next_scan) {
		scan_roots(check);
		fd = open_in_roots(check, ref);
	}
	privilege_lower(PRIVILEGE_PROCESSES);
	return fd;
}

/* A JIT goes on writing to a file that it has mapped. */
static bool is_not_elf(struct image_ref ref)
{
	ref.mapped_by = 0;

	AUTO_CLOSE int fd = image_open(&ref);
	struct build_id id;

	return fd >= 0 && lseek(fd, 0, SEEK_END) > 0 && elf_build_id(fd, &id) == -ENOEXEC;
}

static int find(struct mapping_check *check, const struct image_ref *ref, struct found_image *ret)
{
	AUTO_CLOSE int fd = image_open(ref);
	int rc = MIN(fd, 0);
	struct stat status;

	*ret = (struct found_image){ .since = ref->mapped_by };
	if (rc == -ESTALE && is_not_elf(*ref))
		return 0;
	if (fd < 0)
		fd = open_in_containers(check, ref);
	if (fd < 0)
		return rc;
	if (elf_build_id(fd, &ret->id) != -ENOEXEC && (check->keeps_inodes || !ret->id.size))
		ret->checksum = image_checksum(fd);
	/* A container's file may be old, and yet have taken over its numbers just now. */
	if (image_is_at(fd, ref->path) && fstat(fd, &status) == 0)
		ret->since = MIN(ret->since, (uint64_t)status.st_ctim.tv_sec * NS_PER_SEC +
						     (uint64_t)status.st_ctim.tv_nsec);
	return 0;
}

static void keep(struct check_pass *pass, uint64_t key, const struct found_image *finding)
{
	struct found_image *kept = hashmap_get_or_add(&pass->found, key, sizeof(*kept));

	if (kept)
		*kept = *finding;
}

static int identify(struct check_pass *pass, struct mmap2_record *record)
{
	struct image_ref ref = image_ref_of_record(record);
	uint64_t time = record_time(&pass->check->event, &record->header);
	uint64_t key = image_ref_key(&ref);
	const struct found_image *known = hashmap_get(&pass->found, key);
	struct found_image found;

	ref.mapped_by = pass->wall_offset ? time + pass->wall_offset : 0;
	if (!known || known->since > ref.mapped_by) {
		TRY(find(pass->check, &ref, &found));
		keep(pass, key, &found);
		known = &found;
	}
	if (known->checksum)
		mmap2_identity(record)->checksum = known->checksum;
	else if (known->id.size)
		mmap2_set_build_id(record, &known->id);
	return 0;
}

void mapping_check_run(struct mapping_check *check, void *records, size_t size)
{
	struct check_pass pass = { check, find_wall_offset(check) };
	bool failed = false;

	record_for_each(record, records, size)
		failed |= identify(&pass, (struct mmap2_record *)record) < 0;
	/* Rings are drained in no order, so a later record may have shown the way to a file. */
	record_for_each(header, records, failed ? size : 0) {
		struct mmap2_record *record = (struct mmap2_record *)header;
		int rc = header->misc & PERF_RECORD_MISC_MMAP_BUILD_ID ||
					 mmap2_identity(record)->checksum
				 ? 0
				 : identify(&pass, record);

		if (rc == -ESTALE || rc == -ENOENT)
			mmap2_set_build_id(record, &build_id_unknown);
	}
	hashmap_done_with_values(&pass.found);
}
