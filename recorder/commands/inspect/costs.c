#include "recorder/commands/inspect/costs.h"

#include <string.h>

/* Past this many processes the cheapest are added to their names early, and past this many names
 * the rest count as unnamed. */
#define LIST_MAX 65536

static int by_falling_bytes(const void *a, const void *b)
{
	const struct process_cost *left = a, *right = b;

	if (cost_bytes(left) != cost_bytes(right))
		return cost_bytes(left) < cost_bytes(right) ? 1 : -1;
	return (left->pid > right->pid) - (left->pid < right->pid);
}

static void list_sort(struct cost_list *list)
{
	if (list->count)
		qsort(list->items, list->count, sizeof(*list->items), by_falling_bytes);
	hashmap_clear(&list->index);
}

/* The list must have room. Returns NULL without memory. */
static struct process_cost *list_add(struct cost_list *list, uint64_t key,
				     struct process_cost first)
{
	if (!list->items)
		list->items = malloc(LIST_MAX * sizeof(*list->items));
	if (!list->items || hashmap_put(&list->index, key, &list->items[list->count]) < 0)
		return NULL;
	list->items[list->count] = first;
	return &list->items[list->count++];
}

static int add_to_name(struct cost_list *names, const struct process_cost *process)
{
	struct process_cost blank = { 0 };
	uint64_t key = hash_bytes(process->name, COMM_SIZE);

	if (names->count < LIST_MAX - 1 || hashmap_get(&names->index, key))
		memcpy(blank.name, process->name, COMM_SIZE);
	key = hash_bytes(blank.name, COMM_SIZE);

	struct process_cost *sum = hashmap_get(&names->index, key) ?: list_add(names, key, blank);

	if (!sum)
		return -ENOMEM;
	if (cost_bytes(process) > sum->rank) {
		sum->rank = cost_bytes(process);
		sum->pid = process->pid;
	}
	sum->processes++;
	sum->samples += process->samples;
	sum->sample_bytes += process->sample_bytes;
	sum->other_bytes += process->other_bytes;
	return 0;
}

static int retire_all_but(struct costs *costs, size_t kept)
{
	struct cost_list *list = &costs->processes;

	costs->recent = NULL;
	list_sort(list);
	while (list->count > kept)
		TRY(add_to_name(&costs->names, &list->items[--list->count]));
	for (size_t i = 0; i < list->count; i++)
		TRY(hashmap_put(&list->index, list->items[i].pid, &list->items[i]));
	return 0;
}

static struct process_cost *find_process(struct costs *costs, uint32_t pid)
{
	struct process_cost *known = hashmap_get(&costs->processes.index, pid);
	struct process_cost first = { .pid = pid };

	if (known)
		return known;
	if (costs->processes.count == LIST_MAX && retire_all_but(costs, LIST_MAX / 4) < 0)
		return NULL;
	if (pid == 0)
		memcpy(first.name, "swapper", sizeof("swapper"));
	return list_add(&costs->processes, pid, first);
}

static void learn_name(struct costs *costs, struct process_cost *process, uint64_t time,
		       const struct perf_event_header *record)
{
	const struct comm_record *comm = (const void *)record;
	const struct task_record *fork = (const void *)record;

	if (record->type == PERF_RECORD_COMM && comm->pid == comm->tid && time >= process->rank) {
		memset(process->name, 0, COMM_SIZE);
		memcpy(process->name, comm->name, strnlen(comm->name, COMM_SIZE - 1));
		process->rank = time;
	} else if (record->type == PERF_RECORD_FORK && !process->name[0]) {
		const struct process_cost *parent =
			hashmap_get(&costs->processes.index, fork->ppid);

		if (parent && parent != process)
			memcpy(process->name, parent->name, COMM_SIZE);
	}
}

bool record_type_describes_task(uint32_t type)
{
	return type == PERF_RECORD_MMAP || type == PERF_RECORD_MMAP2 || type == PERF_RECORD_COMM ||
	       type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT;
}

static struct process_cost *process_of(struct costs *costs, uint32_t pid)
{
	if (!costs->recent || costs->recent->pid != pid)
		costs->recent = find_process(costs, pid);
	return costs->recent;
}

int costs_add_samples(struct costs *costs, uint32_t pid, uint64_t count, uint64_t bytes)
{
	if (pid == UINT32_MAX)
		return 0;

	struct process_cost *process = process_of(costs, pid);

	if (!process)
		return -ENOMEM;
	process->samples += count;
	process->sample_bytes += bytes;
	return 0;
}

int costs_add(struct costs *costs, const struct schema_event *event,
	      const struct perf_event_header *record)
{
	uint32_t pid = UINT32_MAX;

	if (record_type_describes_task(record->type) && record_is_whole(event, record))
		pid = *(const uint32_t *)(record + 1);
	else if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE)
		pid = record_origin(event, record).pid;
	if (pid == UINT32_MAX)
		return 0;

	struct process_cost *process = process_of(costs, pid);

	if (!process)
		return -ENOMEM;
	process->other_bytes += record->size;
	learn_name(costs, process, record_time(event, record), record);
	return 0;
}

int costs_finish(struct costs *costs)
{
	TRY(retire_all_but(costs, 0));
	list_sort(&costs->names);
	return 0;
}

void costs_done(struct costs *costs)
{
	free(costs->processes.items);
	hashmap_done(&costs->processes.index);
	free(costs->names.items);
	hashmap_done(&costs->names.index);
}
