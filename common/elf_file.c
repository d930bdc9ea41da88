#include "common/elf_file.h"

#include <gelf.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "common/file.h"

#define NOTES_SIZE_MAX (64 * KIB)
#define HEADERS_MAX 1024
#define MISC_BUILD_ID_SIZE 0x8000

struct build_id_text build_id_format(const struct build_id *id)
{
	static const char digits[] = "0123456789abcdef";
	struct build_id_text result = { 0 };

	for (size_t i = 0; i < id->size; i++) {
		result.text[2 * i] = digits[id->bytes[i] >> 4];
		result.text[2 * i + 1] = digits[id->bytes[i] & 15];
	}
	return result;
}

/* libelf walks notes only inside an ELF file, and the kernel shows its own bare. */
static bool find_in_notes(const uint8_t *notes, size_t size, size_t alignment, struct build_id *ret)
{
	for (size_t at = 0; at + sizeof(Elf32_Nhdr) <= size;) {
		Elf32_Nhdr note;

		memcpy(&note, notes + at, sizeof(note));

		size_t name = at + sizeof(note), body = align_up(name + note.n_namesz, alignment);

		if (body + note.n_descsz > size)
			break;
		if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz && note.n_namesz == 4 &&
		    !memcmp(notes + name, "GNU", 4)) {
			*ret = (struct build_id){ (uint8_t)MIN(note.n_descsz, BUILD_ID_SIZE_MAX) };
			memcpy(ret->bytes, notes + body, ret->size);
			return true;
		}
		at = align_up(body + note.n_descsz, alignment);
	}
	return false;
}

static bool find_at(Elf *elf, uint64_t offset, uint64_t size, uint64_t alignment,
		    struct build_id *ret)
{
	const Elf_Data *data =
		elf_getdata_rawchunk(elf, (int64_t)offset, MIN(size, NOTES_SIZE_MAX), ELF_T_BYTE);

	return data && data->d_buf &&
	       find_in_notes(data->d_buf, data->d_size, alignment == 8 ? 8 : 4, ret);
}

static bool find_in_file(Elf *elf, struct build_id *ret)
{
	GElf_Phdr segment;
	GElf_Shdr section;

	/* Segments come first: they lie in the first page, which is in memory already. */
	for (int i = 0; i < HEADERS_MAX && gelf_getphdr(elf, i, &segment); i++)
		if (segment.p_type == PT_NOTE &&
		    find_at(elf, segment.p_offset, segment.p_filesz, segment.p_align, ret))
			return true;
	for (size_t i = 1; i < HEADERS_MAX && gelf_getshdr(elf_getscn(elf, i), &section); i++)
		if (section.sh_type == SHT_NOTE &&
		    find_at(elf, section.sh_offset, section.sh_size, section.sh_addralign, ret))
			return true;
	return false;
}

static void start_libelf(void)
{
	elf_version(EV_CURRENT);
}

int elf_build_id(int fd, struct build_id *ret)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_libelf);

	/* Not mapped: a file that is cut short meanwhile would raise SIGBUS. */
	Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
	int rc = -ENOEXEC;

	if (elf && elf_kind(elf) == ELF_K_ELF)
		rc = find_in_file(elf, ret) ? 0 : -ENODATA;
	elf_end(elf);
	return rc;
}

int elf_kernel_build_id(struct build_id *ret)
{
	AUTO(buf_done) struct buf notes = { 0 };

	TRY(file_read(&notes, "/sys/kernel/notes"));
	return find_in_notes(notes.data, notes.size, 4, ret) ? 0 : -ENODATA;
}

int elf_open_vdso(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes it as a number */
	const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);

	if (!header)
		return -ENOENT;

	AUTO_CLOSE int fd = memfd_create("vdso", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;
	/* The kernel maps the whole file, and the section headers end it. */
	TRY(file_write_at(fd, header,
			  header->e_shoff + (size_t)header->e_shnum * header->e_shentsize, 0));
	return fd_take(&fd);
}

void build_id_add_entry(struct buf *out, const struct build_id *id, const char *path, bool kernel,
			bool as_record)
{
	struct {
		struct perf_event_header header;
		int32_t pid;
		uint8_t bytes[BUILD_ID_SIZE_MAX], size, reserved[3];
	} entry = { .pid = -1, .size = id->size };
	size_t length = strlen(path), size = sizeof(entry) + align_up(length + 1, 8);

	/* In the feature the path is padded; in a stream the record must be. */
	if (as_record)
		size = align_up(size, 8);
	entry.header = (struct perf_event_header){
		as_record ? RECORD_HEADER_BUILD_ID : 0,
		MISC_BUILD_ID_SIZE | (kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER),
		(uint16_t)size
	};
	memcpy(entry.bytes, id->bytes, id->size);
	buf_add(out, &entry, sizeof(entry));
	buf_add(out, path, length);
	buf_add_zeros(out, size - sizeof(entry) - length);
}
