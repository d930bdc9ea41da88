/* Random histories, spread over rings and drained in random order, must resolve alike with and
 * without pruning. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/sideband_kinds.h"
#include "history.h"
#include "recorder/sideband/prune.h"
#include "unit.h"

#define RINGS 3
#define SEEDS 150
#define CODE 0x10000 /* where the model's pages begin */
#define PAGE 4096

struct trial {
	struct history_rules rules;
	unsigned kinds;
	enum model_reader reader;
	bool keep_all, keep_names, segments, no_rounds;
	bool no_images; /* nothing asks which mappings are touched */
	size_t table_cap, queue_cap;
};

/* Stands in for the writer and for a reader of each file. */
struct sink {
	struct stage stage;
	const struct schema *schema;
	const struct trial *trial;
	struct buf file, attributions;
	struct hashmap touched;
	uint64_t horizon;
};

static int sink_records(struct stage *stage, const void *data, size_t size,
			struct error *err UNUSED)
{
	struct sink *sink = CONTAINER_OF(stage, struct sink, stage);

	record_for_each(record, data, size) {
		uint64_t time = record_time(sink->schema->events[0], record);

		assert_true(!time || time >= sink->horizon);
		assert_false(record_sideband_kind(record) & ~sink->trial->kinds);
	}
	buf_add(&sink->file, data, size);
	return 0;
}

static int sink_round(struct stage *stage, uint64_t horizon, struct error *err UNUSED)
{
	CONTAINER_OF(stage, struct sink, stage)->horizon = horizon;
	return 0;
}

static int sink_end_file(struct stage *stage, struct error *err UNUSED)
{
	struct sink *sink = CONTAINER_OF(stage, struct sink, stage);

	model_read(sink->schema, &sink->file, sink->trial->reader, &sink->attributions);
	buf_clear(&sink->file);
	return 0;
}

static const struct stage_ops sink_ops = { sink_records, sink_round, NULL, sink_end_file };

static void sink_done(struct sink *sink)
{
	buf_done(&sink->file);
	buf_done(&sink->attributions);
	hashmap_done(&sink->touched);
}

static void note_touch(void *context, uint32_t pid UNUSED, const struct mapping *mapping,
		       bool touched)
{
	struct sink *sink = context;
	const char *path = mapping->file->path;

	if (touched)
		assert_int_equal(hashmap_put(&sink->touched, hash_bytes(path, strlen(path)), sink),
				 0);
}

/* Hands on a ring's records from before `until`. */
static void drain(struct stage *stage, const struct schema *schema, struct buf *ring,
		  uint64_t until)
{
	struct error err;
	size_t size = 0;

	while (size < ring->size &&
	       record_time(schema->events[0], record_at(ring->data, size)) < until)
		size += record_at(ring->data, size)->size;
	if (!size)
		return;
	assert_int_equal(stage_records(stage, ring->data, size, &err), 0);
	buf_consume(ring, size);
}

static void play(uint64_t *seed, const struct trial *trial, const struct schema *schema,
		 const struct buf *history, struct stage *stage)
{
	struct buf rings[RINGS] = { 0 };
	struct error err;
	uint64_t last = 0, unit = trial->rules.slow ? HISTORY_SLOW_NS : 1;

	record_for_each(record, history->data, history->size) {
		last = record_time(schema->events[0], record);
		buf_add(&rings[last ? random_below(seed, RINGS) : 0], record, record->size);
	}
	drain(stage, schema, &rings[0], 1);
	for (uint64_t horizon = 1000; horizon * unit <= last;) {
		bool cut = trial->segments && !random_below(seed, 3);
		size_t first = random_below(seed, RINGS);
		/* Rings run past the horizon. Before a cut they do so evenly, or the old file would
		 * get samples whose sideband is still in a ring. */
		uint64_t beyond = random_below(seed, 40);

		horizon += trial->segments ? 40 + random_below(seed, 100) : random_below(seed, 150);
		for (size_t i = 0; i < RINGS; i++)
			drain(stage, schema, &rings[(first + i) % RINGS],
			      (horizon + (cut ? beyond : random_below(seed, 40))) * unit);
		if (!trial->no_rounds)
			assert_int_equal(stage_round(stage, horizon * unit, &err), 0);
		if (cut)
			assert_int_equal(stage_segment(stage, &err), 0);
	}
	assert_int_equal(stage_flush(stage, &err), 0);
	for (size_t i = 0; i < RINGS; i++)
		buf_done(&rings[i]);
}

