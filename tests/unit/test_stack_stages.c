/* The trimming and unwinding stages, fed from memory. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/file.h"
#include "made_image.h"
#include "recorder/stacks/trim.h"
#include "recorder/stacks/unwind.h"
#include "recorder/stacks/unwind_ahead.h"
#include "recorder/tasks/task_table.h"
#include "unit.h"

#define PID 0x7ffffff0 /* above any that a host can have */
#define BASE UINT64_C(0x400000)
#define ROOT (BASE + MADE_TEXT + 8)
#define LEAF (ROOT + MADE_FUNCTION_SIZE)
#define KERNEL_IP UINT64_C(0xffffffff81000000)
#define DEPTH 10 /* of a made-up stack, with its leaf and its root */
#define STACK_SIZE 2048
#define DATA_SOURCE 0xda7a
#define WAIT_MS 60000

static struct {
	struct schema schema;
	struct stage *stage, sink;
	struct buf in, out;
	uint64_t horizon;
	size_t leaf_words; /* of a stack, before those that return to the root */
	unsigned offers;   /* of pieces */
	bool filling;
	size_t workers;
	struct iovec lent;
	struct error err;
} rig;

static int keep(struct stage *stage UNUSED, const void *data, size_t size, struct error *err UNUSED)
{
	record_for_each(record, data, size)
		if (record->type == PERF_RECORD_SAMPLE)
			buf_add(&rig.out, record, record->size);
	return 0;
}

static int note_round(struct stage *stage UNUSED, uint64_t horizon, struct error *err UNUSED)
{
	rig.horizon = horizon;
	return 0;
}

static int set_up(void **state UNUSED)
{
	static const struct stage_ops ops = { keep, note_round };
	union attr attr = { .perf = { .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
						     PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_RAW |
						     PERF_SAMPLE_REGS_USER |
						     PERF_SAMPLE_STACK_USER | PERF_SAMPLE_DATA_SRC,
				      .sample_id_all = 1,
				      .sample_regs_user = 0x180,
				      .sample_stack_user = STACK_SIZE } };

	memset(&rig, 0, sizeof(rig));
	rig.sink.ops = &ops;
	buf_extend(&rig.out, 0); /* so that it has an address while it is empty */
	rig.leaf_words = DEPTH - 2;
	rig.workers = 1;
	return schema_add(&rig.schema, &attr, "made") ? 0 : -1;
}

static int tear_down(void **state UNUSED)
{
	stage_free_chain(rig.stage);
	schema_done(&rig.schema);
	buf_done(&rig.in);
	buf_done(&rig.out);
	return 0;
}

static bool rings_are_filling(void *context UNUSED)
{
	return rig.filling;
}

static void open_unwinder(bool live, size_t queue_cap, size_t cfi_cap)
{
	struct unwind_setup setup = { &rig.schema,
				      .machine = &machine_x86_64,
				      .live = live,
				      .cfi_cap = cfi_cap,
				      .queue_cap = queue_cap,
				      .rings_are_filling = rings_are_filling,
				      .lent = &rig.lent,
				      .workers = rig.workers };

	assert_int_equal(unwind_stage_open(&setup, &rig.stage, &rig.err), 0);
	rig.stage->next = &rig.sink;
}

static void feed(void)
{
	assert_int_equal(stage_records(rig.stage, rig.in.data, rig.in.size, &rig.err), 0);
	buf_clear(&rig.in);
}

static void end_round(uint64_t horizon)
{
	feed();
	assert_int_equal(stage_round(rig.stage, horizon, &rig.err), 0);
}

static void flush(void)
{
	feed();
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);
}

