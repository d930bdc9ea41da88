#include "recorder/compact/emit.h"

#include <string.h>

#define BATCH_BYTES (256 * KIB)
#define NO_TASK UINT32_MAX /* also the id in the last samples of a task that has been reaped */
#define PAGE_SIZE_LEAST 4096

struct emitted_notes {
	uint64_t run;
};

void emitter_init(struct emitter *emitter, const struct schema *schema,
		  const struct addresses *addresses, const struct stage *stage)
{
	*emitter = (struct emitter){ schema, addresses, stage };
	emitter_forget(emitter);
}

void emitter_done(struct emitter *emitter)
{
	task_table_done(&emitter->reader);
	buf_done(&emitter->sideband);
	buf_done(&emitter->samples);
}

void emitter_forget(struct emitter *emitter)
{
	task_table_done(&emitter->reader);
	task_table_init(&emitter->reader);
	emitter->reader.notes_size = sizeof(struct emitted_notes);
}

size_t emitter_bytes(const struct emitter *emitter)
{
	return emitter->reader.pool.bytes + emitter->reader.tasks.count * sizeof(struct process);
}

int emit_flush(struct emitter *emitter, struct error *err)
{
	/* Readers go by the times, and like records compress better together. */
	struct buf *parts[] = { &emitter->sideband, &emitter->samples };

	if (emitter->failed || parts[0]->failed || parts[1]->failed)
		return error_no_memory(err);
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		size_t size = parts[i]->size;

		parts[i]->size = 0;
		if (size)
			TRY(stage_records(emitter->stage->next, parts[i]->data, size, err));
	}
	return 0;
}

static void add_record(struct emitter *emitter, const void *fixed, size_t size, const char *text)
{
	const struct schema_event *event = emitter->schema->events[0];
	struct buf *out = &emitter->sideband;
	size_t at = out->size;

	record_add(out, event, fixed, size, text,
		   &(struct record_origin){ .time = ++emitter->time });
	emitter->failed |= out->failed ||
			   task_table_apply(&emitter->reader, event, record_at(out->data, at)) < 0;
}

/* The idle task and the reaped have no birth or end. */
static bool is_task(uint32_t id)
{
	return id && id != NO_TASK;
}

static void add_exit(struct emitter *emitter, uint32_t pid, uint32_t tid)
{
	struct task_record record = { { PERF_RECORD_EXIT }, pid, pid, tid, pid, emitter->time + 1 };

	add_record(emitter, &record, sizeof(record), NULL);
}

/* The threads come first. */
static void end_process(struct emitter *emitter, const struct process *process)
{
	uint32_t pid = process->leader.tid;

	/* An EXIT can make the table forget a thread that had ended, but not one that is alive. */
	for (const struct task *task = TAILQ_LAST(&process->tasks, task_list), *before; task;
	     task = before) {
		before = task;
		do
			before = TAILQ_PREV(before, task_list, in_process);
		while (before && before->exited);
		if (!task->exited)
			add_exit(emitter, pid, task->tid);
	}
}

static struct task *living_task(const struct emitter *emitter, uint32_t tid)
{
	struct task *task = task_table_task(&emitter->reader, tid);

	return task && !task->exited ? task : NULL;
}

static struct process *living_process(const struct emitter *emitter, uint32_t pid)
{
	const struct task *task = living_task(emitter, pid);

	return task && task == &task->process->leader ? task->process : NULL;
}

static void end_task(struct emitter *emitter, uint32_t tid)
{
	const struct task *task = living_task(emitter, tid);

	if (task && task == &task->process->leader)
		end_process(emitter, task->process);
	else if (task)
		add_exit(emitter, task->process->leader.tid, tid);
}

/* A process gets the name and the mappings of `parent`, unless that is NO_TASK. */
static void begin_process(struct emitter *emitter, const struct task_label *label, uint32_t parent,
			  uint64_t run)
{
	struct task_record record = { { PERF_RECORD_FORK,
					parent == NO_TASK ? PERF_RECORD_MISC_FORK_EXEC : 0 },
				      label->id,
				      parent,
				      label->id,
				      parent,
				      label->born_at };

	end_task(emitter, label->id);
	add_record(emitter, &record, sizeof(record), NULL);

	const struct process *process = living_process(emitter, label->id);

	if (process)
		((struct emitted_notes *)process_notes(process))->run = run;
}

static void name_task(struct emitter *emitter, uint32_t pid, const struct task_label *label)
{
	const struct task *task = living_task(emitter, label->id);
	struct comm_record record = { { PERF_RECORD_COMM }, pid, label->id };

	if (label->named && !(task && task->named && !strcmp(task->name, label->name)))
		add_record(emitter, &record, sizeof(record), label->name);
}

/* No record takes a name away. */
static bool can_be(const struct task *task, uint32_t pid, const struct task_label *label)
{
	return task && task->process->leader.tid == pid && task->born_at == label->born_at &&
	       (label->named || !task->named);
}