static void compare(uint64_t seed, const struct trial *trial, const struct buf *expected,
		    const struct sink *sink)
{
	const struct attribution *want = (const void *)expected->data;
	const struct attribution *got = (const void *)sink->attributions.data;

	assert_int_equal(sink->attributions.size, expected->size);
	for (size_t i = 0; i < expected->size / sizeof(*want); i++) {
		const char *file = want[i].file;
		/* A later file cannot say which ancestor made inherited JIT code. */
		bool same_file = !strcmp(file, got[i].file) ||
				 (trial->segments && file[0] && file[0] != '/' && got[i].file[0]);

		if (want[i].time != got[i].time || strcmp(want[i].name, got[i].name) != 0 ||
		    !same_file || want[i].offset != got[i].offset)
			fail_msg("seed %" PRIu64 ", time %" PRIu64 ": %s %s+%" PRIx64
				 " became %s %s+%" PRIx64,
				 seed, want[i].time, want[i].name, file, want[i].offset,
				 got[i].name, got[i].file, got[i].offset);
		if (file[0] == '/' && !trial->queue_cap && !trial->no_images &&
		    !hashmap_get(&sink->touched, hash_bytes(file, strlen(file))))
			fail_msg("seed %" PRIu64 ": %s was never reported", seed, file);
	}
}

static struct prune_stats run_one(uint64_t number, const struct trial *trial)
{
	AUTO(schema_done) struct schema schema = { 0 };
	AUTO(buf_done) struct buf history = { 0 };
	AUTO(buf_done) struct buf unpruned = { 0 };
	AUTO(buf_done) struct buf expected = { 0 };
	AUTO(sink_done) struct sink sink = { { &sink_ops }, &schema, trial };
	struct prune_setup setup = { .schema = &schema,
				     .kinds = trial->kinds,
				     .keep_all = trial->keep_all,
				     .samples = &sink.stage,
				     .on_mapping = trial->no_images ? NULL : note_touch,
				     .context = &sink,
				     .table_cap = trial->table_cap ?: TASK_TABLE_CAP,
				     .queue_cap = trial->queue_cap ?: PRUNE_QUEUE_CAP,
				     .segmented = trial->segments };
	uint64_t seed = number;
	struct stage *stage;
	struct error err;

	history_schema(&schema, &trial->rules);
	if (trial->keep_names) {
		schema.events[0]->attr.perf.type = PERF_TYPE_TRACEPOINT;
		assert_int_equal(schema_rename(schema.events[0], "sched:sched_switch"), 0);
	}
	history_make(&seed, &schema, &trial->rules, &history);
	record_for_each(record, history.data, history.size)
		if (!(record_sideband_kind(record) & ~trial->kinds))
			buf_add(&unpruned, record, record->size);
	model_read(&schema, &unpruned, trial->reader, &expected);

	assert_int_equal(prune_stage_open(&setup, &sink.stage, &stage, &err), 0);
	play(&seed, trial, &schema, &history, stage);
	sink_end_file(&sink.stage, &err);

	struct prune_stats stats = prune_stage_stats(stage);

	stage->ops->free(stage);
	compare(number, trial, &expected, &sink);
	return stats;
}

static struct prune_stats run(struct trial trial)
{
	struct prune_stats total = { 0 };

