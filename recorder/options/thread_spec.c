#include "recorder/options/thread_spec.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/cpuset.h"
#include "common/notice.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/cli/option.h"

/* Counts the online CPUs that come first in their own list of siblings. */
static int count_groups(const char *siblings_file, struct error *err)
{
	struct cpuset online, siblings;
	char path[128];
	int count = 0;

	TRY(cpuset_online(&online, err));
	if (!siblings_file)
		return cpuset_count(&online);
	cpuset_for_each(cpu, &online) {
		snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/%s", cpu,
			 siblings_file);
		TRY(cpuset_read(path, &siblings, err));
		count += cpuset_next(&siblings, -1) == cpu;
	}
	return count;
}

static int count_nodes(struct error *err)
{
	static const char path[] = "/sys/devices/system/node/has_cpu";
	struct cpuset nodes;

	if (access(path, F_OK) < 0) /* a kernel without NUMA */
		return 1;
	TRY(cpuset_read(path, &nodes, err));
	return cpuset_count(&nodes);
}

static int count_masks(const char *text, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	struct cpuset cpus;
	int count = 0;

	if (!copy)
		return error_no_memory(err);
	for (char *rest = copy; rest; count++) {
		char *affinity = strsep(&rest, ":");
		const char *watched = strsep(&affinity, "/");

		if (!affinity || !*affinity || !*watched)
			return error_usage(
				err, "'%s' is not CPUS/AFFINITY pairs, such as 0-1/0:2-3/2", text);
		TRY(cpuset_parse(watched, &cpus, err));
		TRY(cpuset_parse(affinity, &cpus, err));
	}
	return count;
}

static int count_workers(const char *text, struct error *err)
{
	static const char *const units[] = { "cpu", "core", "package", "numa" };
	static const char *const siblings[] = { NULL, "thread_siblings_list",
						"core_siblings_list" };
	uint64_t number;

	if (strchr(text, '/'))
		return count_masks(text, err);
	if (isdigit((unsigned char)*text)) {
		TRY(parse_number(text, &number, err));
		return number ? (int)MIN(number, (uint64_t)INT32_MAX)
			      : error_usage(err, "the value must be above 0");
	}

	int unit = text_pick(text, units, ARRAY_SIZE(units), err);

	TRY(unit);
	return unit < (int)ARRAY_SIZE(siblings) ? count_groups(siblings[unit], err)
						: count_nodes(err);
}

int thread_spec_count(const char *text, unsigned *ret, struct error *err)
{
	int count = count_workers(text && *text ? text : "cpu", err);

	TRY(count);
	if (count > THREAD_SPEC_MAX)
		notice("--threads: the most workers is %d, so that is used", THREAD_SPEC_MAX);
	*ret = (unsigned)MAX(1, MIN(count, THREAD_SPEC_MAX));
	return 0;
}
