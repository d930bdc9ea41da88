/* The kernel's side of synth.h: its text, modules and cgroups. */
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/shortage.h"
#include "recorder/host/privilege.h"
#include "recorder/host/target.h"
#include "recorder/tasks/synth.h"

static void stream_close(FILE **stream)
{
	if (*stream)
		(void)fclose(*stream);
}

/* The kernel decides at open whether to show addresses. */
static FILE *open_kallsyms(void)
{
	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);

	FILE *stream = fopen("/proc/kallsyms", "re");

	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	if (!stream)
		shortage_note(-errno);
	return stream;
}

/* Reads on in kallsyms for at most `lines`. Returns the symbol's address, or 0. */
static uint64_t find_symbol(FILE *kallsyms, const char *name, size_t lines)
{
	size_t length = strlen(name);
	char line[1024];

	while (lines-- && fgets(line, sizeof(line), kallsyms)) {
		char *rest;
		uint64_t address = strtoull(line, &rest, 16);

		if (strlen(rest) == length + 4 && !memcmp(rest + 3, name, length))
			return address;
		/* Old kernels list per-CPU offsets first, in any number. */
		lines += rest[0] && (rest[1] == 'A' || rest[1] == 'a');
	}
	return 0;
}

/* The kernel formats kallsyms line by line, and _etext is 50 ms down, so that comes last. */
static uint64_t find_text_end(FILE *kallsyms, uint64_t start)
{
#ifdef __x86_64__
	/* Nothing else is mapped between the image and the area for modules and BPF, which is at
	 * 0xffffffffa0000000 without KASLR. Readers cut the range to the symbols that they find. */
	(void)kallsyms;
	return MIN(start + 256 * MIB, UINT64_C(0xffffffffc0000000));
#else
	AUTO(stream_close) FILE *iomem = fopen("/proc/iomem", "re");
	char line[256];

	while (iomem && fgets(line, sizeof(line), iomem)) {
		char *rest;
		uint64_t first = strtoull(line, &rest, 16), last = strtoull(rest + 1, NULL, 16);

		/* The range leaves out a header of up to 64 KiB. */
		if (strstr(line, ": Kernel code") && last > first)
			return start + (last + 1 - first) + 64 * KIB;
	}
	return MAX(find_symbol(kallsyms, "_etext", SIZE_MAX / 2), start);
#endif
}

struct kernel_text kernel_text_find(void)
{
	static const char *const symbols[] = { "_text", "_stext" };
	AUTO(stream_close) FILE *kallsyms = open_kallsyms();

	for (size_t i = 0; kallsyms && i < ARRAY_SIZE(symbols); i++) {
		uint64_t start = find_symbol(kallsyms, symbols[i], 2000);

		if (start)
			return (struct kernel_text){ symbols[i], start,
						     find_text_end(kallsyms, start) - start };
		if (fseek(kallsyms, 0, SEEK_SET) < 0)
			break;
	}
	return (struct kernel_text){ .symbol = symbols[0] };
}

static void add_kernel_mapping(struct synth *synth, uint64_t start, uint64_t length,
			       uint64_t offset, const char *name)
{
	struct mmap_record record = { .header = { PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL },
				      .pid = UINT32_MAX,
				      .start = start,
				      .length = length,
				      .offset = offset };

	record_add(&synth->out, synth->event, &record, sizeof(record), name, NULL);
}

void synth_kernel_text(struct synth *synth, const struct kernel_text *text)
{
	char name[64];

	(void)snprintf(name, sizeof(name), "[kernel.kallsyms]%s", text->symbol);
	add_kernel_mapping(synth, text->start, text->length, text->start, name);
}

void synth_modules(struct synth *synth, const struct modules *modules)
{
	for (size_t i = 0; i < modules->count; i++)
		add_kernel_mapping(synth, modules->items[i].start, modules->items[i].size, 0,
				   modules->items[i].path);
}

static void add_cgroup(struct synth *synth, const char *path, const char *name)
{
	union {
		struct file_handle head;
		uint64_t words[2]; /* the second is the id */
	} handle = { .head.handle_bytes = sizeof(uint64_t) };
	int mount_id;

	/* Some containers' seccomp profiles refuse the call. The inode number is the same id. */
	if (name_to_handle_at(AT_FDCWD, path, &handle.head, &mount_id, 0) < 0) {
		struct stat status;

		if (stat(path, &status) < 0)
			return;
		handle.words[1] = status.st_ino;
	}

	struct cgroup_record {
		struct perf_event_header header;
		uint64_t id;
	} record = { { PERF_RECORD_CGROUP }, handle.words[1] };

	record_add(&synth->out, synth->event, &record, sizeof(record), *name ? name : "/", NULL);
}

void synth_cgroups(struct synth *synth)
{
	AUTO(buf_done) struct buf root = { 0 };

	if (shortage_note(target_find_cgroup_root(&root)) < 0 || !root.size)
		return;

	FTS *tree = fts_open((char *[]){ (char *)buf_text(&root), NULL },
			     FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);

	if (!tree) {
		shortage_note(-errno);
		return;
	}
	for (const FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_D)
			add_cgroup(synth, entry->fts_path, entry->fts_path + root.size);
		else if (entry->fts_info == FTS_DNR)
			shortage_note(-entry->fts_errno);
	shortage_note(-errno); /* fts_read() leaves 0 at the end */
	fts_close(tree);
}
