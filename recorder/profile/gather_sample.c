/* One sample, from its addresses to a stack of labels. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recorder/profile/gatherer.h"

#define NAME_SIZE 32

static uint32_t edition_of(struct gatherer *gatherer, struct process *process)
{
	if (!process)
		return 1;
	if (NOTE_EDITION(process) <= gatherer->kernel_edition)
		NOTE_EDITION(process) = ++gatherer->editions;
	return NOTE_EDITION(process);
}

/* The part of a chain that is being named. */
struct context {
	uint64_t marker;
	struct process *process;
	uint32_t edition;
};

/* Code that a process inherited is in the map of the one that made it. */
static uint32_t name_user(struct gatherer *gatherer, const struct process *process,
			  uint64_t address, bool is_return)
{
	struct resolver *resolver = gatherer->resolver;
	uint32_t label = resolve_user(resolver, process, address, is_return);
	bool reused;

	address -= is_return;
	if (!resolver->labels->failed && label_at(resolver->labels, label)->gap == GAP_NO_JIT_MAP &&
	    !resolve_jit(resolver, process->leader.tid, address, &label, &reused))
		resolve_jit(resolver, space_find(process->space, address)->pid, address, &label,
			    &reused);
	return label;
}

static uint32_t resolve(struct gatherer *gatherer, const struct context *context, uint64_t address,
			bool is_return)
{
	if (context->marker == PERF_CONTEXT_USER)
		return name_user(gatherer, context->process, address, is_return);
	/* An interrupt puts an exact address amid a kernel chain, so none is adjusted. */
	if (context->marker == PERF_CONTEXT_KERNEL)
		return resolve_kernel(gatherer->resolver, address);
	return labels_add(gatherer->profile->labels,
			  (struct label){ UNKNOWN_NAME, "[guest]", GAP_GUEST });
}

static inline uint32_t name_address(struct gatherer *gatherer, const struct context *context,
				    uint64_t address, bool is_return)
{
	uint32_t edition = 2 * context->edition + is_return;
	uint64_t hash = (address + ((uint64_t)edition << 20)) * UINT64_C(0x9e3779b97f4a7c15);
	struct recent *recent = &gatherer->recent[hash >> (64 - RECENT_BITS)];

	if (recent->address != address || recent->edition != edition)
		*recent = (struct recent){ address, edition,
					   resolve(gatherer, context, address, is_return) };
	return recent->label;
}

