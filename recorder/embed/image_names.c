#include "recorder/embed/image_names.h"

#include "common/units.h"
#include "recorder/embed/helper.h"
#include "recorder/images/elf_file.h"
#include "recorder/symbols/elf_symbols.h"

#define SITES_MAX 16384
#define HOLD_NS (3 * NS_PER_SEC) /* an open file keeps its filesystem busy */
#define IDLE_NS (900 * NS_PER_SEC)
#define RETRIES_MAX 3
#define REREAD_AFTER_NS (30 * NS_PER_SEC)

enum build_state {
	BUILD_READING,
	BUILD_READ,
	BUILD_DROPPED, /* for want of memory, or to be tried again */
	BUILD_FAILED,
};

struct image_build {
	enum build_state state;
	struct symbols symbols;
	uint64_t read_at, used_at;
	unsigned failures; /* in a row */
};

struct image_site {
	uint64_t file_key;
	uint64_t key, build_key; /* in the section. They differ once an inode's id is known */
	struct touches touches;
	uint64_t used_at, opened_at;

	int fd, debug_fd;
	bool opening, is_elf, is_not_elf, complained;
	int error;            /* of the last open, a negative errno */
	uint32_t failed_pid;  /* through which that was tried */
	struct image_ref ref; /* with the last process to use it */
	char path[];
};

struct open_job {
	struct job job;
	struct image_names *images;
	struct image_site *site;
	struct image_ref *ref;
	int fd, debug_fd, id_rc;
	struct build_id id;
};

struct parse_job {
	struct job job;
	struct image_names *images;
	struct image_build *build;
	int fd, debug_fd, rc;
	uint64_t cap;
	struct symbols symbols;
	struct error err;
	char path[];
};

static void say_unnamed(struct naming *naming, const char *path, const char *cause)
{
	naming->stats.images_unnamed++;
	notice_at(naming_complaint(naming), "the names in %s are not embedded, since %s", path,
		  cause);
}

static void let_go(struct naming *naming, int *fd, int *debug_fd)
{
	naming->holders -= *fd >= 0;
	naming_close(naming, fd);
	naming_close(naming, debug_fd);
}

static void activate(struct image_names *images, struct image_site *site)
{
	shortage_note(hashmap_put(&images->active, site->file_key, site));
}

static void run_open(struct job *base)
{
	struct open_job *job = CONTAINER_OF(base, struct open_job, job);

	job->fd = image_open(job->ref);
	job->id_rc = job->fd < 0 ? job->fd : elf_build_id(job->fd, &job->id);
	if (job->fd >= 0 && job->id_rc != -ENOEXEC)
		job->debug_fd = elf_symbols_open_debug(job->fd, job->ref);
}

static void finish_open(struct job *base)
{
	AUTO_FREE struct open_job *job = CONTAINER_OF(base, struct open_job, job);
	AUTO_FREE struct image_ref *ref = job->ref;
	struct image_site *site = job->site;

	site->opening = false;
	site->fd = job->fd;
	site->debug_fd = job->debug_fd;
	site->error = MIN(job->fd, 0);
	site->failed_pid = job->fd < 0 ? ref->pid : 0;
	site->is_not_elf = job->id_rc == -ENOEXEC;
	site->is_elf |= job->fd >= 0 && !site->is_not_elf;
	job->images->naming->holders -= job->fd < 0;
	if (!job->id_rc)
		site->build_key = section_image_key(&(struct image_ref){ site->path, job->id });
}

static bool needs_file(const struct image_names *images, const struct image_site *site)
{
	const struct image_build *build = hashmap_get(&images->builds, site->build_key);

	return !site->is_not_elf && (!build || build->state == BUILD_DROPPED);
}

static void begin_open(struct image_names *images, struct image_site *site)
{
	struct naming *naming = images->naming;

	if (site->opening || site->fd >= 0 || (site->error && site->failed_pid == site->ref.pid) ||
	    !needs_file(images, site) || !naming_may_hold(naming, site->touches.count))
		return;

	AUTO_FREE struct image_ref *ref = image_ref_copy(&site->ref);
	struct open_job *job = ref ? malloc(sizeof(*job)) : NULL;

	if (!job) {
		shortage_note(-ENOMEM);
		return;
	}
	*job = (struct open_job){ { run_open, finish_open }, images, site, TAKE(ref), -1, -1 };
	site->opening = true;
	site->opened_at = naming->now;
	naming->holders++;
	activate(images, site);
	worker_submit(naming->files, &job->job);
}

static struct image_site *add_site(struct image_names *images, const struct mapping *mapping)
{
	const struct mapped_file *file = mapping->file;
	struct image_ref ref = image_ref_make(file->path, mapping->misc, &file->identity);
	size_t size = strlen(file->path) + 1;

	if (build_id_is_unknown(&ref.id))
		return NULL;

	AUTO_FREE struct image_site *site =
		images->sites.count < SITES_MAX ? calloc(1, sizeof(*site) + size) : NULL;

