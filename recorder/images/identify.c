#include "recorder/images/identify.h"

#include <sys/mman.h>

#include "common/record.h"
#include "common/worker.h"
#include "recorder/images/mapping_check.h"

#define HELD_MAX (8 * MIB)
#define JOB_INTERVAL_NS \
	(50 * NS_PER_MS) /* while records keep coming; each job costs two wake-ups */
#define CATCH_UP_MS 100
#define STUCK_AFTER_MS 2000

/* The worker uses only the job, so that it can be left behind. */
struct identify_job {
	struct job job;
	struct mapping_check check;
	struct buf records;    /* both threads read these */
	struct buf identified; /* the worker's copy, which it changes */
	uint64_t oldest, started_at;
	bool abandoned; /* `records` have gone on as they were */
};

struct identifier {
	struct stage stage;
	struct identify_setup setup;
	struct worker *worker;
	struct identify_job *job;
	struct buf held; /* for the next job */
	uint64_t oldest; /* of those */
	uint64_t horizon, passed;
	bool had_records; /* in this round */
};

static struct identifier *identifier_of(const struct stage *stage)
{
	return CONTAINER_OF(stage, struct identifier, stage);
}

static void run_job(struct job *base)
{
	struct identify_job *job = CONTAINER_OF(base, struct identify_job, job);

	buf_clear(&job->identified);
	buf_add(&job->identified, job->records.data, job->records.size);
	if (!job->identified.failed)
		mapping_check_run(&job->check, job->identified.data, job->identified.size);
}

static void finish_job(struct job *base UNUSED)
{
}

static int pass_on(struct identifier *identifier, const struct buf *records, struct error *err)
{
	if (records->failed)
		return error_no_memory(err);
	return stage_records(identifier->stage.next, records->data, records->size, err);
}

/* Hands on the job's records if it ends within `wait_ms`, or as they were if that is `last`. */
static int collect(struct identifier *identifier, int wait_ms, bool last, struct error *err)
{
	struct identify_job *job = identifier->job;

	if (!worker_pending(identifier->worker))
		return 0;
	if (worker_wait(identifier->worker, job->abandoned ? 0 : wait_ms)) {
		bool abandoned = job->abandoned;

		job->abandoned = false;
		return abandoned ? 0 : pass_on(identifier, &job->identified, err);
	}
	if (job->abandoned ||
	    (!last && clock_ns(CLOCK_MONOTONIC) - job->started_at < STUCK_AFTER_MS * NS_PER_MS))
		return 0;
	job->abandoned = true;
	return pass_on(identifier, &job->records, err);
}

static int submit(struct identifier *identifier, struct error *err)
{
	struct identify_job *job = identifier->job;
	struct buf records = identifier->held;

	if (job->abandoned || records.failed) {
		TRY(pass_on(identifier, &records, err));
	} else if (records.size && !worker_pending(identifier->worker)) {
		identifier->held = job->records;
		job->records = records;
		job->oldest = identifier->oldest;
		job->started_at = clock_ns(CLOCK_MONOTONIC);
		worker_submit(identifier->worker, &job->job);
	} else {
		return 0;
	}
	buf_clear(&identifier->held);
	identifier->oldest = UINT64_MAX;
	return 0;
}

/* Shared memory has a name like a file's, and an inode of its own. */
static bool is_code_of_file(const struct mmap2_record *record)
{
	static const char *const memory[] = { "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV" };

	for (size_t i = 0; i < ARRAY_SIZE(memory); i++)
		if (!strncmp(record->path, memory[i], strlen(memory[i])))
			return false;
	return (record->prot & PROT_EXEC) && image_path_is_file(record->path);
}

/* Returns 1 if the record has been held or handed on, and 0 if it is to pass with its batch. */
static int take_mapping(struct identifier *identifier, const struct perf_event_header *record,
			struct iovec before, struct error *err)
{
	const struct schema_event *event = record_event(identifier->setup.schema, record);
	bool flagged = record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID;
	struct buf *held = &identifier->held;

	if ((flagged && identifier->setup.kernel_asked) || !record_is_whole(event, record))
		return 0;

	bool waits = identifier->setup.opens_files && held->size < HELD_MAX &&
		     is_code_of_file((const void *)record);

	if (!waits && !flagged)
		return 0;
	TRY(stage_records(identifier->stage.next, before.iov_base, before.iov_len, err));

	struct perf_event_header *copy = buf_extend(held, record->size);