	for (uint64_t seed = 1; seed <= (trial.rules.bursts ? SEEDS / 10 : SEEDS); seed++) {
		trial.rules.steps = 30 + seed % 150 * 4 + (trial.rules.bursts ? 200 : 0);
		trial.rules.old_frames = seed % 2 && trial.reader != FORGETS_ON_EXEC;
		trial.rules.slow = seed % 4 < 3;
		trial.rules.branches = seed % 3 == 0;
		/* A process that has passed a limit hands down no image from before its next exec.
		 */
		trial.rules.strays =
			seed % 7 == 0 && !trial.table_cap && !trial.queue_cap && !trial.no_images;
		trial.rules.all_mappings = seed % 5 == 0;

		struct prune_stats stats = run_one(seed, &trial);

		total.left_out += stats.left_out;
		total.overflows += stats.overflows;
	}
	return total;
}

static const struct history_rules wild = { .reuse_ids = true, .odd_exits = true };

UNIT(samples_resolve_as_without_pruning)
{
	run((struct trial){ wild, SIDEBAND_ALL });
	assert_true(run((struct trial){ { .odd_exits = true }, SIDEBAND_ALL }).left_out > 1000);
}

UNIT(also_for_a_reader_that_forgets_tasks_at_their_exit)
{
	run((struct trial){ { .reuse_ids = true }, SIDEBAND_ALL, .reader = FORGETS_ON_EXIT });
}

UNIT(also_for_one_that_forgets_mappings_at_an_exec)
{
	run((struct trial){ wild, SIDEBAND_ALL, FORGETS_ON_EXEC });
	run((struct trial){ wild, SIDEBAND_ALL, FORGETS_ON_EXEC, .keep_names = true });
}

UNIT(also_with_more_samples_than_are_kept_apart)
{
	run((struct trial){
		{ .reuse_ids = true, .bursts = true }, SIDEBAND_ALL, .no_rounds = true });
	run((struct trial){ { .reuse_ids = true, .bursts = true }, SIDEBAND_ALL });
}

UNIT(also_when_the_mappings_of_the_dead_are_shed)
{
	run((struct trial){ wild, SIDEBAND_ALL, .no_images = true });
	run((struct trial){ { .reuse_ids = true },
			    SIDEBAND_ALL,
			    .reader = FORGETS_ON_EXIT,
			    .no_images = true });
}

UNIT(with_every_list_of_kinds)
{
	/* Without FORK records a reader gives a reused id the name of the dead. */
	for (unsigned kinds = 0; kinds < SIDEBAND_ALL; kinds++)
		run((struct trial){ { .reuse_ids = kinds & SIDEBAND_TASK, .odd_exits = true },
				    kinds });
}

UNIT(with_every_name_kept)
{
	run((struct trial){ wild, SIDEBAND_ALL, .keep_names = true });
}

UNIT(in_a_file_without_rounds)
{
	run((struct trial){ wild, SIDEBAND_ALL, .no_rounds = true });
}

UNIT(each_segment_stands_alone)
{
	run((struct trial){ wild, SIDEBAND_ALL, .segments = true });
	run((struct trial){ wild, SIDEBAND_ALL, .segments = true, .keep_names = true });
	run((struct trial){ wild, SIDEBAND_ALL, .segments = true, .keep_all = true });
}

UNIT(a_full_table_writes_records_out)
{
	assert_true(run((struct trial){ wild, SIDEBAND_ALL, .table_cap = 3000 }).overflows);
}

UNIT(a_full_queue_writes_records_out)
{
	assert_true(run((struct trial){ wild, SIDEBAND_ALL, .no_rounds = true, .queue_cap = 4000 })
			    .overflows);
}

/* The other rings then still hold records that are older than those already replayed. */
UNIT(a_queue_that_fills_in_the_middle_of_a_round_misnames_nothing)
{
	for (size_t cap = 1000; cap <= 4000; cap += 1000)
		assert_true(run((struct trial){ wild, SIDEBAND_ALL, .queue_cap = cap }).overflows);
}

/* Here a dead thread's record comes late, and ousts the process that has its id by then. */
UNIT(nor_does_it_after_an_id_was_reused_in_that_round)
{
	const struct history_rules rules = { .steps = 114,
					     .reuse_ids = true,
					     .odd_exits = true,
					     .old_frames = true,
					     .branches = true };

	assert_true(
		run_one(1971, &(struct trial){ rules, SIDEBAND_ALL, .queue_cap = 3000 }).overflows);
}

