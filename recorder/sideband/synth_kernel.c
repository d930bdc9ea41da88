/* The kernel's side of synth.h: its text, modules, BPF programs and cgroups. */
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "common/shortage.h"
#include "recorder/sideband/synth.h"
#include "recorder/target/privilege.h"

#define BPF_FUNCTIONS_MAX 256 /* the verifier's limit for one program */

static void stream_close(FILE **stream)
{
	if (*stream)
		(void)fclose(*stream);
}

/* The kernel decides at open whether to show addresses. */
static FILE *open_with_addresses(const char *path)
{
	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);

	FILE *stream = fopen(path, "re");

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
	AUTO(stream_close) FILE *kallsyms = open_with_addresses("/proc/kallsyms");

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

void synth_modules(struct synth *synth)
{
	AUTO(stream_close) FILE *modules = open_with_addresses("/proc/modules");
	AUTO_FREE char *line = NULL;
	size_t capacity = 0;

	/* name size users dependents state 0xaddress */
	while (modules && getline(&line, &capacity, modules) > 0) {
		const char *address = strstr(line, " 0x");
		uint64_t start = address ? strtoull(address, NULL, 16) : 0;
		int length = (int)strcspn(line, " ");
		char name[128];

		(void)snprintf(name, sizeof(name), "[%.*s]", length, line);
		if (start)
			add_kernel_mapping(synth, start, strtoull(line + length, NULL, 10), 0,
					   name);
	}
}

