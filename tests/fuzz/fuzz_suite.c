/* Any bytes as a suite, and as a file of Valgrind's counts. */
#include <stdio.h>
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/commands/gate/dump_file.h"
#include "recorder/commands/gate/dump_stacks.h"
#include "recorder/commands/gate/suite.h"

static int take(void *stacks, const struct dump_cost *cost, struct error *err UNUSED)
{
	return dump_stacks_add(stacks, cost);
}

static void read_as_dump(const char *path)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(places_done) struct places places = { &labels };
	AUTO(dump_stacks_done) struct dump_stacks stacks = { &places };
	AUTO(profile_event_done) struct profile_event event = { 0 };
	struct dump_summary summary;
	struct error err;
	FILE *file = fopen(path, "re");

	if (!file)
		abort();
	if (dump_file_read(file, take, &stacks, &summary, &err) == 0)
		dump_stacks_finish(&stacks, &event);
	fclose(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);
	AUTO(suite_done) struct suite suite = { 0 };
	char path[32], name[] = "gate";
	struct error err;

	if (fd < 0 || file_write(fd, data, size) < 0)
		abort();
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	suite_load(&suite, path, 1, (char *[]){ name, NULL }, &err);
	read_as_dump(path);
	return 0;
}