/* One stage, fed by hand. */
struct bench {
	struct schema schema;
	struct trial trial;
	struct sink sink;
	struct stage *stage;
	struct buf batch;
};

static void bench_open_for(struct bench *bench, bool inherit, bool all_mappings)
{
	struct error err;

	*bench = (struct bench){ .trial = { { .all_mappings = all_mappings }, SIDEBAND_ALL },
				 .sink = { { &sink_ops }, &bench->schema, &bench->trial } };
	history_schema(&bench->schema, &bench->trial.rules);
	bench->schema.events[0]->attr.perf.inherit = inherit;
	assert_int_equal(prune_stage_new(&bench->schema, &bench->sink.stage, &bench->stage, &err),
			 0);
}

static void bench_open(struct bench *bench, bool inherit)
{
	bench_open_for(bench, inherit, false);
}

static void bench_done(struct bench *bench)
{
	stage_free_chain(bench->stage);
	sink_done(&bench->sink);
	schema_done(&bench->schema);
	buf_done(&bench->batch);
}

static void add_name(struct bench *bench, uint32_t pid, const char *name, uint64_t time)
{
	struct comm_record record = { { PERF_RECORD_COMM }, pid, pid };

	record_add(&bench->batch, bench->schema.events[0], &record, sizeof(record), name,
		   &(struct record_origin){ pid, pid, .time = time });
}

static void add_task(struct bench *bench, uint32_t type, uint32_t pid, uint64_t time)
{
	struct task_record record = { { type }, pid, 1, pid, 1, time };

	record_add(&bench->batch, bench->schema.events[0], &record, sizeof(record), NULL,
		   &(struct record_origin){ pid, pid, .time = time });
}

static void add_mapping(struct bench *bench, uint32_t pid, uint64_t start, const char *path,
			uint64_t time)
{
	struct mmap2_record record = { { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
				       pid,
				       pid,
				       .start = start,
				       .length = PAGE,
				       .prot = PROT_EXEC };

	record_add(&bench->batch, bench->schema.events[0], &record, sizeof(record), path,
		   &(struct record_origin){ pid, pid, .time = time });
}

static void add_mappings(struct bench *bench, uint32_t pid, uint64_t count, uint64_t time)
{
	for (uint64_t i = 0; i < count; i++)
		add_mapping(bench, pid, CODE + i * PAGE, "/lib", time);
}

static void add_sample_at(struct bench *bench, uint32_t pid, uint64_t address, uint64_t time)
{
	buf_add(&bench->batch, &(struct perf_event_header){ PERF_RECORD_SAMPLE, 0, 32 }, 8);
	buf_add_u64(&bench->batch, address);
	buf_add(&bench->batch, (uint32_t[]){ pid, pid }, 8);
	buf_add_u64(&bench->batch, time);
}

static void add_sample(struct bench *bench, uint32_t pid, uint64_t time)
{
	add_sample_at(bench, pid, CODE, time);
}

static void end_round(struct bench *bench, uint64_t horizon)
{
	struct error err;

	drain(bench->stage, &bench->schema, &bench->batch, UINT64_MAX);
	assert_int_equal(stage_round(bench->stage, horizon, &err), 0);
}

static const char *first_name(struct bench *bench)
{
	sink_end_file(&bench->sink.stage, NULL);
	assert_true(bench->sink.attributions.size);
	return ((const struct attribution *)bench->sink.attributions.data)->name;
}

/* The paths of the mappings that were written, each followed by a space. */
static void assert_mappings(const struct bench *bench, const char *expected)
{
	AUTO(buf_done) struct buf paths = { 0 };

	record_for_each(record, bench->sink.file.data, bench->sink.file.size)
		if (record->type == PERF_RECORD_MMAP2)
			buf_printf(&paths, "%s ", ((const struct mmap2_record *)record)->path);
	assert_string_equal(buf_text(&paths), expected);
}

UNIT(a_mapping_is_written_when_a_sample_first_lies_in_it)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_mapping(&bench, 7, CODE, "/a", 10);
	add_mapping(&bench, 7, CODE + PAGE, "/b", 11);
	add_mapping(&bench, 7, CODE + 2 * PAGE, "/never", 12);
	add_sample(&bench, 7, 20);
	end_round(&bench, 30);
	assert_mappings(&bench, "/a ");
	add_mapping(&bench, 7, CODE, "/between", 40);
	add_mapping(&bench, 7, CODE, "/a", 41);
	add_sample(&bench, 7, 50);
	add_sample_at(&bench, 7, CODE + PAGE, 51);
	end_round(&bench, 60);
	assert_mappings(&bench, "/a /b ");
}

