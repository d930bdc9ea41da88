/* The writer, with random amounts of data between random checkpoints, read back by the reader. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/reader.h"
#include "common/spare.h"
#include "unit.h"
#include "writer/writer.h"

#define SEEDS 12
#define STEPS 14

struct rig {
	uint64_t seed;
	struct schema schema;
	struct features features;
	struct loop *loop;
	struct writer *writer;
	int fd;
	struct buf handed; /* every sample so far */
	uint64_t time;
	struct error err;
};

static void rig_open(struct rig *rig, uint64_t seed, const struct writer_options *options)
{
	union attr attr = { .perf = { .size = ATTR_SIZE_PORTABLE,
				      .sample_id_all = 1,
				      .sample_period = 1,
				      .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN } };
	char path[4096];

	*rig = (struct rig){ .seed = seed };
	assert_non_null(schema_add(&rig->schema, &attr, "made-up"));
	features_set_string(&rig->features, FEATURE_HOSTNAME, "host");
	snprintf(path, sizeof(path), "%s/writer.data", scratch_folder());
	rig->fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	assert_true(rig->fd >= 0);
	assert_int_equal(loop_new(seed % 2 ? LOOP_SYNC : LOOP_AUTO, &rig->loop, &rig->err), 0);
	assert_int_equal(writer_new(rig->loop, &rig->schema, &rig->features, options, &rig->writer,
				    &rig->err),
			 0);
	assert_int_equal(writer_attach(rig->writer, rig->fd, path, &rig->err), 0);
}

static void rig_close(struct rig *rig)
{
	writer_free(rig->writer);
	loop_free(rig->loop);
	fd_close(&rig->fd);
	buf_done(&rig->handed);
	features_done(&rig->features);
	schema_done(&rig->schema);
}

/* Samples of any size up to the largest, which do not compress. */
static void hand_over(struct rig *rig, size_t bytes)
{
	size_t start = rig->handed.size;

	while (rig->handed.size - start < bytes) {
		uint64_t words = random_below(&rig->seed, bytes > MIB ? 8189 : 40);
		struct perf_event_header header = { PERF_RECORD_SAMPLE, 0,
						    (uint16_t)(8 * (3 + words)) };
		uint64_t *sample = buf_extend(&rig->handed, header.size);

		memcpy(sample, &header, sizeof(header));
		sample[1] = ++rig->time;
		sample[2] = words;
		for (uint64_t i = 0; i < words; i++)
			sample[3 + i] = hash_mix(rig->time << 16 | i);
	}
	assert_int_equal(stage_records(writer_stage(rig->writer),
				       record_at(rig->handed.data, start), rig->handed.size - start,
				       &rig->err),
			 0);
	assert_int_equal(stage_round(writer_stage(rig->writer), rig->time, &rig->err), 0);
}

static void settle(struct rig *rig)
{
	while (writer_is_checkpointing(rig->writer) || writer_is_writing(rig->writer))
		assert_int_equal(loop_wait(rig->loop, LOOP_FOREVER, &rig->err), 0);
}

/* Checks that the file holds a prefix of what was handed over, and returns its size. */
static size_t read_back(struct rig *rig, bool finished)
{
	AUTO(reader_release) struct reader *reader = NULL;
	struct reader_batch batch;
	size_t at = 0;
	int rc;

	lseek(rig->fd, 0, SEEK_SET);
	assert_int_equal(reader_open_fd(rig->fd, "written", 0, &reader, &rig->err), 0);
	while ((rc = reader_next(reader, &batch, &rig->err)) > 0) {
		assert_true(at + batch.size <= rig->handed.size);
		assert_true(!batch.size ||
			    memcmp(batch.data, rig->handed.data + at, batch.size) == 0);
		at += batch.size;
	}
	assert_int_equal(rc, 0);
	assert_string_equal(features_string(&reader_capture(reader)->features, FEATURE_HOSTNAME),
			    "host");
	if (finished)
		assert_int_equal(reader_capture(reader)->trailing_bytes, 0);
	return at;
}

static uint64_t finish(struct rig *rig)
{
	struct stat status;

	assert_int_equal(writer_finish(rig->writer, &rig->err), 0);
	assert_int_equal(writer_wait(rig->writer, &rig->err), 0);
	assert_int_equal(fstat(rig->fd, &status), 0);
	assert_int_equal(status.st_size, writer_size(rig->writer));
	return (uint64_t)status.st_size;
}

static void hand_over_some(struct rig *rig)
{
	static const size_t scales[] = { 64, 64, 4 * KIB, 4 * KIB, 64 * KIB, 600 * KIB, 3 * MIB };

	hand_over(rig, 1 + random_below(&rig->seed,
					scales[random_below(&rig->seed, ARRAY_SIZE(scales))]));
}

