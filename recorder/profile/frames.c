#include "recorder/profile/frames.h"

#include <fnmatch.h>
#include <string.h>

#define CACHE_BITS 15
#define ANCESTORS_MAX 16 /* whose JIT maps are tried; reused pids can make a circle */

enum {
	VERSION_NO_PROCESS = 1,
	VERSION_GUEST,
	VERSION_FIRST
};

struct named_frame {
	uint32_t label;
	unsigned traits;
	uint32_t place; /* or 0 */
};

struct named_address {
	uint64_t address;
	uint32_t version; /* doubled, plus 1 for a return address; never 0 */
	struct named_frame frame;
};

struct known_function {
	const char *pattern;
	enum frame_trait trait;
};

static const struct known_function user_functions[] = {
	/* The C library keeps no frame pointer on most systems, so these are as far as a chain
	   gets. */
	{ "main", FRAME_ROOT },
	{ "_start", FRAME_ROOT },
	{ "__libc_start_*", FRAME_ROOT },
	{ "_dl_start*", FRAME_ROOT },
	{ "start_thread", FRAME_ROOT },
	{ "__clone*", FRAME_ROOT },
	{ "execute_native_thread_routine", FRAME_ROOT },
	{ "std::*::thread_start", FRAME_ROOT },
	{ "std::rt::lang_start*", FRAME_ROOT },
	{ "JavaMain", FRAME_ROOT },
	{ "thread_native_entry(*", FRAME_ROOT },
	{ "runtime.goexit*", FRAME_ROOT },
	{ "runtime.mstart*", FRAME_ROOT },
	{ "runtime.mcall*", FRAME_ROOT },
	{ "runtime.systemstack*", FRAME_ROOT },
	{ "runtime.morestack*", FRAME_ROOT },
	{ "make_fcontext", FRAME_ROOT },
	/* Of coroutines and of signal handlers. */
	{ "__start_context", FRAME_ROOT | FRAME_TRAMPOLINE },
	{ "__restore_rt", FRAME_TRAMPOLINE },
	{ "__restore", FRAME_TRAMPOLINE },
	{ "runtime.sigreturn*", FRAME_TRAMPOLINE },
	{ "__kernel_*sigreturn", FRAME_TRAMPOLINE },
	{ "_PyEval_EvalFrameDefault*", FRAME_INTERPRETER },
	{ "Builtins_InterpreterEntryTrampoline", FRAME_INTERPRETER },
	{ 0 }
};

/* Of x86-64 and arm64. */
static const struct known_function kernel_functions[] = { { "entry_SYSCALL*", FRAME_SYSTEM_CALL },
							  { "el0_svc*", FRAME_SYSTEM_CALL },
							  { "asm_*", FRAME_INTERRUPT },
							  { "el1h_64_*", FRAME_INTERRUPT },
							  { "el1_irq", FRAME_INTERRUPT },
							  { "el1_sync", FRAME_INTERRUPT },
							  { "ret_from_fork*", FRAME_TRAMPOLINE },
							  { "return_to_handler", FRAME_TRAMPOLINE },
							  { "arch_rethook_trampoline",
							    FRAME_TRAMPOLINE },
							  { 0 } };

struct frame_namer {
	struct resolver *resolver;
	const struct task_table *tasks;
	uint32_t last_version;
	uint32_t kernel_version;          /* a process with an older one needs a new one */
	unsigned traits[STACK_DEPTH_MAX]; /* of the stack at hand */
	struct named_address cache[1 << CACHE_BITS];
};

/* The user's, the kernel's or a guest's part of a chain. */
struct chain_part {
	uint64_t marker;
	struct process *process;
	uint32_t version;
};

struct frame_namer *frame_namer_new(struct resolver *resolver, const struct task_table *tasks)
{
	struct frame_namer *namer = calloc(1, sizeof(*namer));

