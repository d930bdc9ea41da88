#include "recorder/commands/gate/breakpoints.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

static int transfer(int request, pid_t tid, unsigned long set, void *data, size_t size)
{
	return ptrace(request, tid, set, &(struct iovec){ data, size }) < 0 ? -errno : 0;
}

#if defined(__x86_64__)
#define CONTROL_REGISTER 7

int stop_point_read(pid_t tid, struct stop_point *ret)
{
	struct user_regs_struct registers = { 0 };

	TRY(transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &registers, sizeof(registers)));
	*ret = (struct stop_point){ registers.rip, registers.rsp,
				    (uint64_t)ptrace(PTRACE_PEEKDATA, tid, registers.rsp, NULL),
				    registers.rsp + sizeof(uint64_t) };
	return 0;
}

static int poke(pid_t tid, size_t number, uint64_t value)
{
	size_t offset = offsetof(struct user, u_debugreg) + number * sizeof(uint64_t);

	return ptrace(PTRACE_POKEUSER, tid, offset, value) < 0 ? -errno : 0;
}

int breakpoints_set(pid_t tid, const uint64_t *addresses, size_t count)
{
	uint64_t enabled = 0;

	for (size_t i = 0; i < count; i++) {
		TRY(poke(tid, i, addresses[i]));
		enabled |= UINT64_C(1) << 2 * i;
	}
	return poke(tid, CONTROL_REGISTER, enabled);
}
#elif defined(__aarch64__)
#include <asm/ptrace.h>

#define LINK_REGISTER 30
#define BREAK_IN_USER_CODE (0xf << 5 | 2 << 1 | 1) /* four bytes, EL0, enabled */

int stop_point_read(pid_t tid, struct stop_point *ret)
{
	struct user_regs_struct registers = { 0 };

	TRY(transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &registers, sizeof(registers)));
	*ret = (struct stop_point){ registers.pc, registers.sp, registers.regs[LINK_REGISTER],
				    registers.sp };
	return 0;
}

int breakpoints_set(pid_t tid, const uint64_t *addresses, size_t count)
{
	struct user_hwdebug_state state = { 0 };
	size_t used = count;

	TRY(transfer(PTRACE_GETREGSET, tid, NT_ARM_HW_BREAK, &state, sizeof(state)));
	for (size_t i = 0; i < ARRAY_SIZE(state.dbg_regs); i++) {
		if (i < count) {
			state.dbg_regs[i].addr = addresses[i];
			state.dbg_regs[i].ctrl = BREAK_IN_USER_CODE;
		} else if (state.dbg_regs[i].ctrl) {
			state.dbg_regs[i].ctrl &= ~1U;
			used = i + 1;
		}
	}
	return transfer(PTRACE_SETREGSET, tid, NT_ARM_HW_BREAK, &state,
			offsetof(struct user_hwdebug_state, dbg_regs) +
				used * sizeof(*state.dbg_regs));
}
#else
int stop_point_read(pid_t tid UNUSED, struct stop_point *ret UNUSED)
{
	return -ENOTSUP;
}

int breakpoints_set(pid_t tid UNUSED, const uint64_t *addresses UNUSED, size_t count UNUSED)
{
	return -ENOTSUP;
}
#endif
