#include "recorder/stacks/advice.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/notice.h"
#include "recorder/stacks/broken.h"
#include "recorder/stacks/machine.h"
#include "recorder/stacks/runtimes.h"

#define PICKS_PER_STRIDE 128 /* and then the stride doubles */
#define STRIDE_MAX 4096
#define WAITING_MAX 1024

/* A sample that waits for its mappings. */
struct picked_sample {
	uint64_t time;
	struct chain_top top;
	uint32_t pid, weight;
	bool has_callers; /* so that `top.caller` tells something */
	bool unwound;
};

struct runtime_share {
	const struct runtime *runtime;
	uint64_t samples; /* in its generated code, or in an interpreter that has generated none */
	uint64_t broken;  /* those of them with a broken chain */
	uint32_t pid;     /* the latest */
};

/* Each count is of all samples: one that is picked stands for its stride. */
struct adviser {
	struct stage stage;
	struct advice_setup setup;
	uint32_t stride, until_pick;
	uint64_t picks;

	uint64_t in_user_code;
	uint64_t chains, broken_chains; /* by frame pointers */
	uint64_t copies, short_copies;
	uint32_t short_size;
	struct runtime_share shares[3];

	uint32_t scanned_pid; /* whose mappings were last searched for a runtime */
	const struct runtime *scanned_runtime;

	size_t waiting_count;
	struct picked_sample waiting[WAITING_MAX];
};

/* Returns the user address that was sampled, or 0. */
static uint64_t judge_copy(struct adviser *adviser, const struct perf_event_attr *attr,
			   const struct perf_event_header *record, const struct sample *sample)
{
	const struct machine *machine = machine_named(NULL);
	struct registers registers;

	if (sample->regs_abi != PERF_SAMPLE_REGS_ABI_64 || !sample->stack_copied)
		return 0;
	machine_read_registers(machine, attr->sample_regs_user, sample->regs, &registers);
	adviser->copies += adviser->stride;
	if (stack_copy_is_full(attr, record, sample) &&
	    !stack_copy_has_base(sample, registers.values[machine->sp])) {
		adviser->short_copies += adviser->stride;
		adviser->short_size = MAX(adviser->short_size, attr->sample_stack_user);
	}
	return registers.values[machine->pc];
}

static __attribute__((noinline)) void pick(struct adviser *adviser,
					   const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(adviser->setup.schema, record);
	struct sample sample;

	if (!event || sample_parse(event, record, &sample) < 0)
		return;

	const struct perf_event_attr *attr = &event->attr.perf;
	struct picked_sample picked = { sample.origin.time, chain_top(&sample), sample.origin.pid,
					adviser->stride,
					.unwound =
						adviser->setup.plan->events[event->index].unwound };

	/* A chain may end at its depth, and with lbr the callers are among the branches. */
	picked.has_callers =
		picked.top.leaf &&
		!(attr->sample_max_stack && sample.chain_length > attr->sample_max_stack &&
		  !picked.top.caller) &&
		!(attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK);
	if (sample.stack_size)
		picked.top.leaf = judge_copy(adviser, attr, record, &sample);
	if (picked.top.leaf && adviser->waiting_count < WAITING_MAX)
		adviser->waiting[adviser->waiting_count++] = picked;
}

static int advice_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct adviser *adviser = CONTAINER_OF(stage, struct adviser, stage);
	uint32_t until_pick = adviser->until_pick;
	const struct perf_event_header *first = data;

	/* A stride need not be exact, so most batches are not walked. */
	if (first->type == PERF_RECORD_SAMPLE && adviser->stride > 1 &&
	    size / first->size < until_pick) {
		adviser->until_pick -= (uint32_t)(size / first->size);
		return stage_records(stage->next, data, size, err);
	}
	record_for_each(record, data, size) {
		if (record->type != PERF_RECORD_SAMPLE || --until_pick)
			continue;
		pick(adviser, record);
		if (++adviser->picks % PICKS_PER_STRIDE == 0 && adviser->stride < STRIDE_MAX)
			adviser->stride *= 2;
		until_pick = adviser->stride;
	}
	adviser->until_pick = until_pick;
	return stage_records(stage->next, data, size, err);
}

/* The runtime whose flags decide what becomes of a sample in this file, or NULL. */
static const struct runtime *runtime_at(struct adviser *adviser, const struct process *process,
					const struct mapped_file *file)
{
	if (!file->anonymous) {
		const struct runtime *runtime = runtime_of_file(file->path);

		return runtime && runtime->interprets && !process->anonymous_code ? runtime : NULL;
	}
	if (adviser->scanned_pid != process->leader.tid) {
		adviser->scanned_pid = process->leader.tid;
		adviser->scanned_runtime = runtime_of_space(process->space);
	}
	return adviser->scanned_runtime && !adviser->scanned_runtime->interprets
		       ? adviser->scanned_runtime
		       : NULL;
}

