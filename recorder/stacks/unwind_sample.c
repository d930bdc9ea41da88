#include "recorder/stacks/unwind_sample.h"

#include <string.h>
#include <sys/mman.h>

#include "recorder/events/call_graph.h"
#include "recorder/stacks/broken.h"
#include "recorder/stacks/runtimes.h"

#define DEPTH_UNDER_OVERLOAD 4
#define PREFETCH_SIZE (2 * KIB)

/* Callers are mostly in their callee's file, so the last mapping is kept at hand. */
struct rule_finder {
	struct cfi_store *store;
	bool early; /* it finds only what is already known */
	const struct space *space;
	uint32_t pid;
	uint64_t start, size, offset;
	struct cfi *cfi;
	const struct rule *without_cfi;
	const struct mapped_file *python; /* once it has been met */
};

/* CPython makes room for its trampolines 64 KiB at a time, and then makes it read-only. */
static bool may_hold_trampolines(const struct mapping *mapping)
{
	return (mapping->file->anonymous || mapping->file->path[0] == '[') &&
	       mapping->prot == (PROT_READ | PROT_EXEC) &&
	       (mapping->end - mapping->start) % (64 * KIB) == 0;
}

static bool is_python(void *context, uint64_t address)
{
	struct rule_finder *finder = context;
	const struct mapping *mapping = space_find(finder->space, address);

	if (!mapping || !(mapping->prot & PROT_EXEC))
		return false;
	if (mapping->file != finder->python &&
	    runtime_of_file(mapping->file->path) != &runtime_python)
		return false;
	finder->python = mapping->file;
	return true;
}

static enum walk_end find_mapping(struct rule_finder *finder, uint64_t address)
{
	static const struct rule absent = { RULE_ABSENT }, trampoline = { RULE_TRAMPOLINE };
	const struct mapping *mapping = space_find(finder->space, address);

	if (!mapping || !(mapping->prot & PROT_EXEC))
		return WALK_UNMAPPED;

	enum walk_end end =
		finder->early ? cfi_store_peek(finder->store, finder->pid, mapping, &finder->cfi)
			      : cfi_store_find(finder->store, finder->pid, mapping, &finder->cfi);

	finder->start = mapping->start;
	finder->size = end == WALK_GOES_ON ? mapping->end - mapping->start : 0;
	finder->offset = mapping->offset;
	finder->without_cfi = may_hold_trampolines(mapping) ? &trampoline : &absent;
	return end;
}

static enum walk_end find_rule(void *context, uint64_t address, const struct rule **ret)
{
	struct rule_finder *finder = context;

	if (address - finder->start >= finder->size) {
		enum walk_end end = find_mapping(finder, address);

		if (end != WALK_GOES_ON)
			return end;
	}
	if (!finder->cfi) {
		*ret = finder->without_cfi;
		return WALK_GOES_ON;
	}

	uint64_t offset = address - finder->start + finder->offset;

	*ret = finder->early ? cfi_known_rule(finder->cfi, offset) : cfi_rule(finder->cfi, offset);
	if (*ret)
		return WALK_GOES_ON;
	return finder->early ? WALK_PENDING : WALK_UNREADABLE;
}

/* The entries before any user part, which the unwound one replaces. */
static size_t kernel_part(const struct sample *sample)
{
	size_t length = 0;

	while (length < sample->chain_length && sample->chain[length] != PERF_CONTEXT_USER)
		length++;
	return length;
}

/* Where the fields between the chain and the registers start. */
static size_t chain_end(const struct sample *sample)
{
	return sample->chain_at + (sample->chain ? 8 * (1 + sample->chain_length) : 0);
}

static size_t size_with_chain(const struct perf_event_header *record, const struct sample *sample,
			      size_t length)
{
	return sample->chain_at + 8 * (1 + length) + (sample->regs_at - chain_end(sample)) +
	       (record->size - sample->rest_at);
}

/* The registers and the stack's size word make room for the marker and the chain's length. */
static size_t depth_allowed(const struct perf_event_attr *attr,
			    const struct perf_event_header *record, const struct sample *sample)
{
	size_t room =
		(RECORD_SIZE_MAX - size_with_chain(record, sample, kernel_part(sample) + 1)) / 8;

	return MIN(room, attr->sample_max_stack ? MIN(attr->sample_max_stack, UNWIND_DEPTH_MAX)
						: UNWIND_DEPTH_MAX);
}

