#include "recorder/options/bare_root.h"

#include "common/cpuset.h"
#include "common/notice.h"

static bool is_absent(const char *path)
{
	return access(path, F_OK) < 0 && errno == ENOENT;
}

static void say_sysfs(void)
{
	AUTO(buf_done) struct buf list = { 0 };
	struct cpuset cpus;
	struct error ignored;

	if (cpuset_online(&cpus, &ignored) < 0)
		return;
	cpuset_format(&cpus, &list);
	notice("/sys is not mounted: only the CPUs that lrec may run on are recorded (%s), and "
	       "there "
	       "is no topology, kernel build id, PMU name or tracepoint; mount -t sysfs sysfs /sys",
	       buf_text(&list));
}

void bare_root_say(void)
{
	if (is_absent("/proc/self"))
		notice("/proc is not mounted: there are no kernel symbols, and no names or "
		       "mappings "
		       "of tasks that are already running; mount -t proc proc /proc");
	if (is_absent("/sys/devices/system/cpu/online"))
		say_sysfs();
}