/* Maps an image whose second function has a frame of `frame_size` bytes. */
static void add_mapping(uint64_t time, uint8_t frame_size)
{
	const struct made_function functions[] = { MADE_FUNCTION(DW_CFA_undefined, 16),
						   MADE_FUNCTION(DW_CFA_def_cfa_offset,
								 frame_size) };
	static const char *folder;
	AUTO(buf_done) struct buf image = { 0 }, path = { 0 };
	struct stat status;

	folder = folder ?: scratch_folder();
	made_image(&image, &machine_x86_64, functions, ARRAY_SIZE(functions));
	buf_printf(&path, "%s/%u", folder, frame_size);

	AUTO_CLOSE int fd = open(buf_text(&path), O_WRONLY | O_CREAT, 0600);

	assert_int_equal(file_write_at(fd, image.data, image.size, 0), 0);
	assert_int_equal(fstat(fd, &status), 0);

	struct mmap2_record record = { { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
				       PID,
				       PID,
				       BASE,
				       MADE_END,
				       .prot = PROT_EXEC };

	record.major = major(status.st_dev);
	record.minor = minor(status.st_dev);
	record.inode = status.st_ino;
	record_add(&rig.in, rig.schema.events[0], &record, sizeof(record), buf_text(&path),
		   &(struct record_origin){ PID, PID, .time = time });
}

static void add_words(const uint64_t *words, size_t count)
{
	buf_add(&rig.in, words, count * sizeof(*words));
}

#define ADD_WORDS(...) \
	add_words((uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

/* Its stack is DEPTH deep for frames of 8 bytes. */
static void add_sample_as(uint64_t time, uint64_t abi, size_t copied)
{
	size_t start = rig.in.size;
	uint64_t stack[STACK_SIZE / 8];

	for (size_t i = 0; i < ARRAY_SIZE(stack); i++)
		stack[i] = 1 + (i < rig.leaf_words ? LEAF : ROOT);
	ADD_WORDS(0, PID | (uint64_t)PID << 32, time, 2, PERF_CONTEXT_KERNEL, KERNEL_IP,
		  4 | time << 32, abi);
	if (abi) {
		ADD_WORDS(0x7000, LEAF, STACK_SIZE);
		add_words(stack, ARRAY_SIZE(stack));
	}
	ADD_WORDS(abi ? copied : 0, DATA_SOURCE);
	*(struct perf_event_header *)(rig.in.data + start) =
		(struct perf_event_header){ PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL,
					    (uint16_t)(rig.in.size - start) };
}

static void add_sample(uint64_t time)
{
	add_sample_as(time, PERF_SAMPLE_REGS_ABI_64, 192);
}

static struct sample parse(const struct schema *schema, const struct perf_event_header *record)
{
	struct sample sample;

	assert_int_equal(sample_parse(schema->events[0], record, &sample), 0);
	assert_int_equal(sample.rest_at + 8, record->size);
	assert_int_equal(sample.data_source, DATA_SOURCE);
	assert_int_equal(*(const uint32_t *)sample.raw, sample.origin.time);
	assert_int_equal(sample.chain[1], KERNEL_IP);
	return sample;
}

/* The user frames of each sample that has come out since the last call, as "TIME:COUNT ...". */
static void expect_out(const char *expected)
{
	AUTO(buf_done) struct buf text = { 0 };

	record_for_each(record, rig.out.data, rig.out.size) {
		struct sample sample = parse(unwind_stage_schema(rig.stage), record);

		assert_true(sample.chain_length == 2 || sample.chain[2] == PERF_CONTEXT_USER);
		buf_printf(&text, "%s%u:%zu", text.size ? " " : "", (unsigned)sample.origin.time,
			   MAX(sample.chain_length, 3) - 3);
	}
	assert_string_equal(buf_text(&text), expected);
	buf_clear(&rig.out);
}

static uint64_t ends(enum walk_end end)
{
	return unwind_stage_stats(rig.stage)->ends[end];
}

static void await_worker(void)
{
	assert_int_equal(poll(&(struct pollfd){ unwind_stage_fd(rig.stage), POLLIN }, 1, WAIT_MS),
			 1);
}

UNIT(trimming_keeps_the_order_and_all_but_the_padding)
{
	uint64_t seed = 1, time = 0;

	assert_int_equal(trim_stage_new(&rig.schema, &rig.sink, &rig.stage, &rig.err), 0);
	for (int i = 0; i < 5000; i++)
		add_sample_as((uint64_t)i, i < 1000 && i % 7 == 0 ? 0 : PERF_SAMPLE_REGS_ABI_64,
			      random_below(&seed, i < 1000 ? STACK_SIZE + 1 : STACK_SIZE - 8));
	assert_int_equal(stage_records(rig.stage, rig.in.data, rig.in.size, &rig.err), 0);
	assert_int_equal(trim_stage_stats(rig.stage).removed, rig.in.size - rig.out.size);

	const struct perf_event_header *original = record_at(rig.in.data, 0);

	record_for_each(record, rig.out.data, rig.out.size) {
		struct sample before = parse(&rig.schema, original);
		struct sample after = parse(&rig.schema, record);

		assert_int_equal(after.origin.time, time++);
		assert_int_equal(after.stack_copied, before.stack_copied);
		assert_int_equal(after.stack_size, align_up(before.stack_copied, 8));
		if (after.stack_copied)
			assert_memory_equal(after.stack, before.stack, after.stack_copied);
		original = record_at(original, original->size);
	}
	assert_int_equal(time, 5000);
}

/* Turns every other sample down. */
static bool keep_pieces(struct stage *stage UNUSED, const struct iovec *pieces, size_t count)
{
	if (rig.offers++ % 2)
		return false;
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(pieces[i].iov_len % 8, 0);
		buf_add(&rig.out, pieces[i].iov_base, pieces[i].iov_len);
	}
	return true;
}

UNIT(a_sample_that_goes_on_in_pieces_has_the_same_bytes)
{
	static const struct stage_ops in_pieces = { keep, .pieces = keep_pieces };
	AUTO(buf_done) struct buf whole = { 0 };

	assert_int_equal(trim_stage_new(&rig.schema, &rig.sink, &rig.stage, &rig.err), 0);
	for (size_t i = 0; i < 90; i++)
		add_sample_as(i, PERF_SAMPLE_REGS_ABI_64, i % 3 ? STACK_SIZE - 8 - i : i);
	assert_int_equal(stage_records(rig.stage, rig.in.data, rig.in.size, &rig.err), 0);
	buf_add(&whole, rig.out.data, rig.out.size);
	buf_clear(&rig.out);
	rig.sink.ops = &in_pieces;
	feed();
	assert_int_equal(rig.offers, 60);
	assert_int_equal(rig.out.size, whole.size);
	assert_memory_equal(rig.out.data, whole.data, whole.size);
}

UNIT(a_sample_that_is_drained_before_its_mapping_still_unwinds)
{
	open_unwinder(false, MIB, MIB);
	add_sample(30);
	end_round(10);
	expect_out("");
	add_sample(25);
	add_mapping(20, 8);
	end_round(29);
	expect_out("25:10");
	end_round(30);
	expect_out("30:10");
}

UNIT(a_later_mapping_does_not_change_an_earlier_sample)
{
	open_unwinder(false, MIB, MIB);
	add_mapping(30, 32);
	add_mapping(10, 8);
	add_sample(40);
	add_sample(20);
	add_sample(5);
	flush();
	expect_out("5:1 20:10 40:4");
	assert_int_equal(ends(WALK_UNMAPPED), 1);
}

UNIT(samples_that_cannot_be_walked_keep_what_they_have)
{
	open_unwinder(false, MIB, MIB);
	add_mapping(1, 8);
	add_sample_as(2, PERF_SAMPLE_REGS_ABI_NONE, 0);
	add_sample_as(3, PERF_SAMPLE_REGS_ABI_32, 64);
	add_sample_as(4, PERF_SAMPLE_REGS_ABI_64, 0);
	flush();
	expect_out("2:0 3:1 4:1");
	assert_int_equal(unwind_stage_stats(rig.stage)->without_registers, 1);
	assert_int_equal(ends(WALK_32_BIT), 1);
	assert_int_equal(ends(WALK_UNCOPIED), 1);
}

UNIT(a_sample_that_does_not_parse_is_an_error)
{
	open_unwinder(false, MIB, MIB);
	add_sample_as(2, PERF_SAMPLE_REGS_ABI_64, STACK_SIZE + 1);
	assert_int_equal(stage_records(rig.stage, rig.in.data, rig.in.size, &rig.err), -EBADMSG);
}

static enum walk_end find_cfi(struct cfi_store *store, uint32_t pid, const struct mapping *mapping)
{
	struct cfi *cfi;

	cfi_store_find(store, pid, mapping, &cfi);
	assert_true(worker_wait(store->worker, WAIT_MS));
	return cfi_store_find(store, pid, mapping, &cfi);
}

UNIT(a_file_that_many_processes_did_not_lead_to_is_still_read_through_a_later_one)
{
	struct cfi_store store = { &machine_x86_64, .cap = MIB, .live = true };
	struct mapping_pool pool = { 0 };
	struct space *space = NULL;
	AUTO(buf_done) struct buf aside = { 0 };

	assert_int_equal(worker_new("test", &store.worker, &rig.err), 0);
	add_mapping(1, 8);

	const struct mapping *mapping = space_map(&pool, &space, record_at(rig.in.data, 0), 1);

	buf_printf(&aside, "%s.aside", mapping->file->path);
	assert_int_equal(rename(mapping->file->path, buf_text(&aside)), 0);
	for (uint32_t i = 1; i <= CFI_PROMPT_TRIES; i++)
		assert_int_equal(find_cfi(&store, PID - i, mapping), WALK_UNREADABLE);
	assert_int_equal(rename(buf_text(&aside), mapping->file->path), 0);
	assert_int_equal(find_cfi(&store, PID, mapping), WALK_UNREADABLE);
	store.walk_number += CFI_WALKS_BETWEEN_TRIES;
	assert_int_equal(find_cfi(&store, PID, mapping), WALK_GOES_ON);
	worker_free(store.worker);
	cfi_store_done(&store);
	space_release(&pool, &space);
}

UNIT(a_live_round_holds_the_horizon_back_rather_than_wait_for_a_file)
{
	open_unwinder(true, MIB, MIB);
	add_mapping(0, 8);
	add_sample(20);
	end_round(50);
	assert_int_equal(rig.horizon, 20);
	assert_int_equal(stage_segment(rig.stage, &rig.err), 0);
	expect_out("");
	await_worker();
	end_round(50);
	expect_out("20:10");
	assert_int_equal(rig.horizon, 50);
}

UNIT(under_pressure_unwinding_gives_way_and_is_then_cut_short_but_drops_nothing)
{
	uint64_t time = 0, seen = 0;

	open_unwinder(true, 100 * KIB, MIB);
	add_mapping(0, 8);
	add_sample(++time);
	end_round(time);
	await_worker();
	rig.filling = true;
	for (int round = 0; round < 20; round++) {
		for (int i = 0; i < 100; i++)
			add_sample(++time);
		end_round(time);
		assert_true(rig.horizon < time);
		assert_true(round > 1 || !ends(WALK_OVERLOAD));
	}
	flush();
	record_for_each(record, rig.out.data, rig.out.size)
		assert_int_equal(parse(unwind_stage_schema(rig.stage), record).origin.time, ++seen);
	assert_int_equal(seen, time);
	assert_true(ends(WALK_OVERLOAD) > 500 && ends(WALK_ROOT) > 500);
	assert_int_equal(ends(WALK_OVERLOAD) + ends(WALK_ROOT), time);
}

UNIT(a_backlog_under_pressure_keeps_only_the_top_of_new_stacks)
{
	uint64_t time = 0;

	open_unwinder(true, 800 * KIB, MIB);
	rig.leaf_words = 100;
	add_mapping(0, 120);
	add_sample_as(++time, PERF_SAMPLE_REGS_ABI_64, KIB);
	end_round(time);
	await_worker();
	for (int round = 0; round < 3; round++) {
		rig.filling = round == 0;
		for (int i = 0; i < 200; i++)
			add_sample_as(++time, PERF_SAMPLE_REGS_ABI_64, KIB);
		end_round(time);
		assert_int_equal(ends(WALK_OVERLOAD), round ? 200 : 0);
	}
	assert_int_equal(ends(WALK_ROOT), 401);
	record_for_each(record, rig.out.data, rig.out.size)
		assert_int_equal(record->misc, PERF_RECORD_MISC_KERNEL);
}

UNIT(what_is_still_borrowed_at_the_end_of_a_round_is_copied)
{
	open_unwinder(false, MIB, MIB);
	add_mapping(1, 8);
	add_sample(30);
	add_sample(10);
	add_sample(20);
	rig.lent = (struct iovec){ rig.in.data, rig.in.size };
	end_round(10);
	memset(rig.lent.iov_base, 0, rig.lent.iov_len);
	expect_out("10:10");
	flush();
	expect_out("20:10 30:10");
}

/* The mappings change among the samples that workers walk at one time. */
static void unwind_among_changes(size_t workers)
{
	uint64_t seed = 1, time = 0;

	rig.workers = workers;
	open_unwinder(false, 64 * MIB, MIB);
	for (int round = 0; round < 8; round++) {
		for (int i = 0; i < 1500; i++) {
			if (!time || !random_below(&seed, 400))
				add_mapping(++time, (uint8_t)(8 << random_below(&seed, 3)));
			rig.leaf_words = random_below(&seed, 40);
			add_sample_as(++time, i % 50 ? PERF_SAMPLE_REGS_ABI_64 : i / 50 % 2,
				      8 * random_below(&seed, 60));
		}
		end_round(time - 20);
	}
	flush();
	assert_int_equal(unwind_stage_stats(rig.stage)->workers, workers);
}

UNIT(workers_give_the_bytes_and_the_counts_that_one_thread_does)
{
	unwind_among_changes(1);

	struct unwind_stats alone = *unwind_stage_stats(rig.stage);
	AUTO(buf_done) struct buf expected = rig.out;

	rig.out = (struct buf){ 0 };
	rig.stage->ops->free(rig.stage);
	unwind_among_changes(4);
	assert_int_equal(rig.out.size, expected.size);
	assert_true(memcmp(rig.out.data, expected.data, expected.size) == 0);
	assert_memory_equal(unwind_stage_stats(rig.stage), &alone,
			    offsetof(struct unwind_stats, precise));
}

UNIT(a_round_that_workers_shared_ends_during_the_next)
{
	uint64_t time = 0;

	rig.workers = 2;
	open_unwinder(true, 64 * MIB, MIB);
	add_mapping(0, 8);
	add_sample(++time);
	end_round(time);
	await_worker();
	end_round(time);
	for (int round = 0; round < 3; round++) {
		uint64_t before = time;

		for (int i = 0; i < 200; i++)
			add_sample(++time);
		end_round(time);
		assert_int_equal(rig.horizon, before);
		assert_int_equal(rig.out.size, before * record_at(rig.out.data, 0)->size);
	}
	end_round(time);
	assert_int_equal(rig.horizon, time);
	assert_int_equal(rig.out.size, time * record_at(rig.out.data, 0)->size);
}

UNIT(workers_start_once_one_thread_has_fallen_behind)
{
	uint64_t time = 0;

	rig.workers = 0;
	open_unwinder(true, 64 * MIB, MIB);
	add_mapping(0, 8);
	add_sample(++time);
	end_round(time);
	await_worker();
	rig.filling = true;
	assert_int_equal(unwind_stage_stats(rig.stage)->workers, 1);
	for (int i = 0; i < 200; i++)
		add_sample(++time);
	end_round(time);
	end_round(time);
	assert_int_equal(unwind_stage_stats(rig.stage)->workers > 1, unwind_workers_allowed() > 1);
	flush();
	assert_int_equal(ends(WALK_ROOT), time);
}

UNIT(files_past_the_memory_cap_are_dropped_and_read_again)
{
	open_unwinder(false, MIB, 1);
	for (uint64_t i = 0; i < 4; i++) {
		add_mapping(10 * i + 1, i % 2 ? 32 : 8);
		add_sample(10 * i + 2);
	}
	flush();
	expect_out("2:10 12:4 22:10 32:4");
	assert_int_equal(unwind_stage_stats(rig.stage)->files->files_read, 4);
	assert_int_equal(unwind_stage_stats(rig.stage)->files->evictions, 3);
}

static void add_many_mappings(uint32_t pid, uint64_t count, uint64_t *time)
{
	for (uint64_t i = 0; i < count; i++) {
		struct mmap2_record record = { { PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER },
					       pid,
					       pid,
					       2 * BASE + 8 * KIB * i,
					       4 * KIB,
					       .prot = PROT_EXEC };

		record_add(&rig.in, rig.schema.events[0], &record, sizeof(record), "//anon",
			   &(struct record_origin){ pid, pid, .time = ++*time });
		if (i % 10000 == 0)
			end_round(*time);
	}
}

/* Together they overfill the task table. */
static void add_crowded_processes(uint64_t *time, bool they_exit)
{
	for (uint32_t pid = PID - 30; pid < PID; pid++) {
		struct task_record last = { { PERF_RECORD_EXIT }, pid, 1, pid, 1 };

		add_many_mappings(pid, 20000, time);
		if (they_exit)
			record_add(&rig.in, rig.schema.events[0], &last, sizeof(last), NULL,
				   &(struct record_origin){ pid, pid, .time = *time });
	}
}

UNIT(a_program_that_starts_after_the_table_was_full_gets_its_stacks)
{
	uint64_t time = 0;

	open_unwinder(false, 16 * MIB, MIB);
	for (int they_exit = 1; they_exit >= 0; they_exit--) {
		add_crowded_processes(&time, they_exit);
		add_mapping(++time, 8);
		add_sample(++time);
		end_round(time);
	}
	expect_out("600002:10 1200004:10");
}

UNIT(a_process_whose_mappings_were_dropped_has_that_for_its_reason)
{
	uint64_t time = 0;

	open_unwinder(false, 16 * MIB, MIB);
	add_mapping(++time, 8);
	add_many_mappings(PID, TASK_TABLE_CAP / 64, &time);
	add_sample(++time);
	flush();
	assert_int_equal(ends(WALK_MAPPINGS_DROPPED), 1);
	assert_int_equal(ends(WALK_UNMAPPED), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(trimming_keeps_the_order_and_all_but_the_padding),
		TEST(a_sample_that_goes_on_in_pieces_has_the_same_bytes),
		TEST(a_sample_that_is_drained_before_its_mapping_still_unwinds),
		TEST(a_later_mapping_does_not_change_an_earlier_sample),
		TEST(samples_that_cannot_be_walked_keep_what_they_have),
		TEST(a_sample_that_does_not_parse_is_an_error),
		TEST(a_file_that_many_processes_did_not_lead_to_is_still_read_through_a_later_one),
		TEST(a_live_round_holds_the_horizon_back_rather_than_wait_for_a_file),
		TEST(under_pressure_unwinding_gives_way_and_is_then_cut_short_but_drops_nothing),
		TEST(a_backlog_under_pressure_keeps_only_the_top_of_new_stacks),
		TEST(a_program_that_starts_after_the_table_was_full_gets_its_stacks),
		TEST(a_process_whose_mappings_were_dropped_has_that_for_its_reason),
		TEST(what_is_still_borrowed_at_the_end_of_a_round_is_copied),
		TEST(workers_give_the_bytes_and_the_counts_that_one_thread_does),
		TEST(a_round_that_workers_shared_ends_during_the_next),
		TEST(workers_start_once_one_thread_has_fallen_behind),
		TEST(files_past_the_memory_cap_are_dropped_and_read_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
