#include "recorder/compact/interval.h"

#include <string.h>

/* The value of a run: the key of its program, with this bit. */
#define RUN_KEEPS_PID UINT64_C(1)

/* What is left of a record after the most that a sample has beside its chain. */
#define CHAIN_LENGTH_MAX (RECORD_SIZE_MAX / 8 - 11)

struct sampled_thread {
	struct sample_owner owner;
	uint64_t cgroup;
};

struct merged_key {
	uint64_t cgroup, program; /* of a process */
	uint64_t pid;             /* of a thread */
	char name[COMM_SIZE];
};

void interval_done(struct interval *interval)
{
	key_table_done(&interval->stacks);
	key_table_done(&interval->threads);
	key_table_done(&interval->runs);
	key_table_done(&interval->owners);
	key_table_done(&interval->merged_ids);
	free(interval->scratch);
}

size_t interval_bytes(const struct interval *interval)
{
	return key_table_bytes(&interval->stacks) + 2 * key_table_bytes(&interval->threads) +
	       key_table_bytes(&interval->runs);
}

void interval_forget_ids(struct interval *interval)
{
	key_table_clear(&interval->merged_ids);
	interval->merged_count = 0;
}

/* Where the code was stopped is worth keeping even if it lies in no mapping. */
static uint64_t move_leaf(struct address_mover *mover, uint64_t address)
{
	uint64_t moved = address_move(mover, address);

	return moved == ADDRESS_UNKNOWN && address < ADDRESS_UNKNOWN ? address : moved;
}

/* perf reads only so many frames, so in a longer chain, leaving some out would show it others. */
static bool may_shorten(const struct sample *sample)
{
	size_t frames = 0;

	if (sample->chain_length <= PERF_MAX_STACK_DEPTH)
		return true;
	for (size_t i = 0; i < sample->chain_length; i++)
		frames += sample->chain[i] < PERF_CONTEXT_MAX;
	return frames <= PERF_MAX_STACK_DEPTH;
}

/* A stray word that looks like a marker stays, since perf acts on it. */
static size_t move_chain(struct address_mover *mover, const struct sample *sample, bool in_user,
			 uint64_t *out)
{
	bool shorten = may_shorten(sample), is_leaf = false;
	size_t length = 0;

	for (size_t i = 0; i < MIN(sample->chain_length, CHAIN_LENGTH_MAX); i++) {
		uint64_t word = sample->chain[i];

		if (word >= PERF_CONTEXT_MAX) {
			is_leaf = word == PERF_CONTEXT_USER;
			in_user = is_leaf || (in_user && word != PERF_CONTEXT_KERNEL &&
					      word != PERF_CONTEXT_HV);
		} else if (in_user && is_leaf) {
			word = move_leaf(mover, word);
			is_leaf = false;
		} else if (in_user) {
			bool is_null = !word;

			word = address_move(mover, word);
			if (shorten && word == ADDRESS_UNKNOWN &&
			    (is_null || (length && out[length - 1] == word)))
				continue;
		}
		out[length++] = word;
	}
	return length;
}

static struct task_label label_of(const struct task *task, uint32_t id)
{
	struct task_label label = { task ? task->born_at : 0, id, task && task->named };

	if (label.named)
		memcpy(label.name, task->name, sizeof(label.name));
	return label;
}

/* Returns the thread's entry, or NULL without memory. */
static struct key_entry *note_thread(struct interval *interval, const struct process *process,
				     const struct sample *sample, uint64_t program, bool keeps_pid)
{
	struct interval_notes *notes = process_notes(process);

	notes->run = notes->run ?: ++interval->run_count;

	uint32_t tid = sample->origin.tid;
	struct sampled_thread thread = { { label_of(&process->leader, sample->origin.pid),
					   label_of(task_table_task(interval->tasks, tid), tid),
					   notes->run },
					 sample->cgroup };
	struct key_entry *run = key_table_get(&interval->runs, &notes->run, sizeof(notes->run));

	if (!run)
		return NULL;
	if (program)
		run->value = (program & ~RUN_KEEPS_PID) | (run->value & RUN_KEEPS_PID);
	run->value |= keeps_pid ? RUN_KEEPS_PID : 0;
	return key_table_get(&interval->threads, &thread, sizeof(thread));
}