static void add_process(struct emitter *emitter, const struct sample_owner *owner)
{
	const struct process *process = living_process(emitter, owner->process.id);

	if (is_task(owner->process.id) &&
	    !(process && can_be(&process->leader, owner->process.id, &owner->process) &&
	      ((struct emitted_notes *)process_notes(process))->run == owner->run))
		begin_process(emitter, &owner->process, NO_TASK, owner->run);
	name_task(emitter, owner->process.id, &owner->process);
}

static void add_thread(struct emitter *emitter, const struct sample_owner *owner)
{
	const struct task_label *thread = &owner->thread;
	uint32_t pid = owner->process.id;
	struct task_record record = { { PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC },
				      pid,
				      pid,
				      thread->id,
				      thread->named ? pid : NO_TASK,
				      thread->born_at };

	if (thread->id != pid && is_task(thread->id) && is_task(pid) &&
	    !can_be(living_task(emitter, thread->id), pid, thread)) {
		end_task(emitter, thread->id);
		add_record(emitter, &record, sizeof(record), NULL);
	}
	name_task(emitter, pid, thread);
}

static const struct mapping *reader_mapping(const struct emitter *emitter, uint32_t pid,
					    uint64_t address)
{
	const struct process *process = living_process(emitter, pid);

	return process ? space_find(process->space, address) : NULL;
}

static bool reader_has(const struct emitter *emitter, uint32_t pid,
		       const struct placed_address *placed)
{
	const struct mapping *had = reader_mapping(emitter, pid, placed->address);
	const struct mapping *wanted = &placed->mapping;

	return had && (!placed->is_real ||
		       (had->file->key == wanted->file->key && had->pid == (wanted->pid ?: pid) &&
			had->start - had->offset == wanted->start - wanted->offset));
}

/* The moved addresses of a sample, and what is to be done for them. */
struct needs {
	const struct sample_owner *owner;
	const uint64_t *first, *end;
	bool narrow; /* write no more than the page of each */
};

static void add_mapping(struct emitter *emitter, uint32_t pid, const struct placed_address *placed,
			bool narrow)
{
	struct mapping mapping = placed->mapping;
	uint64_t page = align_down(placed->address, PAGE_SIZE_LEAST);

	if (reader_has(emitter, pid, placed))
		return;
	if (narrow && placed->is_real) {
		mapping.start = MAX(mapping.start, page);
		mapping.end = MIN(mapping.end, page + PAGE_SIZE_LEAST);
		mapping.offset += mapping.start - placed->mapping.start;
	}

	struct mmap2_record record;
	size_t size = mapping_to_record(&mapping, pid, pid, &record);

	add_record(emitter, &record, size, mapping.file->path);
}

/* Adds those of the mappings that `maker` made; the owner has made all but inherited JIT code. */
static void add_mappings(struct emitter *emitter, const struct needs *needs, uint32_t maker)
{
	struct placed_address placed, companion;

	for (const uint64_t *at = needs->first; at < needs->end; at++) {
		if (!address_place(emitter->addresses, *at, &placed) ||
		    (placed.mapping.pid ?: needs->owner->process.id) != maker)
			continue;
		if (address_place(emitter->addresses, placed.companion, &companion))
			add_mapping(emitter, maker, &companion, false);
		add_mapping(emitter, maker, &placed, needs->narrow);
	}
}

/* The lowest pid above `after` of another process that made JIT code of these, or 0. */
static uint32_t next_maker(const struct emitter *emitter, const struct needs *needs, uint32_t after)
{
	struct placed_address placed;
	uint32_t lowest = 0;

	for (const uint64_t *at = needs->first; at < needs->end; at++)
		if (address_place(emitter->addresses, *at, &placed) && placed.mapping.pid > after &&
		    placed.mapping.pid != needs->owner->process.id)
			lowest = MIN(lowest ?: NO_TASK, placed.mapping.pid);
	return lowest;
}

/* Readers look JIT code up in the symbol file of the process that mapped it. So its makers get the
 * mappings, and FORK records hand them down. */
static void inherit(struct emitter *emitter, const struct needs *needs)
{
	const struct sample_owner *owner = needs->owner;
	uint32_t parent = NO_TASK;

	for (uint32_t maker = 0; (maker = next_maker(emitter, needs, maker)); parent = maker) {
		if (parent != NO_TASK || !living_process(emitter, maker) || !owner->process.named)
			begin_process(emitter, &(struct task_label){ .id = maker }, parent, 0);
		add_mappings(emitter, needs, maker);
	}
	begin_process(emitter, &owner->process, parent, owner->run);
	name_task(emitter, owner->process.id, &owner->process);
}

/* Returns false if the reader had them all. */
static bool add_missing(struct emitter *emitter, const struct needs *needs)
{
	uint32_t pid = needs->owner->process.id;
	struct placed_address placed;
	bool missing = false, inherited = false;

	for (const uint64_t *at = needs->first; at < needs->end; at++) {
		if (!address_place(emitter->addresses, *at, &placed) ||
		    reader_has(emitter, pid, &placed))
			continue;
		missing = true;
		inherited |= placed.mapping.pid && placed.mapping.pid != pid;
	}
	if (inherited)
		inherit(emitter, needs);
	if (missing)
		add_mappings(emitter, needs, pid);
	return missing;
}