UNIT(the_file_always_holds_its_last_checkpoint)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		struct rig rig;

		rig_open(&rig, seed, &(struct writer_options){ .compression = seed % 3 == 2 });
		for (int step = 0; step < STEPS; step++) {
			size_t promised = rig.handed.size;

			/* Features that grow and shrink move the part of the file that is held
			 * back. */
			buf_add_zeros(features_begin(&rig.features, FEATURE_CACHE),
				      random_below(&rig.seed, step % 4 ? 300 : 50000));
			assert_int_equal(writer_checkpoint(rig.writer, &rig.err), 0);
			hand_over_some(&rig);
			settle(&rig);
			assert_int_equal(read_back(&rig, false), promised);
		}
		finish(&rig);
		assert_int_equal(read_back(&rig, true), rig.handed.size);
		rig_close(&rig);
	}
}

UNIT(a_maximum_size_is_nearly_reached_and_never_passed)
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		uint64_t limit = 1 * MIB + seed * 77777;
		struct rig rig;

		rig_open(&rig, seed,
			 &(struct writer_options){ .compression = seed % 3 == 2,
						   .max_size = limit });
		while (!writer_fullness(rig.writer)) {
			hand_over_some(&rig);
			assert_int_equal(writer_checkpoint(rig.writer, &rig.err), 0);
			settle(&rig);
			assert_true((uint64_t)lseek(rig.fd, 0, SEEK_END) <= limit);
		}
		assert_in_range(finish(&rig), limit * 8 / 10, limit);

		const struct tally_row *written =
			&writer_tally(rig.writer)->types[PERF_RECORD_SAMPLE];

		assert_int_equal(read_back(&rig, true), written->bytes);
		assert_int_equal(written->count + writer_samples_left_out(rig.writer), rig.time);
		rig_close(&rig);
	}
}

static void assert_section(const struct features *features, const struct buf *wanted)
{
	struct feature_cursor section = appendix_cursor(features, APPENDIX_SYMBOLS);

	assert_int_equal(section.left, wanted->size);
	assert_true(!section.left || memcmp(section.at, wanted->data, section.left) == 0);
}

/* It grows and shrinks past a record's size, and the spare has it too. */
UNIT(the_appendix_is_read_as_it_was_last_written)
{
	for (uint64_t seed = 0; seed < 6; seed++) {
		struct writer_options options = { .pipe = seed >= 3, .compression = seed % 3 == 2 };
		struct rig rig;

		rig_open(&rig, seed, &options);
		for (int step = 0; step <= 4; step++) {
			AUTO(reader_release) struct reader *reader = NULL;
			AUTO(features_done) struct features spared = { 0 };
			struct buf *body = appendix_begin(&rig.features, APPENDIX_SYMBOLS);
			struct stage end = { &(struct stage_ops){ 0 } };
			struct spare spare;

			for (uint64_t n = 1 + random_below(&rig.seed, step % 2 ? 9 : 40000); n; n--)
				buf_printf(body, "%u", (unsigned)random_below(&rig.seed, 100000));
			hand_over(&rig, 2 * KIB);
			if (step == 4)
				finish(&rig);
			else
				assert_int_equal(writer_checkpoint(rig.writer, &rig.err), 0);
			if (options.pipe && step < 4)
				continue;
			settle(&rig);
			lseek(rig.fd, 0, SEEK_SET);
			assert_int_equal(reader_open_fd(rig.fd, "it", 0, &reader, &rig.err), 0);
			assert_int_equal(reader_run(reader, &end, &rig.err), 0);

			const struct capture *capture = reader_capture(reader);

			assert_int_equal(capture->appendix, APPENDIX_WHOLE);
			assert_section(&capture->features, body);
			if (step == 4)
				continue;
			assert_int_equal(spare_find(rig.fd, capture->size - capture->trailing_bytes,
						    capture->size, &spare),
					 1);
			assert_int_equal(spare_load(rig.fd, &spare, capture->size, &spared), 0);
			assert_section(&spared, body);
		}
		rig_close(&rig);
	}
}

UNIT(a_marker_waits_for_the_horizon)
{
	struct rig rig;

	rig_open(&rig, 0, &(struct writer_options){ 0 });
	hand_over(&rig, 100 * KIB);

	const struct tally_row *markers = &writer_tally(rig.writer)->types[RECORD_FINISHED_ROUND];
	struct stage *stage = writer_stage(rig.writer);

	assert_int_equal(markers->count, 1);
	assert_int_equal(stage_records(stage, rig.handed.data, rig.handed.size, &rig.err), 0);
	assert_int_equal(stage_round(stage, rig.time - 1, &rig.err), 0);
	assert_int_equal(markers->count, 1);
	assert_int_equal(stage_round(stage, rig.time, &rig.err), 0);
	assert_int_equal(markers->count, 2);
	rig_close(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_file_always_holds_its_last_checkpoint),
		cmocka_unit_test(a_maximum_size_is_nearly_reached_and_never_passed),
		cmocka_unit_test(the_appendix_is_read_as_it_was_last_written),
		cmocka_unit_test(a_marker_waits_for_the_horizon),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
