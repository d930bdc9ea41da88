#include "recorder/host/thread_spec.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"

#define NODES "/sys/devices/system/node"

enum thread_unit {
	UNIT_CPU,
	UNIT_CORE,
	UNIT_PACKAGE,
	UNIT_NUMA
};

static int add_group(struct thread_spec *spec, const struct thread_group *group, struct error *err)
{
	if (ARRAY_RESERVE(spec->groups, spec->capacity, spec->count + 1) < 0)
		return error_no_memory(err);
	spec->groups[spec->count++] = *group;
	return 0;
}

static int add_pairs(struct thread_spec *spec, const char *text, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	struct thread_group group;

	if (!copy)
		return error_no_memory(err);
	for (char *rest = copy; rest;) {
		char *affinity = strsep(&rest, ":");
		const char *watched = strsep(&affinity, "/");

		if (!affinity || !*affinity || !*watched)
			return error_usage(
				err, "'%s' is not CPUS/AFFINITY pairs, such as 0-1/0:2-3/2", text);
		TRY(cpuset_parse(watched, &group.cpus, err));
		TRY(cpuset_parse(affinity, &group.affinity, err));
		TRY(add_group(spec, &group, err));
	}
	return 0;
}

/* Cuts a node into `count` runs of CPUs, whose threads may run anywhere on it. */
static int add_shares(struct thread_spec *spec, const struct cpuset *node, int count,
		      struct error *err)
{
	int size = cpuset_count(node), index = 0;
	size_t first = spec->count;

	for (int i = 0; i < count; i++)
		TRY(add_group(spec, &(struct thread_group){ .affinity = *node }, err));
	cpuset_for_each(cpu, node)
		cpuset_add(&spec->groups[first + (size_t)(index++ * count / size)].cpus, cpu);
	return 0;
}

static int add_units(struct thread_spec *spec, const struct cpuset *node, enum thread_unit unit,
		     struct error *err)
{
	cpuset_for_each(cpu, node) {
		struct cpuset siblings = { 0 };
		char path[128];

		snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/%s", cpu,
			 unit == UNIT_CORE ? "thread_siblings_list" : "core_siblings_list");
		if (unit != UNIT_CPU)
			TRY(cpuset_read(path, &siblings, err));
		cpuset_add(&siblings, cpu);
		cpuset_keep(&siblings, node);
		if (cpuset_next(&siblings, -1) == cpu)
			TRY(add_group(spec, &(struct thread_group){ siblings, siblings }, err));
	}
	return 0;
}

static int add_nodes(struct thread_spec *spec, enum thread_unit unit, struct error *err)
{
	bool has_numa = access(NODES "/has_cpu", F_OK) == 0;
	struct cpuset online, nodes = { { 1 } };

	TRY(cpuset_online(&online, err));
	if (has_numa)
		TRY(cpuset_read(NODES "/has_cpu", &nodes, err));

	int cpus_left = cpuset_count(&online);
	int threads_left = (int)MIN(spec->number, (uint64_t)cpus_left);

	cpuset_for_each(number, &nodes) {
		struct cpuset node = online;
		char path[64];

		snprintf(path, sizeof(path), NODES "/node%d/cpulist", number);
		if (has_numa)
			TRY(cpuset_read(path, &node, err));
		cpuset_keep(&node, &online);

		int size = cpuset_count(&node);

		if (!size)
			continue;

		int share = MAX(1, threads_left * size / MAX(cpus_left, size));

		TRY(unit == UNIT_NUMA ? add_shares(spec, &node, share, err)
				      : add_units(spec, &node, unit, err));
		threads_left -= share;
		cpus_left -= size;
	}
	return 0;
}

int thread_spec_parse(const char *text, struct thread_spec *spec, struct error *err)
{
	static const char *const units[] = { "cpu", "core", "package", "numa" };

	if (strchr(text, '/'))
		return add_pairs(spec, text, err);
	if (isdigit((unsigned char)*text)) {
		TRY(parse_number(text, &spec->number, err));
		return spec->number ? add_nodes(spec, UNIT_NUMA, err)
				    : error_usage(err, "the value must be above 0");
	}

	int unit = *text ? text_pick(text, units, ARRAY_SIZE(units), err) : UNIT_CPU;

	TRY(unit);
	return add_nodes(spec, (enum thread_unit)unit, err);
}

void thread_spec_done(struct thread_spec *spec)
{
	free(spec->groups);
	*spec = (struct thread_spec){ 0 };
}