static int bpf(int command, union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static int bpf_info(int fd, void *info, size_t size)
{
	return bpf(BPF_OBJ_GET_INFO_BY_FD,
		   &(union bpf_attr){ .info = { (uint32_t)fd, (uint32_t)size, (uintptr_t)info } });
}

static void read_btf(uint32_t id, struct buf *out)
{
	AUTO_CLOSE int fd = id ? bpf(BPF_BTF_GET_FD_BY_ID, &(union bpf_attr){ .btf_id = id }) : -1;
	struct bpf_btf_info info = { 0 };

	buf_clear(out);
	if (fd < 0 || bpf_info(fd, &info, sizeof(info)) < 0)
		return;
	info = (struct bpf_btf_info){ .btf = (uintptr_t)buf_extend(out, info.btf_size),
				      .btf_size = info.btf_size };
	if (bpf_info(fd, &info, sizeof(info)) < 0)
		buf_clear(out);
}

/* The words that follow a BTF type, or -1 for a kind newer than this code. */
static int btf_extra_words(const struct btf_type *type)
{
	/* By kind: words once, and words for each member. Old headers lack some of the names. */
	static const uint8_t words[20][2] = {
		[1] = { 1 },     [3] = { 3 },  [4] = { 0, 3 },  [5] = { 0, 3 }, [6] = { 0, 2 },
		[13] = { 0, 2 }, [14] = { 1 }, [15] = { 0, 3 }, [17] = { 1 },   [19] = { 0, 3 }
	};
	unsigned kind = type->info >> 24 & 0x1f;

	return kind < ARRAY_SIZE(words)
		       ? words[kind][0] + words[kind][1] * (int)BTF_INFO_VLEN(type->info)
		       : -1;
}

/* The name of a type in BTF that the kernel has verified, or NULL. */
static const char *btf_name(const struct buf *btf, uint32_t id)
{
	const struct btf_header *header = (const void *)btf->data;

	if (btf->size < sizeof(*header))
		return NULL;

	const uint8_t *body = btf->data + header->hdr_len, *at = body + header->type_off;

	while (at < body + header->type_off + header->type_len) {
		const struct btf_type *type = (const void *)at;
		int extra = btf_extra_words(type);

		if (!--id)
			return (const char *)body + header->str_off + type->name_off;
		if (extra < 0)
			break;
		at += sizeof(*type) + 4 * (size_t)extra;
	}
	return NULL;
}

static void add_bpf_program(struct synth *synth, int fd)
{
	uint64_t addresses[BPF_FUNCTIONS_MAX] = { 0 }, tags[BPF_FUNCTIONS_MAX] = { 0 };
	uint32_t lengths[BPF_FUNCTIONS_MAX] = { 0 };
	struct bpf_func_info functions[BPF_FUNCTIONS_MAX] = { 0 };
	struct bpf_prog_info info = {
		.nr_jited_ksyms = BPF_FUNCTIONS_MAX,
		.jited_ksyms = (uintptr_t)addresses,
		.nr_jited_func_lens = BPF_FUNCTIONS_MAX,
		.jited_func_lens = (uintptr_t)lengths,
		.nr_prog_tags = BPF_FUNCTIONS_MAX,
		.prog_tags = (uintptr_t)tags,
		.nr_func_info = BPF_FUNCTIONS_MAX,
		.func_info_rec_size = sizeof(functions[0]),
		.func_info = (uintptr_t)functions,
	};

	if (bpf_info(fd, &info, sizeof(info)) < 0)
		return;
	read_btf(info.btf_id, &synth->text);
	for (size_t i = 0; i < MIN(info.nr_jited_ksyms, BPF_FUNCTIONS_MAX) && addresses[i]; i++) {
		struct ksymbol_record record = { .header = { PERF_RECORD_KSYMBOL },
						 .address = addresses[i],
						 .length = lengths[i],
						 .kind = PERF_RECORD_KSYMBOL_TYPE_BPF };
		const char *function = btf_name(&synth->text, functions[i].type_id);
		char name[256];

		/* The name that kallsyms gives it. */
		if (!function)
			function = i ? "F" : info.name;
		(void)snprintf(name, sizeof(name), "bpf_prog_%016" PRIx64 "%s%s", be64toh(tags[i]),
			       *function ? "_" : "", function);
		record_add(&synth->out, synth->event, &record, sizeof(record), name, NULL);
	}
}

void synth_bpf_symbols(struct synth *synth)
{
	union bpf_attr walk = { 0 };

	for (; bpf(BPF_PROG_GET_NEXT_ID, &walk) == 0; walk.start_id = walk.next_id) {
		AUTO_CLOSE int fd =
			bpf(BPF_PROG_GET_FD_BY_ID, &(union bpf_attr){ .prog_id = walk.next_id });

		if (fd >= 0)
			add_bpf_program(synth, fd);
	}
}

/* The hierarchy that has the perf_event controller: its own in version 1, or the unified one. */
static bool find_cgroup_root(char root[static PATH_MAX])
{
	AUTO(stream_close) FILE *mounts = fopen("/proc/self/mounts", "re");
	struct mntent mount;
	char line[2 * PATH_MAX];

	if (!mounts)
		shortage_note(-errno);
	root[0] = '\0';
	while (mounts && getmntent_r(mounts, &mount, line, sizeof(line))) {
		bool own = !strcmp(mount.mnt_type, "cgroup") && hasmntopt(&mount, "perf_event");

		if (own || (!root[0] && !strcmp(mount.mnt_type, "cgroup2")))
			(void)snprintf(root, PATH_MAX, "%s", mount.mnt_dir);
	}
	return root[0];
}

static void add_cgroup(struct synth *synth, const char *path, const char *name)
{
	union {
		struct file_handle head;
		uint64_t words[2]; /* the second is the id */
	} handle = { .head.handle_bytes = sizeof(uint64_t) };
	int mount_id;

	if (name_to_handle_at(AT_FDCWD, path, &handle.head, &mount_id, 0) < 0)
		return;

	struct cgroup_record {
		struct perf_event_header header;
		uint64_t id;
	} record = { { PERF_RECORD_CGROUP }, handle.words[1] };

	record_add(&synth->out, synth->event, &record, sizeof(record), *name ? name : "/", NULL);
}

void synth_cgroups(struct synth *synth)
{
	char root[PATH_MAX];
	FTS *tree = find_cgroup_root(root)
			    ? fts_open((char *[]){ root, NULL },
				       FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL)
			    : NULL;

	if (!tree)
		return;
	for (const FTSENT *entry; (entry = fts_read(tree));)
		if (entry->fts_info == FTS_D)
			add_cgroup(synth, entry->fts_path, entry->fts_path + strlen(root));
	fts_close(tree);
}
