/* The symbols of the BPF programs that are loaded already, for synth.h. */
#include <inttypes.h>
#include <linux/bpf.h>
#include <linux/btf.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "recorder/tasks/synth.h"

#define BPF_FUNCTIONS_MAX 256 /* the verifier's limit for one program */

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

/* All that is wanted of BTF is the name of a function. libbpf's btf__type_by_id() would replace
 * these two functions, but loading it takes 0.4 ms, and a host without it would get names cut to 15
 * bytes. The kernel has verified what they read. */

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