	if (!site || hashmap_put(&images->sites, file->key, site) < 0) {
		images->naming->stats.left_out++;
		return NULL;
	}
	site->file_key = file->key;
	site->key = site->build_key = section_image_key(&ref);
	site->fd = site->debug_fd = -1;
	site->ref = ref;
	site->ref.path = memcpy(site->path, file->path, size);
	site->ref.mapped_by = file->mapped_at ? clock_ns(CLOCK_REALTIME) : images->started_at;
	site->ref.cache = images->cache;
	site->ref.same_kernel = true;
	return TAKE(site);
}

static struct image_site *get_site(struct image_names *images, uint32_t pid,
				   const struct mapping *mapping)
{
	struct image_site *site =
		hashmap_get(&images->sites, mapping->file->key) ?: add_site(images, mapping);

	if (site) {
		site->ref.pid = pid;
		site->ref.start = mapping->start;
		site->ref.end = mapping->end;
		site->used_at = images->naming->now;
	}
	return site;
}

bool image_names_meet(struct image_names *images, uint32_t pid, const struct mapping *mapping)
{
	size_t known = images->sites.count;
	struct image_site *site = get_site(images, pid, mapping);

	if (site)
		begin_open(images, site);
	return images->sites.count != known;
}

static void keep_alias(struct image_names *images, const struct image_site *site, uint64_t time)
{
	if (site->build_key != site->key)
		kept_table(&images->naming->kept,
			   (struct name_table_head){ NAMES_AS_OTHER, site->key, site->build_key },
			   time);
}

struct image_site *image_names_enter(struct image_names *images, uint32_t pid,
				     const struct mapping *mapping, uint64_t time)
{
	struct image_site *site = get_site(images, pid, mapping);
	struct image_build *build = site ? hashmap_get(&images->builds, site->build_key) : NULL;

	if (build) {
		build->used_at = images->naming->now;
		keep_alias(images, site, time);
	}
	return site;
}

static void name(struct image_names *images, const struct image_site *site,
		 const struct image_build *build, const struct touch *touch)
{
	struct kept_names *kept = &images->naming->kept;
	struct name_table_head head = { NAMES_OF_IMAGE, site->build_key };

	kept_add_symbols(kept, kept_table(kept, head, touch->last), &build->symbols, touch);
}

void image_names_touch(struct image_names *images, struct image_site *site,
		       const struct touch *touch)
{
	if (site->is_not_elf || kept_repeat(&images->naming->kept, site->build_key, touch))
		return;

	const struct image_build *build = hashmap_get(&images->builds, site->build_key);

	if (build && build->state == BUILD_READ) {
		name(images, site, build, touch);
	} else if (!build || build->state != BUILD_FAILED) {
		if (!site->touches.count)
			activate(images, site);
		naming_defer(images->naming, &site->touches, touch);
	}
}

bool image_site_may_be_jit_code(const struct image_site *site)
{
	return site->is_not_elf || (!site->is_elf && !site->ref.id.size &&
				    !strncmp(site->path, "/memfd:", strlen("/memfd:")));
}

static void run_parse(struct job *base)
{
	struct parse_job *job = CONTAINER_OF(base, struct parse_job, job);

	job->rc = helper_read_symbols(job->fd, job->debug_fd, job->cap, &job->symbols, &job->err);
}

static void finish_parse(struct job *base)
{
	AUTO_FREE struct parse_job *job = CONTAINER_OF(base, struct parse_job, job);
	struct naming *naming = job->images->naming;

	let_go(naming, &job->fd, &job->debug_fd);
	job->build->state = job->rc < 0 ? BUILD_FAILED : BUILD_READ;
	job->build->failures = job->rc < 0 ? job->build->failures + 1 : 0;
	if (job->rc == -EFBIG || job->rc == -ENOEXEC)
		job->build->failures += RETRIES_MAX;
	if (job->rc < 0) {
		symbols_done(&job->symbols);
		say_unnamed(naming, job->path, job->err.message);
		return;
	}
	job->build->symbols = job->symbols;
	naming->image_bytes += symbols_bytes(&job->symbols);
	naming->stats.images_read++;
}

static void begin_parse(struct image_names *images, struct image_site *site,
			struct image_build *build)
{
	struct naming *naming = images->naming;
	size_t size = image_path_length(site->path);
	AUTO_FREE struct parse_job *job = calloc(1, sizeof(*job) + size + 1);
	AUTO_FREE struct image_build *fresh = build ? NULL : calloc(1, sizeof(*fresh));

	if (!job ||
	    (!build && (!fresh || hashmap_put(&images->builds, site->build_key, fresh) < 0))) {
		shortage_note(-ENOMEM);
		return;
	}
	build = build ?: TAKE(fresh);
	build->state = BUILD_READING;
	build->read_at = build->used_at = naming->now;
	*job = (struct parse_job){ { run_parse, finish_parse },
				   images,
				   build,
				   fd_take(&site->fd),
				   fd_take(&site->debug_fd),
				   .cap = naming->memory_cap };
	memcpy(job->path, site->path, size);
	worker_submit(naming->parsers, &TAKE(job)->job);
}

struct tending {
	struct image_names *images;
	bool urgent, busy;
};

