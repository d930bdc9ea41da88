#include "recorder/host/hotplug.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#include "recorder/host/privilege.h"

#define KERNEL_UEVENTS 1 /* the netlink group */
#define SUSPEND_NS_LEAST (50 * NS_PER_MS)

static const char prefix[] = "online@/devices/system/cpu/cpu";

#define PREFIX_LENGTH (sizeof(prefix) - 1)
#define PREFIX_WORDS (PREFIX_LENGTH / 4)

struct hotplug {
	int fd;
	bool deaf;   /* no uevents come, so sysfs must be read every time */
	bool looked; /* `online` is older than the socket until then */
	struct cpuset online;
	int64_t suspended_ns;
};

static int64_t time_suspended(void)
{
	return (int64_t)(clock_ns(CLOCK_BOOTTIME) - clock_ns(CLOCK_MONOTONIC));
}

/* A busy container host sends many uevents a second, and those must not wake an idle capture. */
static int attach_filter(int fd)
{
	struct sock_filter code[2 * PREFIX_WORDS + 2];
	struct sock_fprog program = { ARRAY_SIZE(code), code };
	struct sock_filter *next = code;

	for (uint32_t i = 0; i < PREFIX_WORDS; i++) {
		uint8_t to_drop = (uint8_t)(2 * (PREFIX_WORDS - i) - 1);
		uint32_t word;

		memcpy(&word, prefix + sizeof(word) * i, sizeof(word));
		*next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 4 * i);
		*next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, ntohl(word), 0, to_drop);
	}
	*next++ = (struct sock_filter)BPF_STMT(BPF_RET, UINT32_MAX);
	*next = (struct sock_filter)BPF_STMT(BPF_RET, 0);
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

static int open_uevents(void)
{
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENTS };
	AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
				   NETLINK_KOBJECT_UEVENT);

	if (fd < 0 || attach_filter(fd) < 0 ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
		return -1;
	return fd_take(&fd);
}

struct hotplug *hotplug_new(const struct cpuset *online)
{
	struct hotplug *hotplug = malloc(sizeof(*hotplug));

	if (!hotplug)
		return NULL;
	*hotplug = (struct hotplug){ .fd = open_uevents(),
				     .online = *online,
				     .suspended_ns = time_suspended() };
	/* A network namespace gets the kernel's uevents only if the host's user namespace owns it.
	 */
	hotplug->deaf = hotplug->fd < 0 || privilege_is_confined();
	return hotplug;
}

void hotplug_free(struct hotplug *hotplug)
{
	if (hotplug)
		fd_close(&hotplug->fd);
	free(hotplug);
}

int hotplug_fd(const struct hotplug *hotplug)
{
	return hotplug->fd;
}

/* Returns false if some were lost. */
static bool read_uevents(int fd, struct cpuset *announced)
{
	bool complete = true;

	while (fd >= 0) {
		char message[64] = "";

		if (recv(fd, message, sizeof(message) - 1, 0) < 0) {
			if (errno != ENOBUFS)
				break;
			complete = false;
		}

		unsigned long cpu = strtoul(message + PREFIX_LENGTH, NULL, 10);

		if (!strncmp(message, prefix, PREFIX_LENGTH) && cpu < CPUSET_MAX)
			cpuset_add(announced, (int)cpu);
	}
	return complete;
}

void hotplug_arrivals(struct hotplug *hotplug, struct cpuset *ret)
{
	struct cpuset announced = { 0 };
	struct cpuset online;
	struct error ignored;
	int64_t suspended_ns = time_suspended();

	/* A suspend takes all CPUs but one offline, and brings them back unannounced. */
	bool all = !read_uevents(hotplug->fd, &announced) ||
		   suspended_ns - hotplug->suspended_ns > (int64_t)SUSPEND_NS_LEAST;

	hotplug->suspended_ns = suspended_ns;
	*ret = (struct cpuset){ 0 };
	if (hotplug->looked && !hotplug->deaf && !all && cpuset_next(&announced, -1) < 0)
		return;
	hotplug->looked = true;
	if (cpuset_online(&online, &ignored) < 0)
		online = hotplug->online;
	cpuset_for_each(cpu, &online)
		if (all || cpuset_has(&announced, cpu) || !cpuset_has(&hotplug->online, cpu))
			cpuset_add(ret, cpu);
	hotplug->online = online;
}