UNIT(of_many_mappings_in_one_round_only_the_sampled_are_written)
{
	AUTO(bench_done) struct bench bench;
	char path[16];

	bench_open(&bench, true);
	for (uint64_t i = 1; i <= 1000; i++) {
		(void)snprintf(path, sizeof(path), "/%" PRIu64, i);
		add_mapping(&bench, 7, CODE, path, i * 10000);
		if (i % 300 == 0)
			add_sample(&bench, 7, i * 10000 + 500);
	}
	end_round(&bench, NS_PER_SEC);
	assert_mappings(&bench, "/300 /600 /900 ");
}

UNIT(a_sample_on_each_of_very_many_pages_has_its_mapping)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_mappings(&bench, 7, 6000, 10);
	for (uint64_t i = 0; i < 3000; i++)
		add_sample_at(&bench, 7, CODE + 2 * i * PAGE, 20 + i);
	end_round(&bench, NS_PER_SEC);
	assert_int_equal(prune_stage_stats(bench.stage).records_out, 3000);
}

UNIT(some_mappings_need_others)
{
	const struct {
		const char *path;
		uint64_t start;
		const char *written;
	} cases[] = {
		{ "//anon", CODE + PAGE, "/runtime //anon " },
		{ "[vdso]", CODE + PAGE, "/runtime [vdso] " },
		{ "[vdso]", 8 * GIB, "[vdso] " },
		{ "[vsyscall]", 0xffffffffff600000, "[vsyscall] " },
		{ "/jit-7.dump", CODE + PAGE, "/runtime /jit-7.dump " },
		{ "/jitted-7-1.so", CODE + PAGE + 64, "/runtime /jitted-7-1.so " },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(bench_done) struct bench bench;

		bench_open(&bench, true);
		add_mapping(&bench, 7, CODE, "/runtime", 10);
		add_mapping(&bench, 7, cases[i].start, cases[i].path, 11);
		add_sample_at(&bench, 7, cases[i].start, 20);
		end_round(&bench, 30);
		assert_mappings(&bench, cases[i].written);
	}
}

UNIT(a_mapping_that_comes_after_its_round_is_written)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_sample_at(&bench, 7, 1, 10);
	add_sample(&bench, 7, 30);
	end_round(&bench, 31);
	bench.sink.horizon = 0;
	add_mapping(&bench, 7, CODE, "/late", 20);
	end_round(&bench, 40);
	first_name(&bench);
	assert_string_equal(((const struct attribution *)bench.sink.attributions.data)[1].file,
			    "/late");
}

UNIT(a_last_sample_has_its_mapping_though_the_table_forgets_the_process_in_that_round)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_mapping(&bench, 7, CODE, "/early", 10);
	add_mapping(&bench, 8, CODE, "/late", 10);
	add_sample_at(&bench, 7, 1, 15);
	add_task(&bench, PERF_RECORD_EXIT, 7, 20);
	add_task(&bench, PERF_RECORD_EXIT, 8, 20);
	add_sample(&bench, 7, 25);
	add_sample(&bench, 8, 26);
	for (uint32_t pid = 100; pid < 2 * TASKS_LINGERING; pid++) {
		add_task(&bench, PERF_RECORD_FORK, pid, pid);
		add_task(&bench, PERF_RECORD_EXIT, pid, pid);
	}
	end_round(&bench, NS_PER_SEC);
	assert_null(task_table_process(prune_stage_table(bench.stage), 100));
	assert_mappings(&bench, "/early /late ");
}