static void judge_picked(struct adviser *adviser, const struct picked_sample *picked)
{
	const struct process *process = task_table_process(adviser->setup.tasks, picked->pid);
	enum chain_state state =
		process ? chain_judge(picked->top, process->space) : CHAIN_NO_USER_PART;

	if (state == CHAIN_NO_USER_PART)
		return;

	const struct runtime *runtime =
		runtime_at(adviser, process, space_find(process->space, picked->top.leaf)->file);
	uint32_t broken = picked->has_callers && state == CHAIN_BROKEN ? picked->weight : 0;

	adviser->in_user_code += picked->weight;
	if (picked->has_callers && !picked->unwound) {
		adviser->chains += picked->weight;
		/* Unwinding would not mend generated code. */
		adviser->broken_chains += runtime && runtime->for_stacks ? 0 : broken;
	}
	for (size_t i = 0; i < ARRAY_SIZE(adviser->shares); i++) {
		struct runtime_share *share = &adviser->shares[i];

		if (share->runtime == runtime)
			*share = (struct runtime_share){ runtime, share->samples + picked->weight,
							 share->broken + broken, picked->pid };
	}
}

static void judge_waiting(struct adviser *adviser, uint64_t horizon)
{
	size_t kept = 0;

	for (size_t i = 0; i < adviser->waiting_count; i++) {
		if (adviser->waiting[i].time <= horizon)
			judge_picked(adviser, &adviser->waiting[i]);
		else
			adviser->waiting[kept++] = adviser->waiting[i];
	}
	adviser->waiting_count = kept;
}

static int advice_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	TRY(stage_round(stage->next, horizon, err));
	judge_waiting(CONTAINER_OF(stage, struct adviser, stage), horizon);
	return 0;
}

static int advice_flush(struct stage *stage, struct error *err)
{
	TRY(stage_flush(stage->next, err));
	judge_waiting(CONTAINER_OF(stage, struct adviser, stage), UINT64_MAX);
	return 0;
}

static void advice_free(struct stage *stage)
{
	free(CONTAINER_OF(stage, struct adviser, stage));
}

int advice_stage_new(const struct advice_setup *setup, struct stage **ret, struct error *err)
{
	static const struct stage_ops ops = { advice_records, advice_round, advice_flush,
					      .free = advice_free };
	uint64_t fields = 0;

	*ret = NULL;
	for (size_t i = 0; i < setup->schema->count; i++)
		fields |= setup->schema->events[i]->attr.perf.sample_type;
	if (!(fields & PERF_SAMPLE_CALLCHAIN))
		return 0;

	struct adviser *adviser = malloc(sizeof(*adviser));

	if (!adviser)
		return error_no_memory(err);
	*adviser = (struct adviser){
		{ &ops },
		*setup,
		.stride = 1,
		.until_pick = 1,
		.shares = { { &runtime_java }, { &runtime_node }, { &runtime_python } }
	};
	*ret = &adviser->stage;
	return 0;
}

/* A process with a /tmp of its own may well have written one there. */
static bool lacks_map(uint32_t pid)
{
	struct stat ours, theirs;
	char path[64];

	(void)snprintf(path, sizeof(path), "/proc/%" PRIu32 "/root/tmp", pid);
	if (stat(path, &theirs) == 0 && stat("/tmp", &ours) == 0 &&
	    (ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino))
		return false;
	(void)snprintf(path, sizeof(path), "/tmp/perf-%" PRIu32 ".map", pid);
	return stat(path, &theirs) < 0 && errno == ENOENT;
}

static void report_runtime(const struct adviser *adviser, const struct runtime_share *share)
{
	const struct runtime *runtime = share->runtime;

	if (runtime->for_stacks && worth_advice(share->broken, adviser->in_user_code))
		notice("%s's compiled code keeps no frame pointers, so its stacks have no callers: "
		       "run it with %s",
		       runtime->name, runtime->for_stacks);
	if (!worth_advice(share->samples, adviser->in_user_code))
		return;
	if (runtime->interprets)
		notice("the stacks show %s's interpreter, not its functions: run it with %s",
		       runtime->name, runtime->for_names);
	else if (lacks_map(share->pid))
		notice("there is no /tmp/perf-%" PRIu32 ".map, so %s's compiled functions have no "
		       "names: run it with %s",
		       share->pid, runtime->name, runtime->for_names);
}

void advice_report(const struct stage *stage)
{
	const struct adviser *adviser = CONTAINER_OF(stage, struct adviser, stage);
	uint32_t size = larger_copy_size(adviser->short_size);

	if (worth_advice(adviser->broken_chains, adviser->chains))
		notice("about %" PRIu64 "%% of the call chains are broken, since their code keeps "
		       "no frame pointers: record with --call-graph unwind",
		       100 * adviser->broken_chains / adviser->chains);
	if (worth_advice(adviser->short_copies, adviser->copies)) {
		notice("about %" PRIu64 "%% of the stacks go on past the %" PRIu32 " bytes that "
		       "were copied, so they will lack their outer frames",
		       100 * adviser->short_copies / adviser->copies, adviser->short_size);
		if (size)
			notice("  record with --call-graph dwarf,%" PRIu32
			       ", or with --call-graph unwind",
			       size);
		else
			notice("  " ADVICE_PAST_LARGEST_COPY);
	}
	for (size_t i = 0; i < ARRAY_SIZE(adviser->shares); i++)
		report_runtime(adviser, &adviser->shares[i]);
}
