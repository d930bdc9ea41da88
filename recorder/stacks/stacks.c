#include "recorder/stacks/stacks.h"

#include <string.h>

#include "common/notice.h"
#include "recorder/stacks/advice.h"
#include "recorder/stacks/trim.h"
#include "recorder/stacks/unwind_report.h"
#include "writer/version.h"

/* The queue must also hold all that one round can bring. */
#define QUEUE_CAP_LEAST (16 * MIB)

struct stacks {
	struct stacks_setup setup;
	struct stage *unwinder, *adviser, *trimmer; /* any may be NULL */
};

static int add_unwinder(struct stacks *stacks, struct error *err)
{
	const struct plan *plan = stacks->setup.plan;
	AUTO_FREE bool *chosen = calloc(plan->count, sizeof(*chosen));
	struct unwind_setup setup = {
		.schema = stacks->setup.schema,
		.chosen = chosen,
		.machine = machine_named(NULL),
		.live = true,
		.same_kernel = true,
		.cache_folder = stacks->setup.cache_folder,
		.cfi_cap = CFI_STORE_CAP,
		.queue_cap = MAX(QUEUE_CAP_LEAST, stacks->setup.ring_bytes),
		.rings_are_filling = stacks->setup.rings_are_filling,
		.context = stacks->setup.context,
		.ring_count = stacks->setup.ring_count,
		.lent = stacks->setup.lent,
		.spared = stacks->setup.spared,
		.may_be_shallow = stacks->setup.may_be_shallow,
		.workers = stacks->setup.options->workers,
	};

	if (!chosen)
		return error_no_memory(err);
	for (size_t i = 0; i < plan->count; i++)
		chosen[i] = plan->events[i].unwound;
	return unwind_stage_open(&setup, &stacks->unwinder, err);
}

/* The kernel puts the hardware's IP among the user registers, and copies the stack at the
 * interrupt. AMD and Intel before Ice Lake leave the other registers as they are at the interrupt.
 * Later Intel has them from just after the instruction. The sample does not tell which, so it
 * cannot be mended. */
static void warn_of_precise_events(const struct plan *plan)
{
	for (const struct event *event = plan->events; event < plan->events + plan->count; event++)
		if ((event->attr.perf.sample_type & PERF_SAMPLE_STACK_USER) &&
		    (event->attr.perf.precise_ip || !strncmp(event->name, "ibs_", strlen("ibs_"))))
			notice("%s is precise, so each stack is copied some instructions after "
			       "its IP, and many will end early or have wrong callers: use an "
			       "event without :p or :P, or frame pointers and -g",
			       event->name);
}

static int build(struct stacks *stacks, struct error *err)
{
	warn_of_precise_events(stacks->setup.plan);
	if (plan_unwinds(stacks->setup.plan))
		TRY(add_unwinder(stacks, err));
	if (stacks->setup.options->no_trim || !schema_has_stacks(stacks_schema(stacks)))
		return 0;
	return trim_stage_new(stacks_schema(stacks), NULL, &stacks->trimmer, err);
}

int stacks_new(const struct stacks_setup *setup, struct stacks **ret, struct error *err)
{
	struct stacks *stacks = calloc(1, sizeof(*stacks));

	if (!stacks)
		return error_no_memory(err);
	stacks->setup = *setup;

	int rc = build(stacks, err);

	if (rc < 0) {
		stacks_free(stacks);
		return rc;
	}
	*ret = stacks;
	return 0;
}

void stacks_free(struct stacks *stacks)
{
	if (!stacks)
		return;
	stage_free_chain(stage_link(
		stacks->unwinder, stage_link(stacks->adviser, stage_link(stacks->trimmer, NULL))));
	free(stacks);
}

const struct schema *stacks_schema(const struct stacks *stacks)
{
	return stacks->unwinder ? unwind_stage_schema(stacks->unwinder) : stacks->setup.schema;
}

struct stage *stacks_link_unwinder(struct stacks *stacks, struct stage *next)
{
	return stage_link(stacks->unwinder, next);
}

struct stage *stacks_link_trimmer(struct stacks *stacks, struct stage *next)
{
	return stage_link(stacks->trimmer, next);
}

int stacks_link_adviser(struct stacks *stacks, const struct task_table *tasks, struct stage **first,
			struct error *err)
{
	struct advice_setup setup = { stacks->setup.plan, stacks_schema(stacks), tasks };

	TRY(advice_stage_new(&setup, &stacks->adviser, err));
	*first = stage_link(stacks->adviser, *first);
	return 0;
}

struct stage *stacks_preloader(struct stacks *stacks)
{
	return stacks->unwinder ? unwind_stage_preloader(stacks->unwinder) : NULL;
}

bool stacks_are_unwound(const struct stacks *stacks)
{
	return stacks->unwinder;
}

bool stacks_borrow(const struct stacks *stacks)
{
	return stacks->unwinder && unwind_stage_borrows(stacks->unwinder);
}

int stacks_fd(const struct stacks *stacks)
{
	return unwind_stage_fd(stacks->unwinder);
}

void stacks_lost(struct stacks *stacks)
{
	if (stacks->unwinder)
		unwind_stage_lost(stacks->unwinder);
}

int stacks_catch_up(struct stacks *stacks, struct error *err)
{
	return stacks->unwinder ? unwind_stage_catch_up(stacks->unwinder, err) : 0;
}

void stacks_mark_version(const struct stacks *stacks, struct features *features)
{
	if (stacks->trimmer)
		version_add_word(features, "trimmed");
	if (plan_unwinds_samples(stacks->setup.plan))
		version_add_word(features, "unwound");
}

static uint64_t bytes_trimmed(const struct stacks *stacks)
{
	return stacks->trimmer ? trim_stage_stats(stacks->trimmer).removed : 0;
}

void stacks_report(const struct stacks *stacks)
{
	if (stacks->trimmer)
		trim_report(trim_stage_stats(stacks->trimmer));
	if (stacks->unwinder && plan_unwinds_samples(stacks->setup.plan))
		unwind_report(unwind_stage_stats(stacks->unwinder), "unwind");
	else if (stacks->unwinder)
		unwind_report_sleepers(unwind_stage_stats(stacks->unwinder));
	if (stacks->adviser)
		advice_report(stacks->adviser);
}

json_t *stacks_summary(const struct stacks *stacks)
{
	return JSON_OBJECT(
		{ "trimmed", json_boolean(stacks->trimmer) },
		{ "bytes_trimmed", json_count(bytes_trimmed(stacks)) },
		{ "unwound", stacks->unwinder ? unwind_summary(unwind_stage_stats(stacks->unwinder))
					      : json_null() }, );
}
