#include "recorder/images/locate.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

#define DEBUG_ROOT "/usr/lib/debug"

struct build_id identity_build_id(const union file_identity *identity)
{
	struct build_id id = { MIN(identity->build_id_size, BUILD_ID_SIZE_MAX) };

	memcpy(id.bytes, identity->build_id, id.size);
	return id;
}

const char *locate_in_cache(struct buf *out, const char *cache, const struct build_id *id,
			    const char *name)
{
	struct build_id_text hex = build_id_format(id);

	buf_clear(out);
	if (cache && id->size)
		buf_printf(out, "%s/.build-id/%.2s/%s/%s", cache, hex.text, hex.text + 2, name);
	return buf_text(out);
}

static int open_by_id(const char *path, const struct build_id *id)
{
	struct image_place place = { .identity.build_id_size = id->size, .by_build_id = true };

	memcpy(place.identity.build_id, id->bytes, id->size);
	return *path ? image_open(&place, path) : -ENOENT;
}

static int open_own_vdso(const struct build_id *wanted, bool same_kernel)
{
	AUTO_CLOSE int fd = elf_open_vdso();
	struct build_id own = { 0 };

	TRY(fd);
	elf_build_id(fd, &own);
	if (wanted->size ? memcmp(own.bytes, wanted->bytes, sizeof(own.bytes)) != 0 : !same_kernel)
		return -ESTALE;
	return fd_take(&fd);
}

int locate_image(const char *path, const struct image_place *place, bool same_kernel,
		 const char *cache)
{
	AUTO(buf_done) struct buf name = { 0 };
	struct build_id id =
		place->by_build_id ? identity_build_id(&place->identity) : (struct build_id){ 0 };
	bool is_vdso = !strcmp(path, VDSO_NAME);
	/* The cache is first, since the file in place may have been stripped since. */
	int fd = open_by_id(locate_in_cache(&name, cache, &id, is_vdso ? "vdso" : "elf"), &id);

	if (fd >= 0)
		return fd;
	return is_vdso ? open_own_vdso(&id, same_kernel) : image_open(place, path);
}

static int open_by_checksum(const char *path, uint32_t checksum)
{
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
		return -ENOENT;

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	uint8_t chunk[16 * KIB];
	uLong sum = 0;

	if (fd < 0)
		return -errno;
	for (ssize_t size; (size = read(fd, chunk, sizeof(chunk))) > 0;)
		sum = crc32(sum, chunk, (uInt)size);
	return sum == checksum ? fd_take(&fd) : -ESTALE;
}

static int follow_link(const char *path, const struct build_id *id, struct debug_link link)
{
	static const char *const places[][2] = { { "", "" },
						 { "", ".debug/" },
						 { DEBUG_ROOT, "" } };
	const char *slash = strrchr(path, '/');
	int fd = -ENOENT;

	for (size_t i = 0; link.name && slash && fd < 0 && i < ARRAY_SIZE(places); i++) {
		AUTO(buf_done) struct buf name = { 0 };

		buf_printf(&name, "%s%.*s/%s%s", places[i][0], (int)(slash - path), path,
			   places[i][1], link.name);
		/* A debug file may have the name of its image, and they share the id. */
		if (!strcmp(buf_text(&name), path))
			continue;
		fd = id->size ? open_by_id(buf_text(&name), id)
			      : open_by_checksum(buf_text(&name), link.checksum);
	}
	return fd;
}

int locate_debug_file(const char *path, const struct build_id *id, struct debug_link link,
		      const char *cache)
{
	AUTO(buf_done) struct buf name = { 0 };
	struct build_id_text hex = build_id_format(id);
	int fd = open_by_id(locate_in_cache(&name, cache, id, "debug"), id);

	if (fd < 0 && id->size) {
		buf_clear(&name);
		buf_printf(&name, DEBUG_ROOT "/.build-id/%.2s/%s.debug", hex.text, hex.text + 2);
		fd = open_by_id(buf_text(&name), id);
	}
	return fd >= 0 ? fd : follow_link(path, id, link);
}