int interval_add(struct interval *interval, const struct schema_event *event, uint16_t misc,
		 const struct sample *sample)
{
	const struct process *process = task_table_expect(interval->tasks, sample->origin.pid);

	if (!interval->scratch)
		interval->scratch = malloc(sizeof(*interval->scratch) + RECORD_SIZE_MAX);
	if (!process || !interval->scratch)
		return -ENOMEM;

	struct folded_stack *stack = interval->scratch;
	struct address_mover mover = { interval->addresses, process->space };
	unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
	bool in_user = mode == PERF_RECORD_MISC_USER;

	*stack =
		(struct folded_stack){ .event = (uint32_t)event->index,
				       .misc = misc,
				       .cgroup = sample->cgroup,
				       .ip = in_user ? move_leaf(&mover, sample->ip) : sample->ip };
	if (sample->regs && event->attr.perf.sample_regs_user) {
		stack->regs_abi = sample->regs_abi;
		stack->link_register = address_move(&mover, *sample->regs);
	}
	stack->chain_length = (uint16_t)move_chain(&mover, sample, in_user, stack->chain);

	/* Readers find a guest by its host's pid. */
	const struct key_entry *thread =
		note_thread(interval, process, sample, mover.program,
			    mover.met_jit_code || process->anonymous_code ||
				    mode > PERF_RECORD_MISC_HYPERVISOR);

	if (!thread || mover.failed)
		return -ENOMEM;
	stack->owner = key_table_place(&interval->threads, thread);
	if (interval_is_empty(interval))
		interval->first_time = interval->last_time = sample->origin.time;
	interval->last_time = MAX(interval->last_time, sample->origin.time);

	struct key_entry *entry = key_table_get(
		&interval->stacks, stack, sizeof(*stack) + stack->chain_length * sizeof(uint64_t));

	if (!entry)
		return -ENOMEM;
	entry->value += sample->period;
	return 0;
}

static struct folded_stack *stack_in(const struct key_entry *entry)
{
	return (struct folded_stack *)entry->key;
}

bool interval_touches(const struct interval *interval, uint64_t start, uint64_t length)
{
	key_table_for_each(entry, &interval->stacks)
	{
		const struct folded_stack *stack = stack_in(entry);

		if (stack->ip - start < length)
			return true;
		for (size_t i = 0; i < stack->chain_length; i++)
			if (stack->chain[i] - start < length)
				return true;
	}
	return false;
}

/* A reader knows a task without a name by its id. One that is merged already, in a file that is
 * folded again, needs an id that is free in the new one. */
static bool was_brief(const struct interval *interval, const struct task_label *label,
		      bool with_threads, uint64_t brief_from)
{
	const struct task *task = task_table_task(interval->tasks, label->id);

	if (id_is_merged(label->id))
		return true;
	if (!label->named || label->born_at < MAX(brief_from, 1))
		return false;
	if (!task || task->born_at != label->born_at)
		return true;
	return with_threads ? process_has_ended(task->process) : task->lingering;
}

/* The low half of the value is the id. */
static struct key_entry *merged_entry(struct interval *interval, struct merged_key key,
				      const char name[static COMM_SIZE])
{
	memcpy(key.name, name, sizeof(key.name));

	struct key_entry *entry = key_table_get(&interval->merged_ids, &key, sizeof(key));

	if (entry && !entry->value)
		entry->value = MERGED_ID_FIRST + interval->merged_count++;
	return entry;
}

/* A process whose samples all lie in libraries or the kernel does not show its program. It joins
 * the first of its name, whose program is kept in the high half of the value. */
static struct key_entry *merged_process(struct interval *interval,
					const struct sampled_thread *thread, uint64_t program)
{
	const char *name = thread->owner.process.name;
	struct key_entry *first =
		merged_entry(interval, (struct merged_key){ thread->cgroup }, name);

	if (first && !(first->value >> 32))
		first->value |= program >> 32 << 32;
	if (!first || !program || first->value >> 32 == program >> 32)
		return first;
	return merged_entry(interval, (struct merged_key){ thread->cgroup, program }, name);
}

