/* The stage that identifies mappings, fed from memory. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/record.h"
#include "recorder/images/elf_file.h"
#include "recorder/images/identify.h"
#include "recorder/images/image.h"
#include "unit.h"

#define PID 0x7ffffff0 /* above any that a host can have */
#define SELF "/proc/self/exe"

static struct {
	struct schema schema;
	struct stage *stage, sink;
	struct buf out;
	uint64_t horizon, now;
	struct error err;
} rig;

static int keep(struct stage *stage UNUSED, const void *data, size_t size, struct error *err UNUSED)
{
	record_for_each(record, data, size)
		assert_true(record_time(rig.schema.events[0], record) >= rig.horizon);
	buf_add(&rig.out, data, size);
	return 0;
}

static int note_round(struct stage *stage UNUSED, uint64_t horizon, struct error *err UNUSED)
{
	rig.horizon = horizon;
	return 0;
}

static void open_stage(struct identify_setup setup)
{
	static const struct stage_ops ops = { keep, note_round };
	union attr attr = { .perf = { .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
				      .sample_id_all = 1,
				      .use_clockid = 1,
				      .clockid = CLOCK_MONOTONIC } };

	memset(&rig, 0, sizeof(rig));
	rig.sink.ops = &ops;
	rig.now = clock_ns(CLOCK_MONOTONIC);
	assert_non_null(schema_add(&rig.schema, &attr, "made"));
	setup.schema = &rig.schema;
	assert_int_equal(identify_stage_new(&setup, &rig.stage, &rig.err), 0);
	rig.stage->next = &rig.sink;
}

static int tear_down(void **state UNUSED)
{
	stage_free_chain(rig.stage);
	schema_done(&rig.schema);
	buf_done(&rig.out);
	return 0;
}

/* A mapping of the test's own inode, under any path. */
static void feed(const char *path, uint16_t misc, uint64_t time)
{
	AUTO(buf_done) struct buf in = { 0 };
	struct stat status;

	assert_int_equal(stat(SELF, &status), 0);

	struct mmap2_record record = { .header = { PERF_RECORD_MMAP2,
						   PERF_RECORD_MISC_USER | misc },
				       .pid = PID,
				       .length = 4096,
				       .major = major(status.st_dev),
				       .minor = minor(status.st_dev),
				       .inode = status.st_ino,
				       .prot = PROT_EXEC };

	record_add(&in, rig.schema.events[0], &record, sizeof(record), path,
		   &(struct record_origin){ .time = time });
	assert_int_equal(stage_records(rig.stage, in.data, in.size, &rig.err), 0);
}

static struct build_id id_of_output(size_t index)
{
	record_for_each(record, rig.out.data, rig.out.size)
		if (!index--)
			return image_ref_of_record((const void *)record).id;
	fail();
	return build_id_unknown;
}

UNIT(a_mapping_holds_the_horizon_until_it_has_its_id)
{
	AUTO_CLOSE int self = open(SELF, O_RDONLY | O_CLOEXEC);
	struct build_id own, id;

	open_stage((struct identify_setup){ .opens_files = true });
	if (elf_build_id(self, &own) < 0)
		skip();
	feed(SELF, 0, rig.now);
	feed("/no/such/file", 0, rig.now + 1);
	assert_int_equal(stage_round(rig.stage, rig.now + 100, &rig.err), 0);
	assert_int_equal(rig.out.size, 0);
	assert_int_equal(stage_flush(rig.stage, &rig.err), 0);
	id = id_of_output(0);
	assert_true(build_id_equal(&id, &own));
	id = id_of_output(1);
	assert_true(build_id_equal(&id, &build_id_unknown));
	assert_int_equal(identify_stage_catch_up(rig.stage, &rig.err), 0);
	assert_int_equal(rig.horizon, rig.now + 100);
}

UNIT(a_flag_that_was_not_asked_for_is_taken_off)
{
	open_stage((struct identify_setup){ 0 });
	feed(SELF, PERF_RECORD_MISC_MMAP_BUILD_ID, rig.now);
	assert_true(rig.out.size > 0);
	assert_int_equal(record_at(rig.out.data, 0)->misc, PERF_RECORD_MISC_USER);
}

UNIT(the_kernels_ids_and_memory_pass_at_once)
{
	open_stage((struct identify_setup){ .kernel_asked = true, .opens_files = true });
	feed(SELF, PERF_RECORD_MISC_MMAP_BUILD_ID, rig.now);
	feed("//anon", 0, rig.now);
	feed("/memfd:jit (deleted)", 0, rig.now);
	assert_int_equal(stage_round(rig.stage, rig.now + 100, &rig.err), 0);
	assert_int_equal(rig.horizon, rig.now + 100);
	assert_int_equal(record_at(rig.out.data, 0)->misc,
			 PERF_RECORD_MISC_USER | PERF_RECORD_MISC_MMAP_BUILD_ID);
	assert_int_equal(id_of_output(2).size, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(a_mapping_holds_the_horizon_until_it_has_its_id,
					  tear_down),
		cmocka_unit_test_teardown(a_flag_that_was_not_asked_for_is_taken_off, tear_down),
		cmocka_unit_test_teardown(the_kernels_ids_and_memory_pass_at_once, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