/* Until an exec returns, the registers are the old program's and the memory is the new one's. */
static bool is_in_exec(struct process *process, const struct perf_event_header *record,
		       const struct sample *sample, uint64_t pc)
{
	if (!process || !unwind_notes(process)->in_exec)
		return false;
	if ((record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
		unwind_notes(process)->in_exec = false;
	return unwind_notes(process)->in_exec &&
	       (!sample->stack_copied || !space_find(process->space, pc));
}

/* One sample, and all that its walk needs. */
struct unwinding {
	const struct perf_event_header *record;
	struct sample sample;
	bool shallow;
	struct rule_finder finder;
	struct walk walk;
	uint64_t frames[UNWIND_DEPTH_MAX];
};

/* All but the mappings. Returns 0 or -EBADMSG. */
static int prepare_walk(const struct sample_unwinder *unwinder, const struct schema_event *event,
			const struct perf_event_header *record, struct unwinding *ret)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	const struct sample *sample = &ret->sample;
	struct walk *walk = &ret->walk;

	TRY(sample_parse(event, record, &ret->sample));
	/* Another CPU wrote the stack, and each frame's place is known only from the one before. */
	for (size_t at = 0; at < MIN(sample->stack_copied, PREFETCH_SIZE); at += 64)
		__builtin_prefetch(sample->stack + at);

	size_t marker = kernel_part(sample);
	size_t callers = marker + 2; /* past the sampled address too */

	ret->record = record;
	ret->shallow = unwinder->may_be_shallow && marker == sample->chain_length;
	ret->finder = (struct rule_finder){ unwinder->store, .pid = sample->origin.pid };
	*walk = (struct walk){
		unwinder->store->machine,
		find_rule,
		&ret->finder,
		is_python,
		.stack = sample->stack,
		.stack_size = sample->stack_copied,
		.stack_is_cut = stack_copy_is_full(attr, record, sample) ||
				(record->misc & MISC_TOP_ONLY) ||
				(ret->shallow && sample->stack_copied == STACK_SIZE_SHALLOW),
		.frames = ret->frames,
		.capacity = depth_allowed(attr, record, sample),
	};
	if (callers < sample->chain_length) {
		walk->fp_chain = sample->chain + callers;
		walk->fp_chain_length = sample->chain_length - callers;
	}
	if (sample->regs)
		machine_read_registers(walk->machine, attr->sample_regs_user, sample->regs,
				       &walk->registers);
	return 0;
}

/* With no mappings, a walk gives the sampled address alone. */
static enum walk_end walk_in(struct process *process, struct unwinding *own)
{
	struct walk *walk = &own->walk;
	enum walk_end refusal = WALK_GOES_ON;

	if (own->sample.regs_abi != PERF_SAMPLE_REGS_ABI_64)
		refusal = WALK_32_BIT;
	else if (is_in_exec(process, own->record, &own->sample,
			    walk->registers.values[walk->machine->pc]))
		refusal = WALK_IN_EXEC;
	else if (process)
		own->finder.space = process->space;

	enum walk_end end = walk_stack(walk);

	if (end == WALK_SHORT && (own->record->misc & MISC_TOP_ONLY))
		end = WALK_OVERLOAD;
	else if (end == WALK_SHORT && own->shallow)
		end = WALK_SHALLOW;
	return refusal == WALK_GOES_ON ? end : refusal;
}

/* Where the copy did not reach, the kernel's chain might have. */
static struct walk_result result_of(const struct unwinding *own, enum walk_end end)
{
	return (struct walk_result){ (uint16_t)own->walk.count, end, own->shallow,
				     .deep = own->walk.reach > STACK_SIZE_SHALLOW ||
					     end == WALK_SHORT || end == WALK_SHALLOW ||
					     end == WALK_UNCOPIED };
}

static uint8_t *put(uint8_t *to, const void *from, size_t size)
{
	return size ? mempcpy(to, from, size) : to;
}

static void write_sample(struct buf *out, const struct perf_event_header *record,
			 const struct sample *sample, const struct walk *walk)
{
	static const uint64_t marker = PERF_CONTEXT_USER;
	size_t kept = walk->count ? kernel_part(sample) : sample->chain_length;
	uint64_t length = kept + (walk->count ? 1 + walk->count : 0);
	size_t size = size_with_chain(record, sample, length);
	size_t between = chain_end(sample);
	struct perf_event_header *copy = buf_extend(out, size);

	if (!copy)
		return;

	uint8_t *to = put((uint8_t *)copy, record, sample->chain_at);

	to = put(to, &length, sizeof(length));
	to = put(to, sample->chain, 8 * kept);
	to = put(to, &marker, walk->count ? sizeof(marker) : 0);
	to = put(to, walk->frames, 8 * walk->count);
	to = put(to, record_at(record, between), sample->regs_at - between);
	put(to, record_at(record, sample->rest_at), record->size - sample->rest_at);
	copy->size = (uint16_t)size;
	copy->misc &= (uint16_t)~MISC_TOP_ONLY;
}

/* In the kernel, a sample has the user registers that were saved on entry, which fit the stack. */
static bool is_precise(const struct perf_event_attr *attr, const struct perf_event_header *record)
{
	return (attr->precise_ip || (record->misc & PERF_RECORD_MISC_EXACT_IP)) &&
	       (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
}

static void count(struct unwind_stats *stats, const struct perf_event_attr *attr,
		  const struct perf_event_header *record, const struct process *process,
		  struct walk_result result)
{
	enum walk_end end = result.end;

	if (end == WALK_UNMAPPED && process && process->partial)
		end = WALK_MAPPINGS_DROPPED;
	stats->stacks++;
	stats->frames += result.frames;
	stats->shallow += result.shallow;
	stats->deep += result.deep;
	stats->ends[end]++;
	stats->precise += is_precise(attr, record);
	if (end == WALK_SHORT || end == WALK_SHALLOW)
		stats->short_size = MAX(stats->short_size, attr->sample_stack_user);
}

struct early_walk unwind_sample_early(const struct sample_unwinder *unwinder,
				      const struct perf_event_header *record, struct buf *out)
{
	struct early_walk early = { .out = out, .at = (uint32_t)out->size };
	struct unwinding own;

	if (record->type != PERF_RECORD_SAMPLE ||
	    prepare_walk(unwinder, record_event(unwinder->schema, record), record, &own) < 0 ||
	    !own.sample.regs)
		return early;

	struct process *process = task_table_process(&unwinder->tasks->table, own.finder.pid);

	if (!process || unwind_notes(process)->in_exec)
		return early;
	own.finder.early = true;
	early.result = result_of(&own, walk_in(process, &own));
	if (early.result.end == WALK_PENDING)
		return early;
	write_sample(out, record, &own.sample, &own.walk);
	early.space = out->failed ? NULL : process->space;
	return early;
}

static bool must_rescan(struct sample_unwinder *unwinder, const struct record_origin *origin)
{
	return unwinder->store->live &&
	       unwind_tasks_rescan(unwinder->tasks, origin, unwinder->store->worker);
}

/* The original is by now in another CPU's cache or in none, so this looks only at the result. */
bool unwind_sample_finish(struct sample_unwinder *unwinder, const struct early_walk *early,
			  struct buf *out)
{
	const struct perf_event_header *done = record_at(early->out->data, early->at);
	const struct schema_event *event = record_event(unwinder->schema, done);
	struct record_origin origin = record_origin(event, done);

	if (must_rescan(unwinder, &origin))
		return false;

	const struct process *process = task_table_process(&unwinder->tasks->table, origin.pid);

	if (!process || process->space != early->space || unwind_notes(process)->in_exec)
		return false;
	buf_add(out, done, done->size);
	count(&unwinder->stats, &event->attr.perf, done, process, early->result);
	return true;
}

int unwind_sample(struct sample_unwinder *unwinder, const struct perf_event_header *record,
		  enum unwind_effort effort, struct buf *out)
{
	const struct schema_event *event = record_event(unwinder->schema, record);
	struct unwinding own;

	TRY(prepare_walk(unwinder, event, record, &own));
	if (!own.sample.regs) {
		unwinder->stats.without_registers++;
		write_sample(out, record, &own.sample, &own.walk);
		return 1;
	}
	if (effort == EFFORT_FULL && must_rescan(unwinder, &own.sample.origin))
		return 0;

	struct process *process = task_table_process(&unwinder->tasks->table, own.finder.pid);

	if (effort == EFFORT_LEAST)
		own.walk.capacity = MIN(own.walk.capacity, DEPTH_UNDER_OVERLOAD);

	enum walk_end end = walk_in(process, &own);

	if (end == WALK_PENDING && effort == EFFORT_FULL)
		return 0;
	if (end == WALK_PENDING || (end == WALK_TOO_DEEP && effort == EFFORT_LEAST))
		end = WALK_OVERLOAD;
	count(&unwinder->stats, &event->attr.perf, record, process, result_of(&own, end));
	write_sample(out, record, &own.sample, &own.walk);
	return 1;
}
