/* Preloaded into a recorder, stands in for a PMU: hardware, cache and raw events open as cpu-clock.
 * The recorder's own attrs are untouched, so its file is the one that it would write.
 * FAKE_PMU may list traits of real ones:
 *   old-arm  refuses the extended type, as arm64 does before Linux 6.6; types 8 and 9 are its own
 *   intel    has Sapphire Rapids' rules for slots, top-down metrics and mem-loads
 *   shared   reports that each event had a counter for half of its time, and a pinned one for none
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Six user registers have the layout of two branches: first comes their ABI, which is 2. The second
 * branch then starts at an address in the program. */
#ifdef __x86_64__
#define BRANCH_REGISTERS UINT64_C(0x707) /* ax, bx, cx; ip, flags, cs */
#else
#define BRANCH_REGISTERS UINT64_C(0x1c0000007) /* x0, x1, x2; lr, sp, pc */
#endif

#define SLOTS 0x0400
#define MEM_LOADS 0x01cd
#define MEM_LOADS_AUX 0x8203
#define FDS_MAX 1024

/* By descriptor, as they were asked for. The size is 0 for any other descriptor. */
static struct perf_event_attr faked[FDS_MAX];

static bool has_trait(const char *trait)
{
	return strstr(getenv("FAKE_PMU") ?: "", trait);
}

static const struct perf_event_attr *find_faked(int fd)
{
	return fd >= 0 && fd < FDS_MAX && faked[fd].size ? &faked[fd] : NULL;
}

static bool is_raw(const struct perf_event_attr *attr, uint64_t code)
{
	return attr && attr->type == PERF_TYPE_RAW && attr->config == code;
}

static bool is_hardware(uint32_t type)
{
	return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
	       (has_trait("old-arm") && (type == 8 || type == 9));
}

static int refusal(const struct perf_event_attr *attr, const struct perf_event_attr *leader)
{
	bool metric = attr->type == PERF_TYPE_RAW && (attr->config & 0xf8ff) == 0x8000;

	if (has_trait("old-arm") && attr->config >> 32)
		return ENOENT;
	if (!has_trait("intel"))
		return 0;
	if (attr->precise_ip && !attr->sample_period)
		return EINVAL;
	if (metric && (attr->sample_period || !is_raw(leader, SLOTS) || leader->sample_period))
		return EINVAL;
	if (is_raw(attr, MEM_LOADS) && (attr->sample_type & PERF_SAMPLE_DATA_SRC) &&
	    !is_raw(leader, MEM_LOADS_AUX))
		return ENODATA;
	return 0;
}

/* With user registers of its own or a hardware index, an event must take no samples. */
static void imitate_branches(struct perf_event_attr *attr)
{
	if (!(attr->sample_type & PERF_SAMPLE_BRANCH_STACK))
		return;
	attr->sample_type &= ~(uint64_t)PERF_SAMPLE_BRANCH_STACK;
	attr->sample_type |= PERF_SAMPLE_REGS_USER;
	attr->sample_regs_user = BRANCH_REGISTERS;
}

long syscall(long number, ...) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	union {
		struct perf_event_attr attr;
		uint64_t room[64];
	} copy = { 0 };
	void *args[6];
	va_list list;

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		args[i] = va_arg(list, void *);
	va_end(list);

	const struct perf_event_attr *attr = args[0];

	if (number != SYS_perf_event_open || !attr || attr->size > sizeof(copy) ||
	    !is_hardware(attr->type))
		return real(number, args[0], args[1], args[2], args[3], args[4], args[5]);
	memcpy(&copy, attr, attr->size ? attr->size : PERF_ATTR_SIZE_VER0);

	struct perf_event_attr asked = copy.attr;
	int code = refusal(&asked, find_faked((int)(intptr_t)args[3]));

	if (code) {
		errno = code;
		return -1;
	}
	copy.attr.type = PERF_TYPE_SOFTWARE;
	copy.attr.config = PERF_COUNT_SW_CPU_CLOCK;
	imitate_branches(&copy.attr);

	long fd = real(number, &copy, args[1], args[2], args[3], args[4]);

	if (fd >= 0 && fd < FDS_MAX)
		faked[fd] = asked;
	return fd;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t read(int fd, void *data, size_t size)
{
	ssize_t (*real)(int, void *, size_t) = dlsym(RTLD_NEXT, "read");
	const struct perf_event_attr *attr = find_faked(fd);
	ssize_t got = real(fd, data, size);

	if (got <= 0 || !attr || !has_trait("shared"))
		return got;
	if (attr->read_format & PERF_FORMAT_TOTAL_TIME_RUNNING)
		((uint64_t *)data)[1 + !!(attr->read_format & PERF_FORMAT_TOTAL_TIME_ENABLED)] /= 2;
	return attr->pinned ? 0 : got;
}

int close(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
	int (*real)(int) = dlsym(RTLD_NEXT, "close");

	if (find_faked(fd))
		faked[fd].size = 0;
	return real(fd);
}
