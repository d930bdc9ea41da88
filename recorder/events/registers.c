#include "recorder/events/registers.h"

#include "recorder/events/word_mask.h"

/* In the order of <asm/perf_regs.h>. */
static const char *const names[] = {
#if defined(__x86_64__)
	"ax", "bx", "cx", "dx", "si", "di", "bp",  "sp",  "ip",  "flags", "cs",  "ss",
	NULL, NULL, NULL, NULL, "r8", "r9", "r10", "r11", "r12", "r13",   "r14", "r15",
#else
	"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",  "x9",  "x10",
	"x11", "x12", "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21",
	"x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "lr",  "sp",  "pc",
#endif
};

int registers_parse(const char *text, uint64_t *ret, struct error *err)
{
	return word_mask_parse(text, names, ARRAY_SIZE(names), ret, err);
}