/* Returns whether the site stays active. */
static bool tend_site(void *context, void *value)
{
	struct tending *tending = context;
	struct image_names *images = tending->images;
	struct naming *naming = images->naming;
	struct image_site *site = value;
	struct image_build *build = hashmap_get(&images->builds, site->build_key);

	for (size_t i = 0; build && build->state == BUILD_READ && i < site->touches.count; i++) {
		keep_alias(images, site, site->touches.items[i].last);
		name(images, site, build, &site->touches.items[i]);
	}
	if (site->is_not_elf ||
	    (build && (build->state == BUILD_READ || build->state == BUILD_FAILED)))
		touches_done(&site->touches);
	if (!needs_file(images, site) ||
	    (!site->touches.count && naming->now - site->used_at > HOLD_NS))
		let_go(naming, &site->fd, &site->debug_fd);
	if (!site->touches.count)
		return site->opening || site->fd >= 0;
	begin_open(images, site);
	if (site->fd >= 0 &&
	    (!build || tending->urgent || naming->now - build->read_at > REREAD_AFTER_NS))
		begin_parse(images, site, build);
	build = hashmap_get(&images->builds, site->build_key);
	tending->busy |= site->opening ? naming->now - site->opened_at < WORTH_WAITING_NS
				       : build && build->state == BUILD_READING &&
						 naming->now - build->read_at < WORTH_WAITING_NS;
	return true;
}

static void drop_symbols(struct naming *naming, struct image_build *build)
{
	naming->image_bytes -= symbols_bytes(&build->symbols);
	symbols_done(&build->symbols);
	build->state = BUILD_DROPPED;
}

static void make_room(struct image_names *images)
{
	struct naming *naming = images->naming;

	while (naming->image_bytes &&
	       naming->image_bytes + naming->kernel_bytes + naming->jit_bytes >
		       naming->memory_cap) {
		struct image_build *oldest = NULL;

		hashmap_for_each(slot, &images->builds) {
			struct image_build *build = slot->value;

			if (build->state == BUILD_READ &&
			    (!oldest || build->used_at < oldest->used_at))
				oldest = build;
		}
		if (!oldest)
			return;
		if (naming->now - oldest->used_at < REREAD_AFTER_NS && !images->said_full) {
			notice("the symbols in use take over %s, so images will be read more than "
			       "once; raise --embed-memory",
			       format_size(naming->memory_cap).text);
			images->said_full = true;
		}
		drop_symbols(naming, oldest);
	}
}

bool image_names_tend(struct image_names *images, bool urgent)
{
	struct tending tending = { images, urgent };

	hashmap_filter(&images->active, tend_site, &tending);
	make_room(images);
	return tending.busy;
}

void image_names_complain(struct image_names *images)
{
	hashmap_for_each(slot, &images->active) {
		struct image_site *site = slot->value;
		const char *cause =
			site->error ? strerror(-site->error) : "it was not read in time";

		if (!site->touches.count || site->complained || image_site_may_be_jit_code(site))
			continue;
		if (site->error == -ENOENT || site->error == -ESTALE)
			cause = "it was replaced or gone before it could be opened";
		site->complained = true;
		say_unnamed(images->naming, site->path, cause);
	}
}

static bool keep_site(void *context, void *value)
{
	struct image_names *images = context;
	struct image_site *site = value;
	uint64_t idle = images->sites.count > SITES_MAX / 2 ? HOLD_NS : IDLE_NS;

	if (hashmap_get(&images->active, site->file_key) || site->opening ||
	    images->naming->now - site->used_at < idle)
		return true;
	let_go(images->naming, &site->fd, &site->debug_fd);
	touches_done(&site->touches);
	free(site);
	return false;
}

static bool keep_build(void *context, void *value)
{
	struct image_names *images = context;
	struct image_build *build = value;
	bool is_spare = build->state != BUILD_READ || images->builds.count > SITES_MAX;

	if (build->state == BUILD_READING || !is_spare ||
	    images->naming->now - build->used_at < IDLE_NS)
		return true;
	drop_symbols(images->naming, build);
	free(build);
	return false;
}

void image_names_retry(struct image_names *images)
{
	hashmap_for_each(slot, &images->builds) {
		struct image_build *build = slot->value;

		if (build->state == BUILD_FAILED && build->failures <= RETRIES_MAX)
			build->state = BUILD_DROPPED;
	}
}

void image_names_forget(struct image_names *images, uint64_t before)
{
	hashmap_for_each(slot, &images->active)
		touches_forget(&((struct image_site *)slot->value)->touches, before);
	hashmap_filter(&images->sites, keep_site, images);
	hashmap_filter(&images->builds, keep_build, images);
}

void image_names_done(struct image_names *images)
{
	hashmap_for_each(slot, &images->sites) {
		struct image_site *site = slot->value;

		let_go(images->naming, &site->fd, &site->debug_fd);
		touches_done(&site->touches);
		free(site);
	}
	hashmap_for_each(slot, &images->builds) {
		drop_symbols(images->naming, slot->value);
		free(slot->value);
	}
	hashmap_done(&images->sites);
	hashmap_done(&images->builds);
	hashmap_done(&images->active);
}
