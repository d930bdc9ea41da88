#include "recorder/stacks/arm64_vdso.h"

#include "common/shortage.h"

#define TEXT_SIZE_MAX (256 * KIB)
#define MOV_X8_RT_SIGRETURN 0xd2801168
#define SVC 0xd4000001

static bool makes_frame(uint32_t instruction)
{
	return (instruction & 0xff8003ff) == 0xd10003ff || /* sub sp, sp, N */
	       (instruction & 0x3bc003e0) == 0x298003e0 || /* stp A, B, [sp, N]! */
	       (instruction & 0x3be00fe0) == 0x38000fe0;   /* str A, [sp, N]! */
}

struct arm64_vdso arm64_vdso_read(int fd, struct range text)
{
	struct arm64_vdso vdso = { 0 };
	AUTO_FREE uint32_t *code = malloc(TEXT_SIZE_MAX);
	ssize_t size = code ? pread(fd, code, MIN(text.size, TEXT_SIZE_MAX), (off_t)text.start) : 0;
	size_t count = size > 0 ? (size_t)size / 4 : 0, first_frame = 0;

	if (!code)
		shortage_note(-ENOMEM);

	/* The clock functions come first. Frame pointers would miss their callers. */
	while (first_frame < count && !makes_frame(code[first_frame]))
		first_frame++;
	vdso.frameless = (struct range){ text.start, 4 * first_frame };

	/* This begins one instruction early, since a return address is looked up less one. */
	for (size_t i = 0; i + 1 < count; i++)
		if (code[i] == MOV_X8_RT_SIGRETURN && code[i + 1] == SVC)
			vdso.signal_return = (struct range){ text.start + 4 * i - 4, 12 };
	return vdso;
}
