#include "recorder/events/tracepoint.h"

#include <fnmatch.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"
#include "recorder/events/listing.h"
#include "recorder/host/privilege.h"

#define USUAL_ROOT "/sys/kernel/tracing"

struct search {
	char root[PATH_MAX];
	const char *system, *name;
	tracepoint_visit_fn *visit;
	void *context;
	size_t matches;
	struct error *err;
};

static int refuse_read(const char *root, const char *what, int rc, struct error *err)
{
	AUTO(buf_done) struct buf word = { 0 };

	rc = error_set(err, -rc, "cannot read %s in tracefs, at %s", what, root);
	text_add_shell_word(&word, root);
	if (rc == -EACCES || rc == -EPERM)
		error_hint(err,
			   "run as root, or let your group read it:\n"
			   "  sudo mount -o remount,mode=750,gid=%u %s",
			   getgid(), buf_text(&word));
	return rc;
}

/* Gives 0 if `root` holds tracefs. */
static int probe_root(const char *root)
{
	char path[PATH_MAX + 8];
	struct stat status;

	snprintf(path, sizeof(path), "%s/events", root);
	return stat(path, &status) < 0 ? -errno : 0;
}

static void find_mount(char root[static PATH_MAX])
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");

	if (!mounts)
		return;
	for (const struct mntent *mount; (mount = getmntent(mounts));) {
		if (strcmp(mount->mnt_type, "tracefs") == 0) {
			snprintf(root, PATH_MAX, "%s", mount->mnt_dir);
			break;
		}
	}
	endmntent(mounts);
}

static int find_root(const char *tracefs, char root[static PATH_MAX], struct error *err)
{
	snprintf(root, PATH_MAX, "%s", tracefs ?: USUAL_ROOT);
	if (!tracefs && probe_root(root) == -ENOENT)
		find_mount(root);

	int rc = probe_root(root);

	if (rc != -ENOENT)
		return rc < 0 ? refuse_read(root, "the tracepoints", rc, err) : 0;
	rc = error_plain(err, ENOENT, "tracepoints need tracefs, which is not mounted");
	error_hint(err, "sudo mount -t tracefs nodev " USUAL_ROOT);
	return rc;
}

static bool is_glob(const char *text)
{
	return strpbrk(text, "*?[");
}

/* What is not a folder with an id is no tracepoint: "enable", "filter" and most of ftrace's. */
static bool is_absent(int rc)
{
	return rc == -ENOENT || rc == -ENOTDIR || rc == -ENAMETOOLONG;
}

static int visit_one(struct search *search, const char *system, const char *name)
{
	char full[2 * NAME_MAX + 2];
	int64_t id;
	int rc = file_read_number(&id, "%s/events/%s/%s/id", search->root, system, name);

	if (is_absent(rc))
		return 0;
	snprintf(full, sizeof(full), "%s:%s", system, name);
	if (rc < 0)
		return refuse_read(search->root, full, rc, search->err);
	search->matches++;
	return search->visit(search->context, full, (uint64_t)id);
}

static int visit_system(struct search *search, const char *system)
{
	AUTO(listing_done) struct listing names = { 0 };

	if (!is_glob(search->name))
		return visit_one(search, system, search->name);

	int rc = listing_read(&names, "%s/events/%s", search->root, system);

	if (rc < 0)
		return is_absent(rc) ? 0 : refuse_read(search->root, system, rc, search->err);
	for (size_t i = 0; i < names.count; i++)
		if (fnmatch(search->name, names.names[i], 0) == 0)
			TRY(visit_one(search, system, names.names[i]));
	return 0;
}

static int visit_systems(struct search *search)
{
	AUTO(listing_done) struct listing systems = { 0 };

	if (!is_glob(search->system))
		return visit_system(search, search->system);

	int rc = listing_read(&systems, "%s/events", search->root);

	if (rc < 0)
		return refuse_read(search->root, "the tracepoints", rc, search->err);
	for (size_t i = 0; i < systems.count; i++)
		if (fnmatch(search->system, systems.names[i], 0) == 0)
			TRY(visit_system(search, systems.names[i]));
	return 0;
}

static int refuse_unknown(const struct search *search)
{
	AUTO(buf_done) struct buf typed = { 0 };
	AUTO(buf_done) struct buf known = { 0 };

	buf_printf(&typed, "%s:%s", search->system, search->name);

	struct nearest nearest = { buf_text(&typed) };
	int rc = error_usage(search->err, "no tracepoint matches '%s'", nearest.typed);

	if (file_read_text(&known, "%s/available_events", search->root) == 0 && known.size)
		for (char *rest = (char *)buf_text(&known); rest;)
			nearest_offer(&nearest, strsep(&rest, "\n"));
	if (nearest.best)
		error_hint(search->err, "did you mean %s?", nearest.best);
	else
		error_hint(search->err, "'lrec events' lists the events of this host");
	return rc;
}

