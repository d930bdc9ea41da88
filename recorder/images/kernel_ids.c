#include "recorder/images/kernel_ids.h"

#include <fcntl.h>

#include "recorder/host/privilege.h"
#include "recorder/images/elf_file.h"

/* The kernel takes 50 ms to list its symbols. A shorter capture than this leaves the copy to a
 * later one; until the next boot readers find the same symbols in /proc. */
#define KALLSYMS_AFTER_NS (250 * NS_PER_MS)

static int take_vmlinux(struct kernel_ids *ids, const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct build_id id;

	if (fd < 0)
		return error_set(err, errno, "--vmlinux: cannot open %s", path);
	if (elf_build_id(fd, &id) < 0 || (ids->kernel.size && !build_id_equal(&id, &ids->kernel))) {
		int rc = error_usage(err, "--vmlinux: %s is not the running kernel", path);

		error_hint(err, "give the uncompressed image whose build id is %s",
			   build_id_format(&ids->kernel).text);
		return rc;
	}
	ids->kernel = id;
	image_table_copy(ids->images, &id, CACHE_ELF, KERNEL_PATH, fd_take(&fd));
	return 0;
}

int kernel_ids_init(struct kernel_ids *ids, const struct kernel_ids_setup *setup,
		    struct image_table *images, struct error *err)
{
	const struct id_cache *cache = images->cache;
	AUTO_CLOSE int vdso = setup->vdso ? elf_open_vdso() : -1;

	*ids = (struct kernel_ids){ images, setup->modules };
	elf_kernel_build_id(&ids->kernel);
	if (setup->vmlinux)
		TRY(take_vmlinux(ids, setup->vmlinux, err));
	if (cache && setup->symbols && ids->kernel.size &&
	    !id_cache_has(cache, &ids->kernel, CACHE_KALLSYMS))
		ids->kallsyms_due =
			clock_ns(CLOCK_MONOTONIC) + (setup->cache_asked ? 0 : KALLSYMS_AFTER_NS);
	if (vdso >= 0 && elf_build_id(vdso, &ids->vdso) == 0 && cache &&
	    !id_cache_has(cache, &ids->vdso, CACHE_VDSO))
		image_table_copy(images, &ids->vdso, CACHE_VDSO, VDSO_PATH, fd_take(&vdso));
	return 0;
}

void kernel_ids_copy_if_due(struct kernel_ids *ids)
{
	if (!ids->kallsyms_due || clock_ns(CLOCK_MONOTONIC) < ids->kallsyms_due)
		return;
	ids->kallsyms_due = 0;
	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);

	int fd = open("/proc/kallsyms", O_RDONLY | O_CLOEXEC);

	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	image_table_copy(ids->images, &ids->kernel, CACHE_KALLSYMS, KERNEL_PATH, fd);
}

bool kernel_ids_have_news(const struct kernel_ids *ids)
{
	return !ids->listed || ids->modules->news;
}

void kernel_ids_begin_file(struct kernel_ids *ids)
{
	ids->listed = false;
}

static void add_module(struct module *module, struct buf *out, bool as_record)
{
	if (!module->touched || (as_record && module->listed))
		return;
	if (!module->listed)
		elf_module_build_id(module->name, &module->id);
	module->listed = true;
	if (module->id.size)
		build_id_add_entry(out, &module->id, module->path, true, as_record);
}

void kernel_ids_add(struct kernel_ids *ids, struct buf *out, bool as_records)
{
	bool repeated = as_records && ids->listed;

	if (ids->kernel.size && !repeated)
		build_id_add_entry(out, &ids->kernel, KERNEL_PATH, true, as_records);
	if (ids->vdso.size && !repeated)
		build_id_add_entry(out, &ids->vdso, VDSO_PATH, false, as_records);
	for (size_t i = 0; i < ids->modules->count; i++)
		add_module(&ids->modules->items[i], out, as_records);
	ids->listed = true;
	ids->modules->news = false;
}