UNIT(in_a_later_file_a_child_has_its_parents_jit_code)
{
	AUTO(bench_done) struct bench bench;
	struct error err;

	bench_open(&bench, true);
	add_name(&bench, 1, "server", 5);
	add_mapping(&bench, 1, CODE, "//anon", 10);
	add_task(&bench, PERF_RECORD_FORK, 7, 20);
	end_round(&bench, 30);
	assert_int_equal(stage_segment(bench.stage, &err), 0);
	add_sample(&bench, 7, 40);
	end_round(&bench, 50);
	assert_string_equal(first_name(&bench), "server");
	assert_string_equal(((const struct attribution *)bench.sink.attributions.data)->file, "1");
}

UNIT(a_sample_sees_the_record_before_it_that_has_its_time)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_name(&bench, 7, "before", 10);
	add_name(&bench, 7, "tied", 20);
	add_sample(&bench, 7, 20);
	add_name(&bench, 7, "after", 20);
	end_round(&bench, 30);
	assert_string_equal(first_name(&bench), "tied");
}

UNIT(a_straggler_is_not_undone_by_the_description)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	add_task(&bench, PERF_RECORD_FORK, 7, 10);
	add_sample(&bench, 7, 30);
	end_round(&bench, 31);
	add_name(&bench, 7, "late", 20);
	end_round(&bench, 40);
	assert_string_equal(first_name(&bench), "late");
}

UNIT(dead_tasks_leave_the_table)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, true);
	for (uint32_t pid = 2; pid < 5 * TASKS_LINGERING; pid++) {
		add_task(&bench, PERF_RECORD_FORK, pid, (uint64_t)pid * 10);
		add_task(&bench, PERF_RECORD_EXIT, pid, (uint64_t)pid * 10 + 1);
		end_round(&bench, (uint64_t)pid * 10 + 2);
	}
	assert_int_equal(prune_stage_table(bench.stage)->tasks.count, TASKS_LINGERING);
	assert_int_equal(bench.sink.file.size, 0);
}

UNIT(so_do_children_whose_exit_will_not_be_reported)
{
	AUTO(bench_done) struct bench bench;

	bench_open(&bench, false);
	add_name(&bench, 1, "parent", 5);
	for (uint32_t pid = 2; pid < 5 * TASKS_LINGERING; pid++)
		add_task(&bench, PERF_RECORD_FORK, pid, (uint64_t)pid * 10);
	add_sample(&bench, 1, 100000);
	end_round(&bench, 100001);
	assert_int_equal(prune_stage_table(bench.stage)->tasks.count, TASKS_LINGERING + 1);
	assert_string_equal(first_name(&bench), "parent");
}

UNIT(the_dead_that_are_in_the_file_keep_no_mappings)
{
	AUTO(bench_done) struct bench bench;

	bench_open_for(&bench, true, true);
	add_mappings(&bench, 7, 20, 10);
	add_sample(&bench, 7, 20);
	add_task(&bench, PERF_RECORD_EXIT, 7, 30);
	end_round(&bench, 40);
	assert_int_equal(prune_stage_table(bench.stage)->pool.bytes, 0);
}

UNIT(a_full_table_sheds_the_dead_then_the_largest_and_spares_the_rest)
{
	AUTO(bench_done) struct bench bench;
	struct task_table table;
	struct error err;

	bench_open(&bench, true);
	task_table_init(&table);
	add_mappings(&bench, 7, 100, 10);
	add_mappings(&bench, 8, 50, 10);
	add_mappings(&bench, 9, 5, 10);
	add_task(&bench, PERF_RECORD_EXIT, 8, 20);
	record_for_each(record, bench.batch.data, bench.batch.size)
		assert_int_equal(task_table_apply(&table, bench.schema.events[0], record), 0);
	for (int shed = 0; shed <= 2; shed++) {
		assert_int_equal(
			task_table_shrink(&table, table.pool.bytes - !!shed, NULL, NULL, &err), 0);
		assert_int_equal(task_table_process(&table, 8)->partial, shed >= 1);
		assert_int_equal(task_table_process(&table, 7)->partial, shed == 2);
		assert_false(task_table_process(&table, 9)->partial);
	}
	task_table_done(&table);
}

