#include "history.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "unit.h"

#define IDS 400
#define IDS_WHEN_REUSED 14
#define PAGES 24
#define PAGE 4096
#define BASE 0x10000

struct actor {
	uint32_t pid; /* 0 for an id that was never used */
	bool alive;
	uint32_t pages;     /* of a leader: a bit for each page that its present image has mapped */
	uint32_t old_pages; /* the same for the image before its own exec */
};

struct play {
	uint64_t *seed;
	const struct schema_event *event;
	const struct history_rules *rules;
	struct buf *out;
	struct actor actors[IDS];
	uint32_t next_id, last_exit;
	uint64_t time;
	struct mmap2_record maps[8]; /* some that were made, each with its file as the inode */
};

void history_schema(struct schema *schema, const struct history_rules *rules)
{
	union attr attr = { .perf = { .sample_period = 1,
				      .sample_id_all = 1,
				      .sample_type =
					      PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
					      (rules->old_frames ? PERF_SAMPLE_CALLCHAIN : 0) |
					      (rules->branches ? PERF_SAMPLE_BRANCH_STACK : 0) |
					      (rules->all_mappings ? PERF_SAMPLE_AUX : 0) } };

	assert_non_null(schema_add(schema, &attr, "event"));
}

static uint32_t roll(struct play *play, uint32_t bound)
{
	return (uint32_t)random_below(play->seed, bound);
}

static uint64_t now(const struct play *play)
{
	return play->time * (play->rules->slow ? HISTORY_SLOW_NS : 1);
}

static void emit(struct play *play, uint32_t tid, const void *fixed, size_t size, const char *text)
{
	play->time += play->time ? 1 + roll(play, 3) : 0;
	record_add(play->out, play->event, fixed, size, text,
		   &(struct record_origin){ play->actors[tid].pid, tid, .time = now(play) });
}

static void rename_task(struct play *play, uint32_t tid, uint16_t misc)
{
	struct comm_record record = { { PERF_RECORD_COMM, misc }, play->actors[tid].pid, tid };
	char name[COMM_SIZE];

	(void)snprintf(name, sizeof(name), "name%u", roll(play, 1000));
	emit(play, tid, &record, sizeof(record), name);
}

