/* Any bytes as a capture through every view of a profile, and as an ELF image. */
#include <stdio.h>
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/cli/say.h"
#include "recorder/profile/demangle.h"
#include "recorder/profile/difference.h"
#include "recorder/profile/gather.h"
#include "recorder/symbols/elf_symbols.h"

static void show(const struct view *view)
{
	AUTO(buf_done) struct buf out = { 0 };
	json_auto_t *document = view_as_json(view);

	view_table(view, &out);
	for (size_t i = 0; i < MIN(view->profile->event_count, 2); i++) {
		struct event_pair pair = pair_event(view, view->profile->events[i]);

		view_folded(&pair, &out);
		view_flame_graph(&pair, &out);
		view_pprof(view->profile, pair.now, (struct pprof_limits){ 4, 4 * KIB }, &out);
	}
	if (!document || out.failed)
		abort();
}

static void read_as_capture(int fd, size_t choice)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(profile_done) struct profile profile = { &labels };
	AUTO(resolver_done) struct resolver resolver = { 0 };
	struct view view = { &profile, choice % 3 ? NULL : &profile, .by = choice % BY_COUNT };
	struct error err;
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	resolver_init(&resolver, &labels, "");
	if (gather(&profile, path, &(struct sample_choice){ view.by, .with_tags = choice % 2 },
		   &resolver, &err) == 0)
		show(&view);
}

static void read_as_image(int fd)
{
	AUTO(buf_done) struct buf name = { 0 };
	struct symbols symbols = { 0 };

	elf_symbols_read(&symbols, fd, &(struct image_ref){ "image" });
	for (size_t i = 0; i < symbols.count; i++)
		demangle(&name, symbols_find(&symbols, symbols.items[i].start) ?: "");
	symbols_done(&symbols);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);

	say_set_level(SAY_QUIET);
	if (fd < 0 || file_write_at(fd, data, size, 0) < 0)
		abort();
	read_as_capture(fd, size / 8);
	read_as_image(fd);
	return 0;
}