UNIT(children_stop_repeating_the_mappings_of_a_parent_that_has_no_sample)
{
	AUTO(bench_done) struct bench bench;
	size_t mappings = 0;

	bench_open_for(&bench, true, true);
	add_name(&bench, 1, "server", 5);
	add_mappings(&bench, 1, 20, 5);
	for (uint32_t pid = 2; pid < 50; pid++) {
		add_task(&bench, PERF_RECORD_FORK, pid, (uint64_t)pid * 10);
		add_sample(&bench, pid, (uint64_t)pid * 10 + 5);
	}
	end_round(&bench, 1000);
	record_for_each(record, bench.sink.file.data, bench.sink.file.size)
		mappings += record->type == PERF_RECORD_MMAP2;
	assert_int_equal(mappings, 3 * 20);
	assert_string_equal(first_name(&bench), "server");
	for (size_t i = 0; i < 48; i++)
		assert_string_equal(
			((const struct attribution *)bench.sink.attributions.data)[i].file, "/lib");
}

UNIT(a_refresh_names_the_living_and_retires_the_rest)
{
	AUTO(bench_done) struct bench bench;
	struct error err;

	bench_open(&bench, true);
	add_name(&bench, 7, "stale", 10);
	add_name(&bench, 8, "gone", 11);
	end_round(&bench, 20);
	add_name(&bench, 7, "fresh", 0);
	assert_int_equal(prune_stage_refresh(bench.stage, bench.batch.data, bench.batch.size, &err),
			 0);
	buf_clear(&bench.batch);
	add_sample(&bench, 7, 25);
	end_round(&bench, 30);
	assert_string_equal(first_name(&bench), "fresh");
	assert_true(task_table_task(prune_stage_table(bench.stage), 8)->lingering);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(samples_resolve_as_without_pruning),
		cmocka_unit_test(also_for_a_reader_that_forgets_tasks_at_their_exit),
		cmocka_unit_test(also_when_the_mappings_of_the_dead_are_shed),
		cmocka_unit_test(with_every_list_of_kinds),
		cmocka_unit_test(with_every_name_kept),
		cmocka_unit_test(in_a_file_without_rounds),
		cmocka_unit_test(each_segment_stands_alone),
		cmocka_unit_test(a_full_table_writes_records_out),
		cmocka_unit_test(a_full_queue_writes_records_out),
		cmocka_unit_test(a_queue_that_fills_in_the_middle_of_a_round_misnames_nothing),
		cmocka_unit_test(nor_does_it_after_an_id_was_reused_in_that_round),
		cmocka_unit_test(also_for_one_that_forgets_mappings_at_an_exec),
		cmocka_unit_test(also_with_more_samples_than_are_kept_apart),
		cmocka_unit_test(a_mapping_is_written_when_a_sample_first_lies_in_it),
		cmocka_unit_test(of_many_mappings_in_one_round_only_the_sampled_are_written),
		cmocka_unit_test(a_sample_on_each_of_very_many_pages_has_its_mapping),
		cmocka_unit_test(some_mappings_need_others),
		cmocka_unit_test(a_mapping_that_comes_after_its_round_is_written),
		cmocka_unit_test(
			a_last_sample_has_its_mapping_though_the_table_forgets_the_process_in_that_round),
		cmocka_unit_test(in_a_later_file_a_child_has_its_parents_jit_code),
		cmocka_unit_test(a_sample_sees_the_record_before_it_that_has_its_time),
		cmocka_unit_test(a_straggler_is_not_undone_by_the_description),
		cmocka_unit_test(dead_tasks_leave_the_table),
		cmocka_unit_test(so_do_children_whose_exit_will_not_be_reported),
		cmocka_unit_test(the_dead_that_are_in_the_file_keep_no_mappings),
		cmocka_unit_test(
			children_stop_repeating_the_mappings_of_a_parent_that_has_no_sample),
		cmocka_unit_test(a_full_table_sheds_the_dead_then_the_largest_and_spares_the_rest),
		cmocka_unit_test(a_refresh_names_the_living_and_retires_the_rest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
