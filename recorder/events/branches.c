#include "recorder/events/branches.h"

#include "common/format.h"
#include "recorder/events/word_mask.h"

int branches_parse(const char *text, uint64_t *ret, struct error *err)
{
	/* In the order of enum perf_branch_sample_type_shift. */
	static const char *const names[] = {
		"u",        "k",         "hv",        "any",      "any_call", "any_ret", "ind_call",
		"abort_tx", "in_tx",     "no_tx",     "cond",     "stack",    "ind_jmp", "call",
		"no_flags", "no_cycles", "save_type", "hw_index", "priv",     "counter",
	};

	TRY(word_mask_parse(text, names, ARRAY_SIZE(names), ret, err));
	if (!(*ret & ~(uint64_t)PERF_SAMPLE_BRANCH_PLM_ALL))
		*ret |= PERF_SAMPLE_BRANCH_ANY;
	return 0;
}
