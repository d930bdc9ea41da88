#include "writer/host_features.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "common/cpuset.h"
#include "common/file.h"
#include "common/shortage.h"

#define CPU_PATH "/sys/devices/system/cpu"
#define NODE_PATH "/sys/devices/system/node"
#define PMU_PATH "/sys/bus/event_source/devices"

/* Counts that are only known once their items are added. */
static void set_u32(struct buf *body, size_t at, uint32_t value)
{
	if (!body->failed)
		memcpy(body->data + at, &value, sizeof(value));
}

/* Appends the value of the first "KEY : value" line of `text`. */
static bool add_field(struct buf *out, const char *text, const char *key)
{
	size_t length = strlen(key);

	for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line == '\n') {
		if (strncmp(line, key, length) != 0)
			continue;

		const char *value = line + length + strspn(line + length, " \t");

		if (*value != ':')
			continue;
		value += 1 + strspn(value + 1, " \t");
		buf_add(out, value, strcspn(value, "\n"));
		return true;
	}
	return false;
}

/* Only the first processor's entry: the kernel makes the others on demand, and slowly. */
static int read_cpuinfo(char ret[static 1024])
{
	AUTO_CLOSE int fd = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
	ssize_t got = fd < 0 ? -1 : read(fd, ret, 1023);

	ret[MAX(got, 0)] = '\0';
	return got < 0 ? shortage_note(-errno) : 0;
}

static int model_from(const char *cpuinfo, struct buf *out)
{
	if (add_field(out, cpuinfo, "model name"))
		return 0;
	buf_printf(out, "implementer ");
	if (!add_field(out, cpuinfo, "CPU implementer"))
		return -ENOENT;
	buf_printf(out, ", part ");
	return add_field(out, cpuinfo, "CPU part") ? 0 : -ENOENT;
}

int host_cpu_model(struct buf *out)
{
	char cpuinfo[1024];

	TRY(read_cpuinfo(cpuinfo));
	return model_from(cpuinfo, out);
}

static int cpu_id(const char *cpuinfo, int cpu, struct buf *out)
{
	static const char *const keys[] = { "vendor_id", "cpu family", "model", "stepping" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		buf_printf(out, "%s", i ? "," : "");
		if (!add_field(out, cpuinfo, keys[i]))
			return file_read_text(out, CPU_PATH "/cpu%d/regs/identification/midr_el1",
					      cpu);
	}
	return 0;
}

static void add_processor(struct features *features, const struct cpuset *online)
{
	AUTO(buf_done) struct buf text = { 0 };
	char cpuinfo[1024];

	read_cpuinfo(cpuinfo);
	if (model_from(cpuinfo, &text) == 0)
		features_set_string(features, FEATURE_CPUDESC, buf_text(&text));
	buf_clear(&text);
	if (cpu_id(cpuinfo, cpuset_next(online, -1), &text) == 0)
		features_set_string(features, FEATURE_CPUID, buf_text(&text));
}

/* Appends the distinct lists that `file` gives for the online CPUs, reading each list once. */
static void add_siblings(struct buf *body, const struct cpuset *online, const char *file,
			 const char *fallback)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct cpuset listed = { 0 };
	size_t count_at = body->size;
	uint32_t count = 0;

	buf_add_u32(body, 0);
	cpuset_for_each(cpu, online) {
		struct cpuset siblings;
		struct error ignored;

		if (cpuset_has(&listed, cpu))
			continue;
		if (file_read_text(&text, CPU_PATH "/cpu%d/topology/%s", cpu, file) < 0 &&
		    file_read_text(&text, CPU_PATH "/cpu%d/topology/%s", cpu, fallback) < 0)
			continue;
		if (cpuset_parse(buf_text(&text), &siblings, &ignored) < 0)
			continue;
		cpuset_for_each(sibling, &siblings)
			cpuset_add(&listed, sibling);
		feature_add_string(body, buf_text(&text));
		count++;
	}
	set_u32(body, count_at, count);
}

static uint32_t topology_number(int cpu, const char *file)
{
	int64_t number = -1;

	file_read_number(&number, CPU_PATH "/cpu%d/topology/%s", cpu, file);
	return (uint32_t)number;
}