	if (!copy)
		return error_no_memory(err);
	memcpy(copy, record, record->size);
	copy->misc &= (uint16_t)~PERF_RECORD_MISC_MMAP_BUILD_ID;
	if (waits) {
		identifier->oldest = MIN(identifier->oldest, record_time(event, record));
		return 1;
	}
	held->size -= record->size;
	TRY(stage_records(identifier->stage.next, copy, copy->size, err));
	return 1;
}

static int identify_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	const struct perf_event_header *record = data, *end = record_at(data, size);
	const char *unsent = data;

	identifier_of(stage)->had_records = true;
	while (record < end) {
		if (record->type != PERF_RECORD_MMAP2) {
			record = record_run_end(record, end);
			continue;
		}

		struct iovec before = { (void *)unsent, (size_t)((const char *)record - unsent) };
		int taken = take_mapping(identifier_of(stage), record, before, err);

		TRY(taken);
		record = record_at(record, record->size);
		unsent = taken ? (const char *)record : unsent;
	}
	size -= (size_t)(unsent - (const char *)data);
	return stage_records(stage->next, unsent, size, err);
}

static int identify_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct identifier *identifier = identifier_of(stage);

	identifier->horizon = horizon;
	TRY(collect(identifier, 0, false, err));
	if (!identifier->had_records ||
	    (identifier->held.size &&
	     clock_ns(CLOCK_MONOTONIC) - identifier->job->started_at >= JOB_INTERVAL_NS))
		TRY(submit(identifier, err));
	identifier->had_records = false;
	if (worker_pending(identifier->worker) && !identifier->job->abandoned)
		horizon = MIN(horizon, identifier->job->oldest - 1);
	identifier->passed = MAX(identifier->passed, MIN(horizon, identifier->oldest - 1));
	return stage_round(stage->next, identifier->passed, err);
}

static int release_all(struct identifier *identifier, int wait_ms, struct error *err)
{
	TRY(collect(identifier, wait_ms, true, err));
	TRY(submit(identifier, err));
	return collect(identifier, wait_ms, true, err);
}

int identify_stage_catch_up(struct stage *stage, struct error *err)
{
	struct identifier *identifier = identifier_of(stage);

	TRY(release_all(identifier, CATCH_UP_MS, err));
	return identifier->passed < identifier->horizon
		       ? identify_round(stage, identifier->horizon, err)
		       : 0;
}

static int identify_flush(struct stage *stage, struct error *err)
{
	TRY(release_all(identifier_of(stage), STUCK_AFTER_MS, err));
	return stage_flush(stage->next, err);
}

static void identify_free(struct stage *stage)
{
	struct identifier *identifier = identifier_of(stage);
	struct identify_job *job = identifier->job;

	/* A worker that is stuck on a file is left behind. */
	if (worker_wait(identifier->worker, CATCH_UP_MS)) {
		worker_free(identifier->worker);
		buf_done(&job->records);
		buf_done(&job->identified);
		free(job);
	}
	buf_done(&identifier->held);
	free(identifier);
}

/* Held records are put back in order by their times. */
static bool has_fine_times(const struct schema_event *event)
{
	const struct perf_event_attr *attr = &event->attr.perf;

	return event->trailer_time_back &&
	       !(attr->use_clockid && (attr->clockid == CLOCK_MONOTONIC_COARSE ||
				       attr->clockid == CLOCK_REALTIME_COARSE));
}

int identify_stage_new(const struct identify_setup *setup, struct stage **ret, struct error *err)
{
	static const struct stage_ops ops = { identify_records, identify_round, identify_flush,
					      NULL, identify_free };
	const struct schema_event *event = setup->schema->events[0];
	AUTO_FREE struct identifier *identifier = malloc(sizeof(*identifier));
	AUTO_FREE struct identify_job *job = malloc(sizeof(*job));

	if (!identifier || !job)
		return error_no_memory(err);
	*job = (struct identify_job){ { run_job, finish_job }, { *event, setup->keeps_inodes } };
	*identifier = (struct identifier){ { &ops }, *setup, .oldest = UINT64_MAX };
	identifier->setup.opens_files &= has_fine_times(event);
	TRY(worker_new("lrec-identify", &identifier->worker, err));
	identifier->job = TAKE(job);
	*ret = &TAKE(identifier)->stage;
	return 0;
}

int identify_stage_fd(const struct stage *stage)
{
	return worker_fd(identifier_of(stage)->worker);
}