static int choose_owner(struct interval *interval, const struct sampled_thread *thread,
			uint64_t brief_from, struct sample_owner *ret)
{
	struct sample_owner owner = thread->owner;
	const struct key_entry *entry =
		key_table_get(&interval->runs, &owner.run, sizeof(owner.run));
	bool leads = owner.thread.id == owner.process.id;

	if (!entry)
		return -ENOMEM;

	bool merged = !(entry->value & RUN_KEEPS_PID) &&
		      was_brief(interval, &owner.process, true, brief_from);

	if (merged) {
		entry = merged_process(interval, thread, entry->value);
		if (!entry)
			return -ENOMEM;
		owner.process.id = (uint32_t)entry->value;
		owner.process.born_at = owner.run = 0;
	}
	if (leads ||
	    (merged && owner.thread.named && !strcmp(owner.thread.name, owner.process.name))) {
		owner.thread = owner.process;
	} else if (merged ? owner.thread.named
			  : was_brief(interval, &owner.thread, false, brief_from)) {
		entry = merged_entry(interval, (struct merged_key){ .pid = owner.process.id },
				     owner.thread.name);
		if (!entry)
			return -ENOMEM;
		owner.thread.id = (uint32_t)entry->value;
		owner.thread.born_at = 0;
	}
	*ret = owner;
	return 0;
}

static int choose_owners(struct interval *interval, uint64_t brief_from)
{
	key_table_for_each(thread, &interval->threads)
	{
		struct sample_owner owner;

		TRY(choose_owner(interval, (const void *)thread->key, brief_from, &owner));

		const struct key_entry *entry =
			key_table_get(&interval->owners, &owner, sizeof(owner));

		if (!entry)
			return -ENOMEM;
		thread->value = key_table_place(&interval->owners, entry);
	}
	return 0;
}

static int compare_words(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* By owner and length, and then from the root, so that each repeats most of the one before. */
static int compare_stacks(const void *left, const void *right)
{
	const struct folded_stack *a = stack_in(*(void *const *)left);
	const struct folded_stack *b = stack_in(*(void *const *)right);
	int order = compare_words(a->owner, b->owner);

	if (!order)
		order = compare_words(a->chain_length, b->chain_length);
	for (size_t i = a->chain_length; !order && i--;)
		order = compare_words(a->chain[i], b->chain[i]);
	if (!order)
		order = compare_words(a->ip, b->ip);
	return order ?: memcmp(a, b, sizeof(*a));
}

/* Stacks of tasks that were merged may now be equal. Returns how many are left. */
static size_t sum_equal(struct key_entry **sorted, size_t count)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		if (kept && !compare_stacks(sorted + kept - 1, sorted + i))
			sorted[kept - 1]->value += sorted[i]->value;
		else
			sorted[kept++] = sorted[i];
	}
	return kept;
}

static int emit_entry(const struct interval *interval, struct emitter *emitter,
		      const struct key_entry *entry, struct error *err)
{
	const struct folded_stack *stack = stack_in(entry);

	return emit_sample(emitter,
			   (const void *)key_table_at(&interval->owners, stack->owner)->key, stack,
			   entry->value, err);
}

/* All are at the interval's start but one, so that the file spans the time that it did. That is the
 * lightest, since a reader who chooses by time may part it from the others. */
static int emit_sorted(const struct interval *interval, struct emitter *emitter,
		       struct key_entry *const *sorted, size_t count, struct error *err)
{
	size_t lightest = 0;

	if (!count)
		return 0;
	for (size_t i = 1; i < count; i++)
		if (sorted[i]->value <= sorted[lightest]->value)
			lightest = i;
	for (size_t i = 0; i < count; i++)
		if (i != lightest)
			TRY(emit_entry(interval, emitter, sorted[i], err));
	emitter->time = MAX(emitter->time, MAX(interval->last_time, 1) - 1);
	return emit_entry(interval, emitter, sorted[lightest], err);
}

int interval_end(struct interval *interval, struct emitter *emitter, uint64_t brief_from,
		 uint64_t *count, struct error *err)
{
	AUTO_FREE struct key_entry **sorted =
		calloc(interval->stacks.places.count + 1, sizeof(struct key_entry *));
	size_t stacks = 0;
	int rc;

	if (!sorted || choose_owners(interval, brief_from) < 0) {
		rc = error_no_memory(err);
	} else {
		key_table_for_each(entry, &interval->stacks)
		{
			struct folded_stack *stack = stack_in(entry);

			stack->owner = key_table_at(&interval->threads, stack->owner)->value;
			sorted[stacks++] = entry;
		}
		qsort((void *)sorted, stacks, sizeof(struct key_entry *), compare_stacks);
		stacks = sum_equal(sorted, stacks);
		*count += stacks;
		rc = emit_sorted(interval, emitter, sorted, stacks, err);
	}
	key_table_clear(&interval->stacks);
	key_table_clear(&interval->threads);
	key_table_clear(&interval->runs);
	key_table_clear(&interval->owners);
	return rc;
}