/* Editions 1 and 2 stand for an unknown process and a guest. */
static void enter(struct gatherer *gatherer, struct context *context, uint64_t marker)
{
	context->marker = marker;
	if (marker == PERF_CONTEXT_USER)
		context->edition = edition_of(gatherer, context->process);
	else
		context->edition = marker == PERF_CONTEXT_KERNEL ? gatherer->kernel_edition : 2;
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

static void name_frames(struct gatherer *gatherer, const struct perf_event_header *record,
			const struct sample *sample, struct process *process)
{
	struct context context = { .process = process };
	uint32_t *frames = gatherer->stack->frames, depth = 1;
	uint64_t marker = 0;
	bool is_return = false, is_first = true;

	enter(gatherer, &context, marker_of(record));
	frames[0] = name_address(gatherer, &context, sample->ip, false);
	for (size_t i = 0; i < sample->chain_length; i++) {
		uint64_t address = sample->chain[i];

		if (address >= PERF_CONTEXT_MAX) {
			if (!starts_a_part(address, marker))
				break;
			marker = address;
			enter(gatherer, &context, marker);
			is_return = false;
		} else if (address) {
			frames[depth] = name_address(gatherer, &context, address, is_return);
			/* A chain mostly starts with the sampled address itself. */
			depth += !is_first || frames[depth] != frames[0];
			is_first = false;
			is_return = !gatherer->unwound;
		}
	}
	gatherer->stack->depth = depth;
}

static const char *name_task(const struct task *task, uint32_t tid, char spare[static NAME_SIZE])
{
	if (task && task->named)
		return task->name;
	if (!tid)
		return "swapper";
	(void)snprintf(spare, NAME_SIZE, ":%" PRId32, (int32_t)tid);
	return spare;
}

static uint32_t name_group(struct gatherer *gatherer, const struct sample *sample)
{
	enum grouping by = gatherer->choice->by;
	uint32_t id = by == BY_PROCESS ? sample->origin.pid : sample->origin.tid;
	char name[NAME_SIZE], number[NAME_SIZE];
	struct label label = { name };

	if (by == BY_CPU) {
		(void)snprintf(name, sizeof(name), "%" PRId32, (int32_t)sample->origin.cpu);
	} else if (by == BY_CGROUP) {
		const struct label *known = hashmap_get(&gatherer->cgroups, sample->cgroup);

		if (known)
			return known->id;
		(void)snprintf(name, sizeof(name), "[id %" PRIu64 "]", sample->cgroup);
	} else {
		(void)snprintf(number, sizeof(number), "%" PRId32, (int32_t)id);
		label = (struct label){ name_task(task_table_task(&gatherer->tasks, id), id, name),
					number };
	}
	return labels_add(gatherer->profile->labels, label);
}

static uint64_t moment_ns(const struct profile *profile, struct moment moment)
{
	return moment.ns + (moment.relative ? profile->first_seen : 0);
}

static bool passes(const struct gatherer *gatherer, const struct record_origin *origin,
		   const char *comm)
{
	const struct sample_choice *choice = gatherer->choice;
	struct time_span span = choice->time;
	bool listed = !choice->pids.count;

	for (size_t i = 0; i < choice->pids.count; i++)
		listed |= choice->pids.items[i] == origin->pid;
	/* The kernel cuts names short. */
	return listed && (!choice->comm || !strncmp(comm, choice->comm, COMM_SIZE - 1)) &&
	       (!span.from.given || origin->time >= moment_ns(gatherer->profile, span.from)) &&
	       (!span.to.given || origin->time < moment_ns(gatherer->profile, span.to));
}

static int count(struct gatherer *gatherer, const struct schema_event *event, uint64_t weight)
{
	struct profile_event *target = event && event->index < gatherer->event_count
					       ? gatherer->events[event->index]
					       : NULL;

	gatherer->stack->weight = weight;
	gatherer->stack->samples = 1;
	return target ? profile_count(target, gatherer->stack) : 0;
}

/* A leader that reads its group stands for every member, each by what it has counted since. */
static int count_readings(struct gatherer *gatherer, const struct perf_event_attr *attr,
			  const struct sample *sample, bool wanted)
{
	uint64_t format = attr->read_format;
	bool group = format & PERF_FORMAT_GROUP;
	size_t times = !!(format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
		       !!(format & PERF_FORMAT_TOTAL_TIME_RUNNING);
	size_t id_at = group ? 1 : 1 + times, step = id_at + 1 + !!(format & PERF_FORMAT_LOST);

	for (size_t at = group ? 1 + times : 0; at + step <= sample->read_words; at += step) {
		uint64_t value = sample->read[at], id = sample->read[at + id_at];
		uint64_t key = hash_mix(id) + (attr->inherit ? sample->origin.tid : 0);
		uint64_t *last = hashmap_get(&gatherer->readings, key);

		if (!last) {
			last = calloc(1, sizeof(*last));
			if (!last || hashmap_put(&gatherer->readings, key, last) < 0) {
				free(last);
				return -ENOMEM;
			}
		}
		if (wanted && value > *last)
			TRY(count(gatherer, schema_find(gatherer->schema, id), value - *last));
		*last = value;
	}
	return 0;
}

static void note_time(uint64_t *first, uint64_t *last, uint64_t time)
{
	*first = *first ? MIN(*first, time) : time;
	*last = MAX(*last, time);
}

int gather_sample(struct gatherer *gatherer, const struct schema_event *event,
		  const struct perf_event_header *record)
{
	const struct perf_event_attr *attr = &event->attr.perf;
	struct profile *profile = gatherer->profile;
	struct sample sample;
	char spare[NAME_SIZE];

	if (sample_parse(event, record, &sample) < 0) {
		profile->malformed++;
		return 0;
	}
	profile->seen++;
	note_time(&profile->first_seen, &profile->last_seen, sample.origin.time);

	const struct task *task = task_table_task(&gatherer->tasks, sample.origin.tid);
	const char *comm = name_task(task, sample.origin.tid, spare);
	bool reads = sample.read && (attr->read_format & PERF_FORMAT_ID);
	bool wanted = event->index < gatherer->event_count &&
		      (reads || gatherer->events[event->index]) &&
		      passes(gatherer, &sample.origin, comm);

	if (wanted) {
		note_time(&profile->first_time, &profile->last_time, sample.origin.time);
		gatherer->stack->comm = labels_add(profile->labels, (struct label){ comm });
		if (gatherer->choice->by > BY_FILE)
			gatherer->stack->group = name_group(gatherer, &sample);
		name_frames(gatherer, record, &sample,
			    task_table_process(&gatherer->tasks, sample.origin.pid));
	}
	if (reads)
		return count_readings(gatherer, attr, &sample, wanted);
	return wanted ? count(gatherer, event, sample.period) : 0;
}