static int run_search(const char *tracefs, struct search *search)
{
	TRY(find_root(tracefs, search->root, search->err));
	TRY(visit_systems(search));
	return search->matches ? 0 : refuse_unknown(search);
}

int tracepoints_match(const char *tracefs, const char *system, const char *name,
		      tracepoint_visit_fn *visit, void *context, struct error *err)
{
	struct search search = { "", system, name, visit, context, 0, err };

	privilege_raise(PRIVILEGE_FILES);
	int rc = run_search(tracefs, &search);
	privilege_lower(PRIVILEGE_FILES);
	return rc;
}

/* Appends a 64-bit length and the file events/`path`. */
static int add_file(struct buf *out, const char *root, const char *path, struct error *err)
{
	AUTO(buf_done) struct buf contents = { 0 };
	int rc = file_read(&contents, "%s/events/%s", root, path);

	if (rc < 0)
		return refuse_read(root, path, rc, err);
	buf_add_u64(out, contents.size);
	buf_add(out, contents.data, contents.size);
	return 0;
}

static int add_preamble(struct buf *out, const char *root, struct error *err)
{
	static const char magic[] = "\x17\x08\x44tracing0.6";
	static const char *const headers[] = { "header_page", "header_event" };
	const uint8_t machine[] = { __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__, sizeof(long) };

	buf_add(out, magic, sizeof(magic));
	buf_add(out, machine, sizeof(machine));
	buf_add_u32(out, (uint32_t)sysconf(_SC_PAGESIZE));
	for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
		buf_add(out, headers[i], strlen(headers[i]) + 1);
		TRY(add_file(out, root, headers[i], err));
	}
	return 0;
}

/* How many of the sorted names are in the first one's system. */
static size_t system_size(const char **names, size_t count)
{
	size_t prefix = strcspn(names[0], ":") + 1, size = 1;

	while (size < count && strncmp(names[0], names[size], prefix) == 0)
		size++;
	return size;
}

static int add_formats(struct buf *out, const char *root, const char **names, size_t count,
		       struct error *err)
{
	buf_add_u32(out, (uint32_t)count);
	for (size_t i = 0; i < count; i++) {
		char path[2 * NAME_MAX + 16];

		snprintf(path, sizeof(path), "%s/format", names[i]);
		path[strcspn(path, ":")] = '/';
		TRY(add_file(out, root, path, err));
	}
	return 0;
}

static bool is_ftrace(const char *name)
{
	return strncmp(name, "ftrace:", 7) == 0;
}

static int add_systems(struct buf *out, const char *root, const char **names, size_t count,
		       struct error *err)
{
	/* ftrace's own events sort first, and have a section to themselves. */
	size_t first = count && is_ftrace(names[0]) ? system_size(names, count) : 0;
	uint32_t systems = 0;

	TRY(add_formats(out, root, names, first, err));
	for (size_t i = first; i < count; i += system_size(names + i, count - i))
		systems++;
	buf_add_u32(out, systems);
	for (size_t i = first, size; i < count; i += size) {
		size = system_size(names + i, count - i);
		buf_add(out, names[i], strcspn(names[i], ":"));
		buf_add_zeros(out, 1);
		TRY(add_formats(out, root, names + i, size, err));
	}
	return 0;
}

static int add_tracing_data(const char *tracefs, const char **names, size_t count, struct buf *out,
			    struct error *err)
{
	AUTO(buf_done) struct buf strings = { 0 };
	char root[PATH_MAX];

	TRY(find_root(tracefs, root, err));
	TRY(add_preamble(out, root, err));
	TRY(add_systems(out, root, names, count, err));
	buf_add_u32(out, 0); /* kallsyms: readers have their own */

	/* Without these, which lockdown withholds, constant strings print as addresses. */
	if (file_read(&strings, "%s/printk_formats", root) < 0)
		buf_clear(&strings);
	buf_add_u32(out, (uint32_t)strings.size);
	buf_add(out, strings.data, strings.size);
	buf_add_u64(out, 0); /* saved_cmdlines: names are sideband */
	return out->failed ? error_no_memory(err) : 0;
}

static int compare_names(const void *left, const void *right)
{
	const char *a = *(const char *const *)left, *b = *(const char *const *)right;

	return is_ftrace(a) != is_ftrace(b) ? is_ftrace(b) - is_ftrace(a) : strcmp(a, b);
}

int tracing_data_add(const char *tracefs, const char **names, size_t count, struct buf *out,
		     struct error *err)
{
	size_t unique = 0;

	qsort((void *)names, count, sizeof(*names), compare_names);
	for (size_t i = 0; i < count; i++)
		if (!unique || strcmp(names[unique - 1], names[i]) != 0)
			names[unique++] = names[i];
	privilege_raise(PRIVILEGE_FILES);
	int rc = add_tracing_data(tracefs, names, unique, out, err);
	privilege_lower(PRIVILEGE_FILES);
	return rc;
}
