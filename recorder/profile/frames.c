#include "recorder/profile/frames.h"

#define CACHE_BITS 15

enum {
	VERSION_NO_PROCESS = 1,
	VERSION_GUEST,
	VERSION_FIRST
};

struct named_address {
	uint64_t address;
	uint32_t version; /* doubled, plus 1 for a return address; never 0 */
	uint32_t label;
};

struct frame_namer {
	struct resolver *resolver;
	uint32_t last_version;
	uint32_t kernel_version; /* a process with an older one needs a new one */
	struct named_address cache[1 << CACHE_BITS];
};

/* The user's, the kernel's or a guest's part of a chain. */
struct chain_part {
	uint64_t marker;
	struct process *process;
	uint32_t version;
};

struct frame_namer *frame_namer_new(struct resolver *resolver)
{
	struct frame_namer *namer = calloc(1, sizeof(*namer));

	if (namer) {
		namer->resolver = resolver;
		namer->last_version = namer->kernel_version = VERSION_FIRST;
	}
	return namer;
}

void frame_namer_kernel_changed(struct frame_namer *namer)
{
	namer->kernel_version = ++namer->last_version;
}

void frame_namer_process_changed(struct process *process)
{
	((struct frame_notes *)process_notes(process))->version = 0;
}

static uint32_t version_of(struct frame_namer *namer, struct process *process)
{
	if (!process)
		return VERSION_NO_PROCESS;

	struct frame_notes *notes = process_notes(process);

	if (notes->version <= namer->kernel_version)
		notes->version = ++namer->last_version;
	return notes->version;
}

/* Code that a process inherited is in the map of the one that made it. */
static uint32_t name_user(struct frame_namer *namer, const struct process *process,
			  uint64_t address, bool is_return)
{
	struct resolver *resolver = namer->resolver;
	uint32_t label = resolve_user(resolver, process, address, is_return);
	bool reused;

	address -= is_return;
	if (!resolver->labels->failed && label_at(resolver->labels, label)->gap == GAP_NO_JIT_MAP &&
	    !resolve_jit(resolver, process->leader.tid, address, &label, &reused))
		resolve_jit(resolver, space_find(process->space, address)->pid, address, &label,
			    &reused);
	return label;
}

static uint32_t resolve(struct frame_namer *namer, const struct chain_part *part, uint64_t address,
			bool is_return)
{
	if (part->marker == PERF_CONTEXT_USER)
		return name_user(namer, part->process, address, is_return);
	/* An interrupt puts an exact address amid a kernel chain, so none is adjusted. */
	if (part->marker == PERF_CONTEXT_KERNEL)
		return resolve_kernel(namer->resolver, address);
	return labels_add(namer->resolver->labels,
			  (struct label){ UNKNOWN_NAME, "[guest]", GAP_GUEST });
}

static inline uint32_t name_address(struct frame_namer *namer, const struct chain_part *part,
				    uint64_t address, bool is_return)
{
	uint32_t version = 2 * part->version + is_return;
	uint64_t hash = (address + ((uint64_t)version << 20)) * UINT64_C(0x9e3779b97f4a7c15);
	struct named_address *recent = &namer->cache[hash >> (64 - CACHE_BITS)];

	if (recent->address != address || recent->version != version)
		*recent = (struct named_address){ address, version,
						  resolve(namer, part, address, is_return) };
	return recent->label;
}

static void enter(struct frame_namer *namer, struct chain_part *part, uint64_t marker)
{
	part->marker = marker;
	if (marker == PERF_CONTEXT_USER)
		part->version = version_of(namer, part->process);
	else
		part->version =
			marker == PERF_CONTEXT_KERNEL ? namer->kernel_version : VERSION_GUEST;
}

static uint64_t marker_of(const struct perf_event_header *record)
{
	switch (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) {
	case PERF_RECORD_MISC_KERNEL:
		return PERF_CONTEXT_KERNEL;
	case PERF_RECORD_MISC_USER:
	case PERF_RECORD_MISC_CPUMODE_UNKNOWN:
		return PERF_CONTEXT_USER;
	default:
		return PERF_CONTEXT_GUEST;
	}
}

/* The user part is the last. What looks like a marker there, or is none that the kernel writes, is
 * a word that it read from the stack of a program without frame pointers. */
static bool starts_a_part(uint64_t word, uint64_t previous)
{
	return previous != PERF_CONTEXT_USER &&
	       (word == PERF_CONTEXT_USER || word == PERF_CONTEXT_KERNEL ||
		word == PERF_CONTEXT_HV || word == PERF_CONTEXT_GUEST ||
		word == PERF_CONTEXT_GUEST_KERNEL || word == PERF_CONTEXT_GUEST_USER);
}

void name_frames(struct frame_namer *namer, const struct frame_source *source, struct stack *stack)
{
	const struct sample *sample = source->sample;
	struct chain_part part = { .process = source->process };
	uint32_t *frames = stack->frames, depth = 1;
	uint64_t marker = 0;
	bool is_return = false, is_first = true;

	enter(namer, &part, marker_of(source->record));
	frames[0] = name_address(namer, &part, sample->ip, false);
	for (size_t i = 0; i < sample->chain_length; i++) {
		uint64_t address = sample->chain[i];

		if (address >= PERF_CONTEXT_MAX) {
			if (!starts_a_part(address, marker))
				break;
			marker = address;
			enter(namer, &part, marker);
			is_return = false;
		} else if (address) {
			frames[depth] = name_address(namer, &part, address, is_return);
			/* A chain mostly starts with the sampled address itself. */
			depth += !is_first || frames[depth] != frames[0];
			is_first = false;
			is_return = !source->unwound;
		}
	}
	stack->depth = depth;
}
