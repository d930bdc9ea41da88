/* Any bytes as a capture through every view of a profile, and as an ELF image. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/file.h"
#include "fuzz.h"
#include "recorder/cli/say.h"
#include "recorder/profile/demangle.h"
#include "recorder/profile/gather.h"
#include "recorder/profile/narrow.h"
#include "recorder/profile/short_name.h"
#include "recorder/profile/slices.h"
#include "recorder/symbols/elf_symbols.h"

static void show(const struct view *view)
{
	AUTO(buf_done) struct buf out = { 0 };
	AUTO_CLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	AUTO(stream_done) struct stream stream = { nowhere };
	json_auto_t *document = view_as_json(view);

	view_table(view, &out);
	for (size_t i = 0; i < MIN(view->profile->event_count, 2); i++) {
		struct event_pair pair = pair_event(view, view->profile->events[i]);

		view_folded(&pair, &stream);
		view_speedscope(&pair, &stream);
		view_flame_graph(&pair, &out);
		view_pprof(view->profile, pair.now, (struct pprof_limits){ 4, 4 * KIB }, &out);
	}
	if (!document || out.failed || stream.text.failed)
		abort();
}

static void read_as_capture(int fd, size_t choice)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(profile_done) struct profile profile = { &labels };
	AUTO(resolver_done) struct resolver resolver = { 0 };
	struct view view = { &profile, choice % 3 ? NULL : &profile, .by = choice % BY_COUNT,
			     .short_names = CHOICE_YES };
	struct sample_choice samples = { view.by, .with_tags = choice % 2, .wall = choice % 13 == 0,
					 .history = HISTORY_THREADS };
	struct narrowing narrowing = { .callers = choice % 7 ? NULL : "*",
				       .no_native = true,
				       .merge_threads = true };
	struct error err;
	char path[32];

	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	resolver_init(&resolver, &labels, "");
	if (gather(&profile, path, &samples, &resolver, &err) < 0 ||
	    narrow_profile(&profile, NULL, &narrowing, &err) < 0)
		return;
	view.slice = slice_width(&profile, 0);
	for (view.form = FORM_ROWS; view.form <= (view.base ? FORM_CALLEES : FORM_TIMELINE);
	     view.form++)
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

	AUTO_FREE char *name = strndup((const char *)data, size);
	AUTO(buf_done) struct buf brief = { 0 };

	for (enum name_length length = 0; name && length < NAME_WHOLE; length++)
		short_name(&brief, name, length);
	return 0;
}