static uint64_t written_address(const struct emitter *emitter, uint64_t moved)
{
	struct placed_address placed;

	return address_place(emitter->addresses, moved, &placed) ? placed.address : moved;
}

/* A sampled address in no mapping is kept, unless the reader would find one there. */
static uint64_t written_user_address(const struct emitter *emitter, uint32_t pid, uint64_t moved)
{
	return moved < ADDRESS_UNKNOWN && reader_mapping(emitter, pid, moved)
		       ? ADDRESS_UNKNOWN
		       : written_address(emitter, moved);
}

static uint64_t id_of(const struct schema_event *event)
{
	return event->id_count ? event->ids[0] : 0;
}

static void add_sample(struct emitter *emitter, const struct sample_owner *owner,
		       const struct folded_stack *stack, uint64_t period)
{
	const struct schema_event *event = emitter->schema->events[stack->event];
	uint64_t type = event->attr.perf.sample_type;
	uint32_t pid = owner->process.id;
	struct buf *out = &emitter->samples;
	size_t start = out->size;
	bool user = (stack->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;

	buf_add_u64(out, 0);
	if (type & PERF_SAMPLE_IDENTIFIER)
		buf_add_u64(out, id_of(event));
	buf_add_u64(out, user ? written_user_address(emitter, pid, stack->ip)
			      : written_address(emitter, stack->ip));
	buf_add(out, (uint32_t[]){ pid, owner->thread.id }, 8);
	buf_add_u64(out, ++emitter->time);
	if (type & PERF_SAMPLE_ID)
		buf_add_u64(out, id_of(event));
	buf_add_u64(out, period);
	if (type & PERF_SAMPLE_CALLCHAIN)
		buf_add_u64(out, stack->chain_length);
	for (size_t i = 0; i < stack->chain_length; i++)
		buf_add_u64(out, i && stack->chain[i - 1] == PERF_CONTEXT_USER
					 ? written_user_address(emitter, pid, stack->chain[i])
					 : written_address(emitter, stack->chain[i]));
	if (type & PERF_SAMPLE_REGS_USER)
		buf_add_u64(out, stack->regs_abi);
	if (stack->regs_abi)
		buf_add_u64(out, written_address(emitter, stack->link_register));
	if (type & PERF_SAMPLE_CGROUP)
		buf_add_u64(out, stack->cgroup);
	if (!out->failed)
		*(struct perf_event_header *)(out->data + start) =
			(struct perf_event_header){ PERF_RECORD_SAMPLE, stack->misc,
						    (uint16_t)(out->size - start) };
}

int emit_sample(struct emitter *emitter, const struct sample_owner *owner,
		const struct folded_stack *stack, uint64_t period, struct error *err)
{
	struct needs needs = { owner, &stack->link_register, stack->chain + stack->chain_length };

	add_process(emitter, owner);
	/* One mapping of JIT code may have been laid over a part of another that is still needed.
	 */
	needs.narrow = add_missing(emitter, &needs);
	if (needs.narrow)
		add_missing(emitter, &needs);
	add_thread(emitter, owner);
	add_sample(emitter, owner, stack, period);
	return emitter->sideband.size + emitter->samples.size < BATCH_BYTES
		       ? 0
		       : emit_flush(emitter, err);
}

static bool lives_on(const struct task *emitted, const struct task_table *tasks)
{
	const struct task *task = tasks ? task_table_task(tasks, emitted->tid) : NULL;

	if (tasks && id_is_merged(emitted->tid))
		return true;
	if (task && emitted == &emitted->process->leader)
		return !process_has_ended(task->process);
	return task && !task->lingering;
}

void emit_exits(struct emitter *emitter, const struct task_table *tasks)
{
	AUTO(buf_done) struct buf ended = { 0 };

	hashmap_for_each(slot, &emitter->reader.tasks) {
		const struct task *task = slot->value;

		if (is_task(task->tid) && !task->exited && !lives_on(task, tasks))
			buf_add_u32(&ended, task->tid);
	}
	emitter->failed |= ended.failed;
	for (size_t i = 0; i < ended.size / sizeof(uint32_t); i++)
		end_task(emitter, ((const uint32_t *)ended.data)[i]);
}

void emit_copy(struct emitter *emitter, const struct schema_event *event,
	       const struct perf_event_header *record)
{
	if (!event) {
		buf_add(&emitter->sideband, record, record->size);
		return;
	}

	struct record_origin origin = record_origin(event, record);

	if (origin.time && origin.time != UINT64_MAX)
		origin.time = ++emitter->time;
	record_add(&emitter->sideband, emitter->schema->events[event->index], record,
		   record->size - event->trailer_size, NULL, &origin);
}
