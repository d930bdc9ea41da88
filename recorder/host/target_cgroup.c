#include <fcntl.h>
#include <mntent.h>
#include <string.h>

#include "recorder/host/target.h"

/* The perf_event controller is in the unified hierarchy unless a version 1 mount has claimed it. */
int target_find_cgroup_root(struct buf *out)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");

	if (!mounts)
		return -errno;
	for (const struct mntent *mount; (mount = getmntent(mounts));) {
		bool claimed = !strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "perf_event");

		if (claimed || (!out->size && !strcmp(mount->mnt_type, "cgroup2"))) {
			buf_clear(out);
			buf_printf(out, "%s", mount->mnt_dir);
		}
		if (claimed)
			break;
	}
	endmntent(mounts);
	return out->failed ? -ENOMEM : 0;
}

int target_open_cgroup(const char *name, struct error *err)
{
	AUTO(buf_done) struct buf path = { 0 };
	int rc = target_find_cgroup_root(&path);

	if (rc < 0)
		return error_set(err, -rc, "cannot read /proc/self/mounts");
	if (!path.size) {
		rc = error_plain(err, ENOENT, "-G needs a cgroup filesystem, and none is mounted");
		error_hint(err, "sudo mount -t cgroup2 none /sys/fs/cgroup");
		return rc;
	}
	buf_printf(&path, "/%s", name + strspn(name, "/"));
	if (path.failed)
		return error_no_memory(err);

	int fd = open(buf_text(&path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return error_set(err, errno, "cannot open cgroup '%s' at %s", name,
				 buf_text(&path));
	return fd;
}
