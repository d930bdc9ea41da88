#include "recorder/host/privilege.h"

#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/shortage.h"

#define PURPOSE_COUNT 5
#define HOST_USER_NAMESPACE 0xeffffffd /* its inode number, which is fixed */

static const struct {
	cap_value_t capability;
	unsigned purposes;
} needs[] = {
	/* Recent kernels also let it read other users' maps. */
	{ CAP_PERFMON, PRIVILEGE_EVENTS | PRIVILEGE_PROCESSES },
	/* It stands for the two newest capabilities on kernels without them. */
	{ CAP_SYS_ADMIN, PRIVILEGE_EVENTS | PRIVILEGE_PROCESSES },
	{ CAP_IPC_LOCK, PRIVILEGE_LOCKED_MEMORY },
	{ CAP_SYSLOG, PRIVILEGE_KERNEL_SYMBOLS },
	{ CAP_SYS_PTRACE, PRIVILEGE_PROCESSES },
	{ CAP_CHECKPOINT_RESTORE, PRIVILEGE_PROCESSES },
	{ CAP_DAC_READ_SEARCH, PRIVILEGE_FILES | PRIVILEGE_PROCESSES },
};

/* Set once, before there are threads. Both are NULL for root, and for a process with nothing. */
static cap_t lowered; /* what is permitted, with nothing effective */
static cap_t nothing; /* made early, since a forked child should not allocate */

/* Raises nest, so that a callee's lower does not undo its caller's raise. */
static _Thread_local unsigned depths[PURPOSE_COUNT];

static bool is_permitted(cap_t capabilities, cap_value_t capability)
{
	cap_flag_value_t value = CAP_CLEAR;

	return capabilities && cap_get_flag(capabilities, capability, CAP_PERMITTED, &value) == 0 &&
	       value == CAP_SET;
}

void privilege_init(void)
{
	if (geteuid() == 0)
		return;
	lowered = cap_get_proc();
	nothing = cap_init();
	if (!lowered || !nothing)
		abort(); /* going on could hand capabilities to the command */
	if (cap_compare(lowered, nothing) == 0) {
		cap_free(TAKE(lowered));
		cap_free(TAKE(nothing));
		return;
	}
	cap_clear_flag(lowered, CAP_EFFECTIVE);
	cap_set_proc(lowered);
}

static void make_effective(unsigned purposes)
{
	cap_t wanted = purposes ? cap_dup(lowered) : NULL;

	for (size_t i = 0; wanted && i < ARRAY_SIZE(needs); i++)
		if ((needs[i].purposes & purposes) && is_permitted(lowered, needs[i].capability))
			cap_set_flag(wanted, CAP_EFFECTIVE, 1, &needs[i].capability, CAP_SET);
	cap_set_proc(wanted ? wanted : lowered);
	cap_free(wanted);
}

static void adjust(unsigned privileges, bool raise)
{
	int saved = errno;
	unsigned purposes = 0;

	if (!lowered)
		return;
	for (unsigned i = 0; i < PURPOSE_COUNT; i++) {
		if ((privileges >> i & 1) && raise)
			depths[i]++;
		else if ((privileges >> i & 1) && depths[i])
			depths[i]--;
		purposes |= depths[i] ? 1U << i : 0;
	}
	make_effective(purposes);
	errno = saved;
}

void privilege_raise(unsigned privileges)
{
	adjust(privileges, true);
}

void privilege_lower(unsigned privileges)
{
	adjust(privileges, false);
}

bool privilege_permitted(int capability)
{
	cap_t now = cap_get_proc();
	bool permitted = is_permitted(now, capability);

	if (!now)
		shortage_note(-errno);
	cap_free(now);
	return permitted;
}

bool privilege_is_confined(void)
{
	struct stat status;

	return stat("/proc/self/ns/user", &status) == 0 && status.st_ino != HOST_USER_NAMESPACE;
}

bool privilege_permitted_on_host(int capability)
{
	return privilege_permitted(capability) && !privilege_is_confined();
}

bool privilege_may_monitor(void)
{
	return privilege_permitted_on_host(CAP_PERFMON) ||
	       privilege_permitted_on_host(CAP_SYS_ADMIN);
}

void privilege_shed(void)
{
	/* Root keeps its sets: an exec would regain them, and an exec that gains capabilities
	 * loses its events. Emptying the permitted set empties the ambient one too. */
	if (nothing && cap_set_proc(nothing) < 0)
		abort();
}

void privilege_shed_roots(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	privilege_shed();
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && capset(&header, none) < 0)
		abort();
}
