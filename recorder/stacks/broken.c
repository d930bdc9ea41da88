#include "recorder/stacks/broken.h"

#include <elf.h>
#include <string.h>
#include <sys/mman.h>

#include "recorder/events/call_graph.h"

/* The kernel shortens the stack of a sample that would be larger than about this. */
#define CLAMPED_SIZE (RECORD_SIZE_MAX - 24)

#define ADVICE_SAMPLES_LEAST 10
#define FUTEX_OFFSET_MAX 256

struct chain_top chain_top(const struct sample *sample)
{
	uint64_t top[3] = { 0 };
	size_t at = 0;

	while (at < sample->chain_length && sample->chain[at++] != PERF_CONTEXT_USER)
		continue;
	for (size_t i = 0; i < ARRAY_SIZE(top) && at + i < sample->chain_length; i++)
		top[i] = sample->chain[at + i];
	return (struct chain_top){ top[0], top[1], top[2] };
}

static const struct mapped_file *code_at(const struct space *space, uint64_t address)
{
	const struct mapping *mapping = space_find(space, address);

	return mapping && (mapping->prot & PROT_EXEC) ? mapping->file : NULL;
}

static bool is_c_library(const char *path)
{
	return strstr(path, "/libc.") || strstr(path, "/libc-") || strstr(path, "/libpthread") ||
	       strstr(path, "/ld-");
}

/* A register that points at a table of functions gives one caller that is code. */
enum chain_state chain_judge(struct chain_top top, const struct space *space)
{
	if (!code_at(space, top.leaf))
		return CHAIN_NO_USER_PART;

	const struct mapped_file *caller = code_at(space, top.caller);

	return caller && (!top.next || code_at(space, top.next) || is_c_library(caller->path))
		       ? CHAIN_WHOLE
		       : CHAIN_BROKEN;
}

bool stack_copy_is_full(const struct perf_event_attr *attr, const struct perf_event_header *record,
			const struct sample *sample)
{
	return sample->stack_copied >= attr->sample_stack_user ||
	       record->size - (sample->stack_size - sample->stack_copied) >= CLAMPED_SIZE;
}

/* A full copy need not be too short, since the kernel copies on past the outermost frame. What lies
 * just past it has a form that the kernel fixes. The first thread has the auxiliary vector there.
 * Any other has the C library's record of it, with an empty list of robust futexes: a pointer to
 * itself, a small offset, and NULL. */
bool stack_copy_has_base(const struct sample *sample, uint64_t sp)
{
	const uint64_t *words = (const uint64_t *)sample->stack;

	for (size_t i = 0; i + 2 < sample->stack_copied / 8; i++) {
		if (words[i] == AT_PAGESZ && words[i + 1] >= 4 * KIB && words[i + 2] == AT_CLKTCK)
			return true;
		if (words[i] == sp + 8 * i && -words[i + 1] < FUTEX_OFFSET_MAX && !words[i + 2] &&
		    sample->origin.tid != sample->origin.pid)
			return true;
	}
	return false;
}

/* A sample does not show how much was missing. */
uint32_t larger_copy_size(uint32_t size)
{
	return size < STACK_SIZE_AMPLE ? MIN(MAX(4 * size, 16 * KIB), STACK_SIZE_AMPLE) : 0;
}

/* A quarter. A program with frame pointers has broken chains too, in its libraries. */
bool worth_advice(uint64_t part, uint64_t whole)
{
	return part >= ADVICE_SAMPLES_LEAST && part >= whole / 4;
}
