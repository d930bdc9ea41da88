/* The table of a live capture's images. */
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "recorder/images/elf_file.h"
#include "recorder/images/image_table.h"
#include "unit.h"

#define WAIT_MS 60000

struct slow_copy {
	struct job job;
	int release;
};

static void wait_for_release(struct job *job)
{
	poll(&(struct pollfd){ CONTAINER_OF(job, struct slow_copy, job)->release, POLLIN }, 1,
	     WAIT_MS);
}

static void do_nothing(struct job *job UNUSED)
{
}

UNIT(a_containers_file_is_not_held_open_behind_the_hosts_copies)
{
	struct slow_copy slow = { { wait_for_release, do_nothing }, eventfd(0, EFD_CLOEXEC) };
	struct image_ref ref = { "/only/in/a/container", .pid = (uint32_t)getpid() };
	AUTO_CLOSE int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	struct image_table table = { 0 };
	struct error err;

	if (elf_build_id(self, &ref.id) < 0)
		skip();
	assert_int_equal(image_table_init(&table, scratch_folder(), GIB, false, &err), 0);
	worker_submit(table.copiers[0], &slow.job);

	struct image *image = image_table_get(&table, &ref);

	image->is_new = true;
	image_table_read(&table, image, &ref, true);
	assert_true(worker_wait(table.reader, WAIT_MS));
	for (size_t i = 1; i < IMAGE_COPIERS; i++)
		assert_true(worker_wait(table.copiers[i], WAIT_MS));
	assert_int_equal(table.stats.cached, 1);
	assert_int_equal(eventfd_write(slow.release, 1), 0);
	assert_true(worker_wait(table.copiers[0], WAIT_MS));
	image_table_done(&table);
	close(slow.release);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_containers_file_is_not_held_open_behind_the_hosts_copies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
