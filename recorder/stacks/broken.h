/* recorder/stacks/broken.h: how a sample shows that its stack is not all there. Whatever gives
 * advice on call graphs judges by these. */
#pragma once
#include "common/record.h"
#include "recorder/tasks/mappings.h"

enum chain_state {
	CHAIN_NO_USER_PART, /* or its first address is in no known code, so there is no telling */
	CHAIN_WHOLE,
	CHAIN_BROKEN,
};

/* What is kept of a chain until its mappings are known. An absent address is 0. */
struct chain_top {
	uint64_t leaf, caller, next;
};

struct chain_top chain_top(const struct sample *sample);

/* A chain of frame pointers is broken if its first user caller is missing, or if one of the first
 * two is not in code. Its far end tells nothing, since even a sound one ends in a C library that
 * keeps no frame pointer. */
enum chain_state chain_judge(struct chain_top top, const struct space *space);

/* Whether the kernel's copy of a stack ended for want of room. */
bool stack_copy_is_full(const struct perf_event_attr *attr, const struct perf_event_header *record,
			const struct sample *sample);

/* Whether a copy holds all of a thread's stack, as far as that shows without unwinding it. */
bool stack_copy_has_base(const struct sample *sample, uint64_t sp);

/* The size to try after one that was too short, or 0 if there is no room for much more. */
uint32_t larger_copy_size(uint32_t size);

#define ADVICE_PAST_LARGEST_COPY \
	"the kernel copies less than 64 KiB, so deeper stacks need frame pointers and -g"

/* Whether enough samples have a fault to speak of it. */
bool worth_advice(uint64_t part, uint64_t whole);
