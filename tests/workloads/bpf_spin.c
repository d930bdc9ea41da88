/* bpf_spin: loads a BPF program named lrec_spin, attached to nothing, prints a line, and runs the
 * program on a made-up packet until it is killed. Exits with 77 if it may not. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

#define LENGTH 2000

int main(void)
{
	static struct bpf_insn code[LENGTH] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1 } };
	static char packet[64];

	for (int i = 1; i < LENGTH - 1; i++)
		code[i] = (struct bpf_insn){ BPF_ALU64 | BPF_MUL | BPF_K, .imm = 12345 };
	code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;

	static union bpf_attr load = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
				       .insn_cnt = LENGTH,
				       .prog_name = "lrec_spin" };
	static union bpf_attr run = { .test = { .data_size_in = sizeof(packet), .repeat = 1000 } };

	load.insns = (uintptr_t)code;
	load.license = (uintptr_t) "";

	long fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));

	if (fd < 0)
		err(77, "cannot load a BPF program");
	run.test.prog_fd = (uint32_t)fd;
	run.test.data_in = (uintptr_t)packet;
	if (puts("loaded") < 0 || fflush(stdout))
		return 1;
	while (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) == 0)
		;
	err(77, "cannot run a BPF program");
}
