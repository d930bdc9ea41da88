#include "common/cpuset.h"

#include <ctype.h>
#include <sched.h>

#include "common/file.h"

void cpuset_keep(struct cpuset *set, const struct cpuset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		set->words[i] &= other->words[i];
}

int cpuset_count(const struct cpuset *set)
{
	int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
		count += __builtin_popcountll(set->words[i]);
	return count;
}

int cpuset_next(const struct cpuset *set, int cpu)
{
	for (cpu++; cpu < CPUSET_MAX; cpu = (cpu / 64 + 1) * 64) {
		uint64_t rest = set->words[cpu / 64] >> (cpu % 64);

		if (rest)
			return cpu + __builtin_ctzll(rest);
	}
	return -1;
}

int cpuset_last(const struct cpuset *set)
{
	int last = -1;

	cpuset_for_each(cpu, set)
		last = cpu;
	return last;
}

static bool take_number(const char **text, unsigned long *ret)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	*ret = strtoul(*text, &end, 10);
	*text = end;
	return true;
}

static bool take_range(const char **text, unsigned long *ret_first, unsigned long *ret_last)
{
	if (!take_number(text, ret_first))
		return false;
	*ret_last = *ret_first;
	if (**text != '-')
		return true;
	++*text;
	return take_number(text, ret_last) && *ret_last >= *ret_first;
}

int cpuset_parse(const char *text, struct cpuset *ret, struct error *err)
{
	struct cpuset set = { 0 };

	for (const char *at = text; *at; at += *at == ',') {
		unsigned long first, last;

		if (!take_range(&at, &first, &last) || (*at && (*at != ',' || !at[1])))
			return error_usage(err, "'%s' is not a CPU list such as 0,2-3", text);
		if (last >= CPUSET_MAX)
			return error_usage(err, "CPU %lu is past the limit of %d CPUs", last,
					   CPUSET_MAX);
		for (unsigned long cpu = first; cpu <= last; cpu++)
			cpuset_add(&set, (int)cpu);
	}
	*ret = set;
	return 0;
}

int cpuset_read(const char *path, struct cpuset *ret, struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	int rc = file_read_text(&text, "%s", path);

	if (rc < 0)
		return error_set(err, -rc, "cannot read %s", path);
	if (cpuset_parse(buf_text(&text), ret, err) < 0)
		return error_plain(err, EINVAL, "%s does not hold a CPU list", path);
	return 0;
}

int cpuset_online(struct cpuset *ret, struct error *err)
{
	int rc = cpuset_read("/sys/devices/system/cpu/online", ret, err);

	if (rc != -ENOENT)
		return rc;
	if (sched_getaffinity(getpid(), sizeof(ret->words), (cpu_set_t *)ret->words) < 0)
		return error_set(err, errno, "cannot list the CPUs without /sys");
	*err = (struct error){ 0 };
	return 0;
}

void cpuset_format(const struct cpuset *set, struct buf *out)
{
	const char *separator = "";

	cpuset_for_each(cpu, set) {
		if (!cpuset_has(set, cpu - 1))
			buf_printf(out, "%s%d", separator, cpu);
		else if (!cpuset_has(set, cpu + 1))
			buf_printf(out, "-%d", cpu);
		separator = ",";
	}
}
