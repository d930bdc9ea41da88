#include "recorder/events/bit_names.h"

#include <ctype.h>
#include <string.h>

#include "common/buf.h"
#include "common/format.h"
#include "common/text.h"

static int refuse_with_list(const char *const *names, size_t count, struct error *err)
{
	AUTO(buf_done) struct buf list = { 0 };

	for (size_t i = 0; i < count; i++)
		buf_printf(&list, " %s", names[i]);
	return error_usage(err, "the choices are%s", buf_text(&list));
}

/* Reads words between commas, in any case. names[N] is bit N's, in lower case, or NULL. */
static int parse_bits(const char *text, const char *const *names, size_t count, uint64_t *ret,
		      struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	const char *known[64];
	size_t bits[64], known_count = 0;
	uint64_t mask = 0;

	if (!copy)
		return error_no_memory(err);
	for (char *at = copy; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	for (size_t bit = 0; bit < count; bit++) {
		bits[known_count] = bit;
		known[known_count] = names[bit];
		known_count += names[bit] != NULL;
	}
	if (strcmp(text, "?") == 0)
		return refuse_with_list(known, known_count, err);
	for (char *rest = copy; rest;) {
		int index = text_pick(strsep(&rest, ","), known, known_count, err);

		TRY(index);
		mask |= UINT64_C(1) << bits[index];
	}
	*ret = mask;
	return 0;
}

/* In the order of <asm/perf_regs.h>. */
static const char *const register_names[] = {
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
	return parse_bits(text, register_names, ARRAY_SIZE(register_names), ret, err);
}

int branches_parse(const char *text, uint64_t *ret, struct error *err)
{
	/* In the order of enum perf_branch_sample_type_shift. */
	static const char *const names[] = {
		"u",        "k",         "hv",        "any",      "any_call", "any_ret", "ind_call",
		"abort_tx", "in_tx",     "no_tx",     "cond",     "stack",    "ind_jmp", "call",
		"no_flags", "no_cycles", "save_type", "hw_index", "priv",     "counter",
	};

	TRY(parse_bits(text, names, ARRAY_SIZE(names), ret, err));
	if (!(*ret & ~(uint64_t)PERF_SAMPLE_BRANCH_PLM_ALL))
		*ret |= PERF_SAMPLE_BRANCH_ANY;
	return 0;
}
