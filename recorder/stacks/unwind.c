#include <string.h>

#include "recorder/images/id_cache.h"
#include "recorder/stacks/libdw.h"
#include "recorder/stacks/unwinder.h"

#define STACK_FIELDS ((uint64_t)(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER))

/* A round of perf's holds up to two loads of every ring. */
#define OFFLINE_QUEUE_CAP (256 * MIB)
#define ABANDON_AFTER_MS 200

static bool event_can_unwind(const struct schema_event *event)
{
	return (event->attr.perf.sample_type & STACK_FIELDS) == STACK_FIELDS && event->tid_at;
}

bool schema_can_unwind(const struct schema *schema)
{
	for (size_t i = 0; i < schema->count; i++)
		if (event_can_unwind(schema->events[i]))
			return true;
	return false;
}

/* The attr that -g would have given. */
static void show_as_chains(struct schema_event *event)
{
	struct perf_event_attr *attr = &event->attr.perf;

	attr->sample_type = (attr->sample_type & ~STACK_FIELDS) | PERF_SAMPLE_CALLCHAIN;
	attr->sample_regs_user = attr->sample_stack_user = 0;
	attr->exclude_callchain_user = 0;
	schema_event_update(event);
}

/* A schema may also know ids that it does not list. */
static int make_schema(struct unwinder *unwinder, const bool *chosen)
{
	const struct schema *from = unwinder->setup.schema;
	struct schema *to = &unwinder->schema;

	TRY(schema_copy(from, to));
	hashmap_for_each(slot, &from->by_id)
		TRY(hashmap_put(&to->by_id, slot->key,
				to->events[((const struct schema_event *)slot->value)->index]));
	for (size_t i = 0; i < to->count; i++)
		if (event_can_unwind(to->events[i]) && (!chosen || chosen[i]))
			show_as_chains(to->events[i]);
	return 0;
}

static void unwinder_free(struct stage *stage)
{
	struct unwinder *unwinder = unwinder_of(stage);
	struct worker *worker = unwinder->store.worker;

	/* A worker that is stuck on a file is left behind. */
	if (worker && worker_wait(worker, ABANDON_AFTER_MS))
		worker_free(worker);
	cfi_store_done(&unwinder->store);
	unwind_tasks_done(&unwinder->tasks);
	timeline_done(&unwinder->queue);
	schema_done(&unwinder->schema);
	buf_done(&unwinder->cache_folder);
	buf_done(&unwinder->out);
	free(unwinder);
}

static int prepare(struct unwinder *unwinder, const struct unwind_setup *setup, struct error *err)
{
	unwinder->store = (struct cfi_store){ .machine = setup->machine,
					      .cap = setup->cfi_cap,
					      .live = setup->live,
					      .catalog.same_kernel = setup->same_kernel };
	unwinder->store.catalog.cache =
		id_cache_folder(&unwinder->cache_folder, setup->cache_folder);
	if (unwinder->cache_folder.failed || make_schema(unwinder, setup->chosen) < 0)
		return error_no_memory(err);
	TRY(libdw_load(err));
	return worker_new("lrec-cfi", &unwinder->store.worker, err);
}

int unwind_stage_open(const struct unwind_setup *setup, struct stage **ret, struct error *err)
{
	/* What still waits at the end of a segment goes into the next. The horizon has stayed
	 * behind it, so the later stages still know its process. */
	static const struct stage_ops ops = { unwinder_records, unwinder_round, unwinder_flush,
					      NULL, unwinder_free };
	struct unwinder *unwinder = calloc(1, sizeof(*unwinder));

	if (!unwinder)
		return error_no_memory(err);
	unwinder->stage.ops = &ops;
	unwinder->setup = *setup;
	unwinder->stats.files = &unwinder->store.stats;
	unwind_tasks_init(&unwinder->tasks, setup->schema);

	int rc = prepare(unwinder, setup, err);

	if (rc < 0) {
		unwinder_free(&unwinder->stage);
		return rc;
	}
	*ret = &unwinder->stage;
	return 0;
}

int unwind_stage_new(const struct capture *capture, const char *cache_folder, struct stage **ret,
		     struct error *err)
{
	const char *architecture = features_string(&capture->features, FEATURE_ARCH);
	struct unwind_setup setup = { .schema = &capture->schema,
				      .machine = machine_named(architecture),
				      .cache_folder = cache_folder,
				      .cfi_cap = CFI_STORE_CAP,
				      .queue_cap = OFFLINE_QUEUE_CAP };
	struct stage *stage;

	if (!setup.machine)
		return error_plain(err, ENOTSUP,
				   "cannot unwind %s: it is of %s, and lrec knows only x86-64 and "
				   "arm64",
				   capture->name, architecture);
	TRY(unwind_stage_open(&setup, &stage, err));
	if (image_catalog_read_features(&unwinder_of(stage)->store.catalog, &capture->features) <
	    0) {
		unwinder_free(stage);
		return error_no_memory(err);
	}
	*ret = stage;
	return 0;
}

const struct schema *unwind_stage_schema(const struct stage *stage)
{
	return &unwinder_of(stage)->schema;
}

const struct unwind_stats *unwind_stage_stats(const struct stage *stage)
{
	return &unwinder_of(stage)->stats;
}

struct stage *unwind_stage_preloader(struct stage *stage)
{
	return &unwinder_of(stage)->tasks.preloader;
}

int unwind_stage_fd(const struct stage *stage)
{
	return worker_fd(unwinder_of(stage)->store.worker);
}

void unwind_stage_doubt(struct stage *stage)
{
	struct unwinder *unwinder = unwinder_of(stage);

	unwind_tasks_lost(&unwinder->tasks, unwinder->horizon);
}