static void map(struct play *play, uint32_t tid)
{
	struct mmap2_record *earlier = &play->maps[roll(play, ARRAY_SIZE(play->maps))];
	uint32_t first = roll(play, PAGES), count = 1 + roll(play, MIN(8, PAGES - first));
	struct mmap2_record record = { .header = { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
				       .start = BASE + (uint64_t)first * PAGE,
				       .length = (uint64_t)count * PAGE,
				       .offset = (uint64_t)roll(play, 9) * PAGE,
				       .inode = roll(play, 20) || play->rules->strays
							? 1 + roll(play, 200)
							: 0,
				       .prot = PROT_READ | PROT_EXEC };
	char path[32] = "//anon";

	if (earlier->length && !roll(play, 3)) {
		/* The same again, as after a dlclose; or its end, as after an mprotect. */
		uint64_t cut = roll(play, 2) ? 0
					     : roll(play, (uint32_t)(earlier->length / PAGE)) *
						       (uint64_t)PAGE;

		record = *earlier;
		record.start += cut;
		record.offset += cut;
		record.length -= cut;
	} else {
		*earlier = record;
	}
	record.pid = play->actors[tid].pid;
	record.tid = tid;
	if (record.inode)
		(void)snprintf(path, sizeof(path), "/lib/%u", (unsigned)record.inode);
	play->actors[record.pid].pages |= ((1U << record.length / PAGE) - 1)
					  << (record.start - BASE) / PAGE;
	emit(play, tid, &record, sizeof(record), path);
}

static size_t count_threads(const struct play *play, uint32_t pid)
{
	size_t count = 0;

	for (size_t i = 1; i < play->next_id; i++)
		count += play->actors[i].alive && play->actors[i].pid == pid;
	return count;
}

static uint32_t free_id(struct play *play)
{
	if (play->next_id < (play->rules->reuse_ids ? IDS_WHEN_REUSED : IDS))
		return play->next_id++;

	uint32_t id = 1 + roll(play, play->next_id - 1);

	return play->rules->reuse_ids && !play->actors[id].alive && !count_threads(play, id) ? id
											     : 0;
}

static uint32_t spawn(struct play *play, uint32_t parent, bool thread)
{
	uint32_t tid = free_id(play), ppid = play->actors[parent].pid;
	struct task_record record = { { PERF_RECORD_FORK,
					play->time ? 0 : PERF_RECORD_MISC_FORK_EXEC },
				      thread ? ppid : tid,
				      ppid,
				      tid,
				      parent };

	if (!tid)
		return 0;
	record.time = now(play);
	play->last_exit = 0;
	play->actors[tid] = (struct actor){ record.pid, true, play->actors[ppid].pages };
	emit(play, parent, &record, sizeof(record), NULL);
	return tid;
}

static void end_task(struct play *play, uint32_t tid)
{
	struct task_record record = { { PERF_RECORD_EXIT }, play->actors[tid].pid, .tid = tid };

	emit(play, tid, &record, sizeof(record), NULL);
	play->actors[tid].alive = false;
	play->last_exit = tid;
}

static uint64_t pick_address(struct play *play, uint32_t pid)
{
	const struct actor *leader = &play->actors[pid];
	uint32_t page = roll(play, PAGES), usable = leader->pages;

	if (play->rules->old_frames)
		usable |= play->rules->strays ? UINT32_MAX : leader->old_pages;
	return usable >> page & 1 ? BASE + (uint64_t)page * PAGE + 5 : 1;
}

static void sample(struct play *play, uint32_t tid)
{
	uint32_t pid = play->actors[tid].pid;
	uint64_t words[16] = { 0, pick_address(play, pid) };
	size_t count = 4;

	memcpy(&words[2], (uint32_t[]){ pid, tid }, 8);
	if (play->rules->old_frames)
		for (uint64_t i = words[count++] = roll(play, 4); i; i--)
			words[count++] = pick_address(play, pid);
	if (play->rules->branches) {
		words[count++] = 1;
		words[count++] = pick_address(play, pid);
		words[count++] = pick_address(play, pid);
		count++;
	}
	memcpy(words,
	       &(struct perf_event_header){ PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER,
					    (uint16_t)(8 * count) },
	       8);
	do {
		play->time++;
		words[3] = now(play);
		buf_add(play->out, words, 8 * count);
	} while (!roll(play, 4));
}

static void exec(struct play *play, uint32_t tid)
{
	uint32_t pid = play->actors[tid].pid;

	if (tid != pid && !play->rules->odd_exits)
		return;
	for (uint32_t i = 1; i < play->next_id; i++)
		if (i != tid && play->actors[i].alive && play->actors[i].pid == pid)
			end_task(play, i);
	play->actors[tid].alive = false;
	if (play->rules->odd_exits && !roll(play, 4))
		end_task(play, pid);
	play->actors[pid] = (struct actor){ pid, true, .old_pages = play->actors[pid].pages };
	play->last_exit = 0;
	rename_task(play, pid, PERF_RECORD_MISC_COMM_EXEC);
	for (uint32_t i = roll(play, 4); i; i--)
		map(play, pid);
}

static void step(struct play *play)
{
	uint32_t tid = 1 + roll(play, play->next_id - 1), choice = roll(play, 20);

	while (!play->actors[tid].alive)
		tid = 1 + tid % (play->next_id - 1);
	if (play->rules->bursts && !roll(play, 100))
		for (int i = 0; i < 3000; i++)
			(roll(play, 300) ? sample : map)(play, tid);
	else if (choice < 4)
		spawn(play, tid, choice == 0);
	else if (choice < 6)
		exec(play, tid);
	else if (choice < 10)
		map(play, tid);
	else if (choice < 11)
		rename_task(play, tid, 0);
	else if (choice < 13)
		sample(play, choice == 11 && play->last_exit ? play->last_exit : tid);
	else if (choice < 17 && play->actors[tid].pid != 1 &&
		 (play->rules->odd_exits || count_threads(play, tid) <= 1))
		end_task(play, tid);
}

void history_make(uint64_t *seed, const struct schema *schema, const struct history_rules *rules,
		  struct buf *out)
{
	struct play play = { seed, schema->events[0], rules, out, .next_id = 1 };

	for (int i = 0; i < 3; i++) {
		uint32_t pid = spawn(&play, 0, false);

		if (pid != 2) /* one that stays without a name for a while */
			rename_task(&play, pid, 0);
		map(&play, pid);
	}
	play.time = 1000;
	for (size_t i = 0; i < rules->steps; i++)
		step(&play);
	assert_false(out->failed);
}

struct model_mapping {
	const struct mmap2_record *record;
	const struct model_mapping *older;
};

struct model_space {
	const struct model_mapping *newest;
};

struct model_thread {
	uint32_t pid;
	char name[COMM_SIZE];
	struct model_space *space; /* shared with its leader */
};

struct model {
	struct hashmap threads;
	struct buf allocations;
};

static void *model_alloc(struct model *model, size_t size)
{
	void *memory = calloc(1, size);

	assert_non_null(memory);
	buf_add(&model->allocations, &memory, sizeof(memory));
	return memory;
}

static struct model_thread *add_thread(struct model *model, uint32_t pid, uint32_t tid,
				       struct model_space *space)
{
	struct model_thread *thread = model_alloc(model, sizeof(*thread));

	thread->pid = pid;
	thread->space = space ? space : model_alloc(model, sizeof(*space));
	assert_int_equal(hashmap_put(&model->threads, tid, thread), 0);
	return thread;
}

static struct model_thread *find_thread(struct model *model, uint32_t pid, uint32_t tid)
{
	struct model_thread *thread = hashmap_get(&model->threads, tid);
	struct model_thread *leader = hashmap_get(&model->threads, pid);

	if (thread)
		return thread;
	if (!leader)
		leader = add_thread(model, pid, pid, NULL);
	return pid == tid ? leader : add_thread(model, pid, tid, leader->space);
}

static void read_fork(struct model *model, const struct task_record *record)
{
	if (find_thread(model, record->ppid, record->ptid)->pid != record->ppid)
		hashmap_remove(&model->threads, record->ptid);

	const struct model_thread *parent = find_thread(model, record->ppid, record->ptid);

	hashmap_remove(&model->threads, record->tid);

	struct model_thread *child = find_thread(model, record->pid, record->tid);

	memcpy(child->name, parent->name, COMM_SIZE);
	if (child->pid != parent->pid && !(record->header.misc & PERF_RECORD_MISC_FORK_EXEC))
		*child->space = *parent->space;
}

static void read_mapping(struct model *model, const struct mmap2_record *record)
{
	struct model_space *space = find_thread(model, record->pid, record->tid)->space;
	struct model_mapping *mapping = model_alloc(model, sizeof(*mapping));

	*mapping = (struct model_mapping){ record, space->newest };
	space->newest = mapping;
}

static void attribute(const struct model_thread *thread, const struct sample *sample,
		      uint64_t address, struct buf *out)
{
	struct attribution result = { .time = sample->origin.time, .period = sample->period };
	const struct model_mapping *mapping = thread->space->newest;

	memcpy(result.name, thread->name, COMM_SIZE);
	while (mapping && address - mapping->record->start >= mapping->record->length)
		mapping = mapping->older;
	if (mapping && strcmp(mapping->record->path, "//anon") != 0) {
		(void)snprintf(result.file, sizeof(result.file), "%s", mapping->record->path);
		result.offset = address - mapping->record->start + mapping->record->offset;
	} else if (mapping) {
		(void)snprintf(result.file, sizeof(result.file), "%u", mapping->record->pid);
		result.offset = address;
	}
	buf_add(out, &result, sizeof(result));
}

static void read_sample(struct model *model, const struct sample *sample, struct buf *out)
{
	const struct model_thread *thread =
		find_thread(model, sample->origin.pid, sample->origin.tid);

	attribute(thread, sample, sample->ip, out);
	for (size_t i = 0; i < sample->chain_length; i++)
		attribute(thread, sample, sample->chain[i], out);
	for (size_t i = 0; i < sample->branch_count; i++) {
		attribute(thread, sample, sample->branches[i].from, out);
		attribute(thread, sample, sample->branches[i].to, out);
	}
}

static void read_comm(struct model *model, const struct comm_record *record,
		      enum model_reader reader)
{
	struct model_thread *thread = find_thread(model, record->pid, record->tid);

	strncpy(thread->name, record->name, COMM_SIZE - 1);
	if (reader == FORGETS_ON_EXEC && (record->header.misc & PERF_RECORD_MISC_COMM_EXEC))
		thread->space->newest = NULL;
}

static int by_time(const void *left, const void *right, void *event)
{
	const struct perf_event_header *a = *(void *const *)left, *b = *(void *const *)right;
	uint64_t a_time = record_time(event, a), b_time = record_time(event, b);

	return a_time != b_time ? (a_time > b_time) - (a_time < b_time) : (a > b) - (a < b);
}

void model_read(const struct schema *schema, const struct buf *records, enum model_reader reader,
		struct buf *attributions)
{
	AUTO(buf_done) struct buf order = { 0 };
	struct model model = { 0 };

	if (!records->size)
		return;
	record_for_each(record, records->data, records->size)
		buf_add(&order, &record, sizeof(void *));
	qsort_r(order.data, order.size / sizeof(void *), sizeof(void *), by_time,
		schema->events[0]);
	for (size_t i = 0; i < order.size / sizeof(void *); i++) {
		const void *body = ((const void **)order.data)[i];
		const struct comm_record *comm = body;
		struct sample sample;

		if (comm->header.type == PERF_RECORD_FORK)
			read_fork(&model, body);
		else if (comm->header.type == PERF_RECORD_EXIT && reader == FORGETS_ON_EXIT)
			hashmap_remove(&model.threads, ((const struct task_record *)body)->tid);
		else if (comm->header.type == PERF_RECORD_COMM)
			read_comm(&model, comm, reader);
		else if (comm->header.type == PERF_RECORD_MMAP2)
			read_mapping(&model, body);
		else if (comm->header.type == PERF_RECORD_SAMPLE &&
			 sample_parse(schema->events[0], body, &sample) == 0)
			read_sample(&model, &sample, attributions);
	}
	for (size_t i = 0; i < model.allocations.size / sizeof(void *); i++)
		free(((void **)model.allocations.data)[i]);
	buf_done(&model.allocations);
	hashmap_done(&model.threads);
}