	if (namer) {
		namer->resolver = resolver;
		namer->tasks = tasks;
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

/* Once memory has run out, an id may be of no label. The reading then fails at the round's end. */
static const struct label *label_of(const struct frame_namer *namer, uint32_t id)
{
	static const struct label none = { "", "" };
	const struct resolver *resolver = namer->resolver;

	return resolver->failed || resolver->labels->failed ? &none
							    : label_at(resolver->labels, id);
}

static unsigned traits_of(const struct label *label)
{
	const struct known_function *known = label->kernel ? kernel_functions : user_functions;
	unsigned traits = label->unknown ? FRAME_UNNAMED : 0;

	if (label->unknown == UNKNOWN_UNMAPPED)
		traits |= FRAME_NO_CODE;
	/* perf inject --jit makes a file of each function. */
	if (!strcmp(label->detail, JIT_NAME) || !strncmp(path_tail(label->detail), "jitted-", 7))
		traits |= FRAME_GENERATED;
	for (; known->pattern; known++)
		if (*known->pattern == *label->name && !fnmatch(known->pattern, label->name, 0))
			return traits | known->trait;
	return traits;
}

/* Code in memory that a process inherited may be in the map of any ancestor, up to the one that
 * mapped that memory. */
static void name_generated(struct frame_namer *namer, const struct process *process,
			   uint64_t address, struct named_frame *frame)
{
	uint32_t pid = process->leader.tid, maker = space_find(process->space, address)->pid;
	bool reused = false;
	bool settled = resolve_embedded_jit(namer->resolver, pid, address, &frame->label);

	for (size_t tried = 0; !settled;) {
		process = task_table_process(namer->tasks, pid);
		settled = resolve_jit(namer->resolver, pid, process ? process->leader.born_at : 0,
				      address, &frame->label, &reused) ||
			  pid == maker;
		pid = process && process->parent && ++tried < ANCESTORS_MAX ? process->parent
									    : maker;
	}
	frame->traits = traits_of(label_of(namer, frame->label)) | (reused ? FRAME_REUSED : 0);
}

static struct named_frame name_user(struct frame_namer *namer, struct process *process,
				    uint64_t address, bool is_return)
{
	uint32_t id = resolve_user(namer->resolver, process, address, is_return);
	const struct label *label = label_of(namer, id);
	struct named_frame frame = { id, traits_of(label) };

	if (!process)
		return frame;

	struct frame_notes *notes = process_notes(process);

	notes->runtime = notes->runtime ?: runtime_of_file(label->detail);
	if (label->unknown == UNKNOWN_NO_JIT_MAP)
		name_generated(namer, process, address - is_return, &frame);
	return frame;
}

static struct named_frame name_in_part(struct frame_namer *namer, const struct chain_part *part,
				       uint64_t address, bool is_return)
{
	struct labels *labels = namer->resolver->labels;

	if (part->marker == PERF_CONTEXT_USER)
		return name_user(namer, part->process, address, is_return);

	uint32_t label = part->marker == PERF_CONTEXT_KERNEL
				 ? resolve_kernel(namer->resolver, address - is_return)
				 : labels_add(labels, (struct label){ UNKNOWN_NAME, "[guest]",
								      UNKNOWN_GUEST });

	return (struct named_frame){ label, traits_of(label_of(namer, label)) };
}

static struct named_frame with_place(struct frame_namer *namer, const struct chain_part *part,
				     uint64_t address, bool is_return, struct named_frame frame)
{
	struct resolver *resolver = namer->resolver;
	bool wanted = resolver->places.use || (resolver->places.weighs_leaves && !is_return);
	uint32_t place = frame.label;

	if (!wanted || (frame.traits & FRAME_GENERATED) || resolver->failed ||
	    resolver->labels->failed)
		return frame;
	if (part->marker == PERF_CONTEXT_USER)
		place = resolve_user_place(resolver, part->process, address - is_return, place);
	else if (part->marker == PERF_CONTEXT_KERNEL)
		place = resolve_kernel_place(resolver, address - is_return, place);
	frame.place = resolver->places.weighs_leaves && place != frame.label ? place : 0;
	frame.label = resolver->places.use ? place : frame.label;
	return frame;
}

/* A return address is named for the call before it, which may have been the last instruction of
 * another function. But no call comes before a trampoline, and an address with no mappings is shown
 * as it is. */
__attribute__((noinline)) static struct named_frame name_afresh(struct frame_namer *namer,
								const struct chain_part *part,
								uint64_t address, bool is_return)
{
	struct named_frame frame = name_in_part(namer, part, address, false);

	if (!is_return || (frame.traits & FRAME_TRAMPOLINE) ||
	    label_of(namer, frame.label)->unknown == UNKNOWN_NO_SIDEBAND)
		return with_place(namer, part, address, false, frame);
	return with_place(namer, part, address, true, name_in_part(namer, part, address, true));
}

static inline struct named_frame name_address(struct frame_namer *namer,
					      const struct chain_part *part, uint64_t address,
					      bool is_return)
{
	uint32_t version = 2 * part->version + is_return;
	uint64_t hash = (address + ((uint64_t)version << 20)) * UINT64_C(0x9e3779b97f4a7c15);
	struct named_address *cached = &namer->cache[hash >> (64 - CACHE_BITS)];

	if (cached->address != address || cached->version != version) {
		namer->resolver->went_by_time = false;
		cached->frame = name_afresh(namer, part, address, is_return);
		cached->address = address;
		cached->version = namer->resolver->went_by_time ? 0 : version;
	}
	return cached->frame;
}

/* Under a system call, the user's address is that of the next instruction, which is past the end of
 * a function that ends with the call. But an exec, a signal or its return may have set it anew, so
 * it is taken as it is wherever that gives a name. */
static struct named_frame name_first(struct frame_namer *namer, const struct chain_part *part,
				     uint64_t address, unsigned kernel_traits)
{
	struct named_frame frame = name_address(namer, part, address, false);

	if ((kernel_traits & FRAME_SYSTEM_CALL) && (frame.traits & FRAME_UNNAMED))
		return name_address(namer, part, address, true);
	return frame;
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

/* The user part is the last. What looks like a marker there, or is none that the kernel writes, is
 * a word that it read from the stack of a program without frame pointers. */
static bool starts_a_part(uint64_t word, uint64_t previous)
{
	return previous != PERF_CONTEXT_USER &&
	       (word == PERF_CONTEXT_USER || word == PERF_CONTEXT_KERNEL ||
		word == PERF_CONTEXT_HV || word == PERF_CONTEXT_GUEST ||
		word == PERF_CONTEXT_GUEST_KERNEL || word == PERF_CONTEXT_GUEST_USER);
}

static void put_frame(struct frame_namer *namer, struct stack *stack, struct named_frame frame)
{
	namer->traits[stack->depth] = frame.traits;
	stack->frames[stack->depth++] = frame.label;
}

/* Adds the entries up to the next marker, and moves `*at` there. Each is a return address, but for
 * the one after an interrupt. Returns their traits together. */
static unsigned add_callers(struct frame_namer *namer, struct chain_part part, bool are_returns,
			    const uint64_t **at, const uint64_t *end, struct stack *stack)
{
	const uint64_t *entry = *at;
	uint32_t depth = stack->depth;
	unsigned last = namer->traits[depth - 1], all = last;

	for (; entry < end && *entry < PERF_CONTEXT_MAX; entry++) {
		if (!*entry)
			continue;

		struct named_frame frame = name_address(namer, &part, *entry,
							are_returns && !(last & FRAME_INTERRUPT));

		all |= last = namer->traits[depth] = frame.traits;
		stack->frames[depth++] = frame.label;
	}
	stack->depth = depth;
	*at = entry;
	return all;
}

/* The user's frames are those from `first` on. */
static void note_user_frames(const struct frame_namer *namer, const struct stack *stack,
			     size_t first, struct chain_facts *facts)
{
	const unsigned of_script = FRAME_GENERATED | FRAME_INTERPRETER;
	size_t end = stack->depth;

	while (end > first && (namer->traits[end - 1] & FRAME_NO_CODE))
		end--;
	facts->user_frames = end - first;
	if (end > first) {
		facts->outermost = namer->traits[end - 1];
		facts->outermost_label = stack->frames[end - 1];
	}
	for (size_t i = first; (facts->any & of_script) && !facts->script && i < end; i++)
		facts->script = namer->traits[i] & of_script ? namer->traits[i] : 0;
}

static bool is_same_function(const struct frame_namer *namer, uint32_t a, uint32_t b)
{
	return a == b || label_of(namer, a)->function == label_of(namer, b)->function;
}

struct chain_facts name_frames(struct frame_namer *namer, const struct frame_source *source,
			       struct stack *stack)
{
	const struct sample *sample = source->sample;
	const uint64_t *at = sample->chain, *end = at ? at + sample->chain_length : NULL;
	const uint64_t sampled_in = record_context(source->record);
	const bool precise =
		source->attr->precise_ip || (source->record->misc & PERF_RECORD_MISC_EXACT_IP);
	struct chain_part part = { .process = source->process };
	struct chain_facts facts = { 0 };
	unsigned kernel_traits = 0;
	bool is_first = true;

	namer->resolver->time = sample->origin.time;
	enter(namer, &part, sampled_in);
	stack->depth = 0;

	struct named_frame leaf = name_address(namer, &part, sample->ip, false);

	put_frame(namer, stack, leaf);
	facts.leaf = leaf.place;
	if (sampled_in == PERF_CONTEXT_USER)
		facts.any = namer->traits[0];
	for (uint64_t marker = 0; at != end;) {
		if (*at >= PERF_CONTEXT_MAX) {
			if (!starts_a_part(*at, marker))
				break;
			marker = *at++;
			enter(namer, &part, marker);
			continue;
		}

		bool in_user = part.marker == PERF_CONTEXT_USER;
		uint64_t address = *at++;

		/* The interrupt of a precise sample may come only after the kernel was entered. */
		if (!address || (precise && sampled_in == PERF_CONTEXT_USER && !in_user))
			continue;

		/* A part starts where that code was stopped, which is mostly the sampled address.
		 */
		struct named_frame frame = name_first(namer, &part, address, kernel_traits);

		if (!is_first || !is_same_function(namer, frame.label, leaf.label)) {
			put_frame(namer, stack, frame);
			facts.skidded |= is_first && precise && part.marker == sampled_in;
		}
		is_first = false;

		size_t first = stack->depth - 1;
		unsigned traits =
			add_callers(namer, part, !(in_user && source->unwound), &at, end, stack);

		if (!in_user) {
			kernel_traits = traits;
			continue;
		}
		facts.any |= traits;
		note_user_frames(namer, stack, first, &facts);
	}
	if (is_first && (facts.any & (FRAME_GENERATED | FRAME_INTERPRETER)))
		facts.script = facts.any;
	return facts;
}