static void add_cpu_topology(struct features *features, const struct cpuset *online, int available)
{
	struct buf *body = features_begin(features, FEATURE_CPU_TOPOLOGY);

	add_siblings(body, online, "package_cpus_list", "core_siblings_list");
	add_siblings(body, online, "core_cpus_list", "thread_siblings_list");
	for (int cpu = 0; cpu < available; cpu++) {
		buf_add_u32(body, topology_number(cpu, "core_id"));
		buf_add_u32(body, topology_number(cpu, "physical_package_id"));
	}
	if (topology_number(cpuset_next(online, -1), "die_id") == UINT32_MAX)
		return;
	add_siblings(body, online, "die_cpus_list", "core_siblings_list");
	for (int cpu = 0; cpu < available; cpu++)
		buf_add_u32(body, topology_number(cpu, "die_id"));
}

static uint64_t number_after(const char *text, const char *key)
{
	const char *at = strstr(text, key);

	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

static void add_numa_topology(struct features *features)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct cpuset nodes; /* written like a CPU list */
	struct error ignored;

	if (cpuset_read(NODE_PATH "/online", &nodes, &ignored) < 0)
		return;

	struct buf *body = features_begin(features, FEATURE_NUMA_TOPOLOGY);

	buf_add_u32(body, (uint32_t)cpuset_count(&nodes));
	cpuset_for_each(node, &nodes) {
		buf_add_u32(body, (uint32_t)node);
		file_read_text(&text, NODE_PATH "/node%d/meminfo", node);
		buf_add_u64(body, number_after(buf_text(&text), "MemTotal:"));
		buf_add_u64(body, number_after(buf_text(&text), "MemFree:"));
		file_read_text(&text, NODE_PATH "/node%d/cpulist", node);
		feature_add_string(body, buf_text(&text));
	}
}

static void add_pmu_mappings(struct features *features)
{
	DIR *folder = opendir(PMU_PATH);
	uint32_t count = 0;

	if (!folder) {
		shortage_note(-errno);
		return;
	}

	struct buf *body = features_begin(features, FEATURE_PMU_MAPPINGS);

	buf_add_u32(body, 0);
	for (const struct dirent *entry; (entry = readdir(folder));) {
		int64_t type;

		if (entry->d_name[0] == '.' ||
		    file_read_number(&type, PMU_PATH "/%s/type", entry->d_name) < 0)
			continue;
		buf_add_u32(body, (uint32_t)type);
		feature_add_string(body, entry->d_name);
		count++;
	}
	closedir(folder);
	set_u32(body, 0, count);
}

int host_features(struct features *features, struct error *err)
{
	struct cpuset online, present;
	struct utsname names;
	struct sysinfo memory;

	if (uname(&names) < 0 || sysinfo(&memory) < 0)
		return error_set(err, errno, "cannot describe this machine");
	TRY(cpuset_online(&online, err));
	if (cpuset_read(CPU_PATH "/present", &present, &(struct error){ 0 }) < 0)
		present = online; /* without sysfs */

	int available = MAX(cpuset_last(&present), cpuset_last(&online)) + 1;
	uint32_t counts[] = { (uint32_t)available, (uint32_t)cpuset_count(&online) };

	features_set_string(features, FEATURE_HOSTNAME, names.nodename);
	features_set_string(features, FEATURE_OSRELEASE, names.release);
	features_set_string(features, FEATURE_ARCH, names.machine);
	buf_add(features_begin(features, FEATURE_NRCPUS), counts, sizeof(counts));
	buf_add_u64(features_begin(features, FEATURE_TOTAL_MEM),
		    (uint64_t)memory.totalram * memory.mem_unit / KIB);
	add_processor(features, &online);
	add_cpu_topology(features, &online, available);
	add_numa_topology(features);
	add_pmu_mappings(features);
	return features_failed(features) ? error_no_memory(err) : 0;
}

void command_line_feature(struct features *features, char *const *argv)
{
	struct buf *body = features_begin(features, FEATURE_CMDLINE);
	char program[PATH_MAX] = "lrec";
	ssize_t length = readlink("/proc/self/exe", program, sizeof(program) - 1);
	uint32_t count = 1;

	if (length > 0)
		program[length] = '\0';
	buf_add_u32(body, 0);
	feature_add_string(body, program);
	for (; *argv; argv++, count++)
		feature_add_string(body, *argv);
	set_u32(body, 0, count);
}
