#include "recorder/images/mapping_check.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/record.h"
#include "recorder/host/privilege.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/mmap_probe.h"

#define CLOCK_GOOD_FOR_NS (10 * NS_PER_SEC)

/* What was found for one record. It serves for others of the same file in the same batch. */
struct finding {
	struct build_id id;
	uint32_t checksum; /* 0 for what is not ELF */
	uint64_t since;    /* the file has been this one since this wall-clock time */
};

struct check_pass {
	struct mapping_check *check;
	uint64_t wall_offset; /* the wall clock less the records' clock, or 0 */
	struct hashmap findings;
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

static bool stat_root(uint32_t pid, struct stat *ret)
{
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/%u/root", pid);
	return pid && stat(path, ret) == 0;
}

static bool root_is_there(struct container_root *root)
{
	struct stat status;

	if (!stat_root(root->pid, &status) || status.st_dev != root->device ||
	    status.st_ino != root->inode)
		root->pid = 0;
	return root->pid;
}

/* The oldest process of a root is kept, as the likeliest to last. */
static void note_root(struct mapping_check *check, uint32_t pid, uint64_t time)
{
	struct container_root *root = check->roots, *end = root + CHECK_ROOTS_MAX;
	struct stat status;

	if (!stat_root(pid, &status))
		return;
	for (; root < end; root++)
		if (root->device == status.st_dev && root->inode == status.st_ino &&
		    root_is_there(root))
			return;
	for (root = check->roots; root < end && root_is_there(root);)
		root++;
	if (root < end)
		*root = (struct container_root){ status.st_dev, status.st_ino, pid, time };
}

static int open_in_roots(struct mapping_check *check, const struct image_ref *ref, uint64_t time)
{
	char path[PATH_MAX + 32];
	struct image_ref inside = { path, .file = ref->file, .mapped_by = ref->mapped_by };
	int fd = -ENOENT;

	for (size_t i = 0; i < CHECK_ROOTS_MAX && fd < 0; i++) {
		const struct container_root *root = &check->roots[i];

		if (!root->pid || root->since > time)
			continue;
		(void)snprintf(path, sizeof(path), "/proc/%u/root%s", root->pid, ref->path);
		fd = image_open(&inside);
	}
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

static int find(struct mapping_check *check, const struct image_ref *ref, uint64_t time,
		struct finding *ret)
{
	AUTO_CLOSE int fd = image_open(ref);
	int rc = MIN(fd, 0);
	struct stat status;

	*ret = (struct finding){ .since = ref->mapped_by };
	if (rc == -ESTALE && is_not_elf(*ref))
		return 0;

	bool at_path = fd >= 0 && image_is_at(fd, ref->path);

	if (!at_path) {
		privilege_raise(PRIVILEGE_PROCESSES);
		if (fd >= 0)
			note_root(check, ref->pid, time);
		else
			fd = open_in_roots(check, ref, time);
		privilege_lower(PRIVILEGE_PROCESSES);
	}
	if (fd < 0)
		return rc;
	if (elf_build_id(fd, &ret->id) != -ENOEXEC && (check->keeps_inodes || !ret->id.size))
		ret->checksum = image_checksum(fd);
	/* A container's file may be old, and yet have taken over its numbers just now. */
	if (at_path && fstat(fd, &status) == 0)
		ret->since = MIN(ret->since, (uint64_t)status.st_ctim.tv_sec * NS_PER_SEC +
						     (uint64_t)status.st_ctim.tv_nsec);
	return 0;
}

static void keep(struct check_pass *pass, uint64_t key, const struct finding *finding)
{
	struct finding *kept = hashmap_get(&pass->findings, key);

	if (!kept && (kept = malloc(sizeof(*kept))) && hashmap_put(&pass->findings, key, kept) < 0)
		free(TAKE(kept));
	if (kept)
		*kept = *finding;
}

static int identify(struct check_pass *pass, struct mmap2_record *record)
{
	struct image_ref ref = image_ref_of_record(record);
	uint64_t time = record_time(&pass->check->event, &record->header);
	uint64_t key = image_ref_key(&ref);
	const struct finding *known = hashmap_get(&pass->findings, key);
	struct finding found;

	ref.mapped_by = pass->wall_offset ? time + pass->wall_offset : 0;
	if (!known || known->since > ref.mapped_by) {
		TRY(find(pass->check, &ref, time, &found));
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
	hashmap_for_each(slot, &pass.findings)
		free(slot->value);
	hashmap_done(&pass.findings);
}
