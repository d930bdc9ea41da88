/* recorder/stacks/rule_make.h: rules from libdw's rows, and those for code that never has any. */
#pragma once
#include "recorder/images/libdw.h"
#include "recorder/stacks/rule.h"

void rule_from_row(const struct machine *machine, Dwarf_Frame *row, union rule_room *ret);

/* For a stub that has pushed `pushed` bytes since it was called, and saved nothing. */
void rule_for_stub(const struct machine *machine, int32_t pushed, union rule_room *ret);

/* For code whose frame, once it is made, is the return address and one word below it. */
void rule_for_trampoline(const struct machine *machine, bool has_frame, bool word_is_fp,
			 union rule_room *ret);

/* For the trampoline that Go's signal handler returns to on x86-64. */
void rule_for_go_signal(union rule_room *ret);

/* For the trampoline that an arm64 signal handler returns to. */
void rule_for_arm64_signal(union rule_room *ret);
