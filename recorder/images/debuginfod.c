#include "recorder/images/debuginfod.h"

#include "recorder/host/library.h"

typedef struct debuginfod_client client_t;
typedef int find_fn(client_t *client, const unsigned char *id, int size, char **ret_path);

/* Declared here so that no build needs the header of a library that brings curl along. */
static struct {
	client_t *(*debuginfod_begin)(void);
	void (*debuginfod_end)(client_t *client);
	void (*debuginfod_set_progressfn)(client_t *client,
					  int (*progress)(client_t *, long, long));
	void (*debuginfod_set_user_data)(client_t *client, void *data);
	void *(*debuginfod_get_user_data)(client_t *client);
	find_fn *debuginfod_find_debuginfo, *debuginfod_find_executable;
	int (*debuginfod_find_source)(client_t *client, const unsigned char *id, int size,
				      const char *name, char **ret_path);
} library;

/* In the same order. */
#define DEBUGINFOD_FUNCTIONS(each)                                                       \
	each(debuginfod_begin) each(debuginfod_end) each(debuginfod_set_progressfn)      \
		each(debuginfod_set_user_data) each(debuginfod_get_user_data)            \
			each(debuginfod_find_debuginfo) each(debuginfod_find_executable) \
				each(debuginfod_find_source)

const char *const debuginfod_kind_names[] = { "debuginfo", "executable", "source" };

bool debuginfod_cache(struct buf *out)
{
	const char *given = getenv("DEBUGINFOD_CACHE_PATH"), *home = getenv("HOME") ?: "";
	const char *caches = getenv("XDG_CACHE_HOME");

	buf_printf(out, "%s%s", given ?: home, given ? "" : "/.debuginfod_client_cache");
	if (given || out->failed || access(buf_text(out), F_OK) == 0)
		return !out->failed;
	buf_clear(out);
	if (caches && *caches)
		buf_printf(out, "%s/debuginfod_client", caches);
	else if (*home)
		buf_printf(out, "%s/.cache/debuginfod_client", home);
	return out->size && !out->failed;
}

static int load(struct error *err)
{
#ifdef LREC_STATIC
	int rc = error_plain(err, ENOSYS,
			     "--debuginfod needs libdebuginfod, which a static lrec cannot load");

	error_hint(err, "fetch with debuginfod-find, whose cache lrec reads");
	return rc;
#else
	static const struct library file = { "libdebuginfod.so.1",
					     "--debuginfod needs libdebuginfod", "libdebuginfod1" };

	return LIBRARY_LOAD(library, DEBUGINFOD_FUNCTIONS, &file, err);
#endif
}

static int show_progress(client_t *client, long done, long total)
{
	const struct debuginfod *servers = library.debuginfod_get_user_data(client);

	servers->progress(servers->name, (uint64_t)MAX(done, 0), (uint64_t)MAX(total, 0));
	return 0;
}

int debuginfod_open(struct debuginfod *servers, debuginfod_progress_fn *progress, struct error *err)
{
	TRY(load(err));
	*servers = (struct debuginfod){ library.debuginfod_begin(), progress };
	if (!servers->client)
		return error_no_memory(err);
	library.debuginfod_set_user_data(servers->client, servers);
	library.debuginfod_set_progressfn(servers->client, show_progress);
	return 0;
}

void debuginfod_done(struct debuginfod *servers)
{
	if (servers->client)
		library.debuginfod_end(TAKE(servers->client));
}

int debuginfod_fetch(struct debuginfod *servers, enum debuginfod_kind kind,
		     const struct build_id *id, const char *name)
{
	find_fn *find = kind == DEBUGINFOD_DEBUGINFO ? library.debuginfod_find_debuginfo
						     : library.debuginfod_find_executable;
	AUTO_FREE char *path = NULL;

	if (!servers->client || !id->size || build_id_is_unknown(id))
		return -ENOENT;
	servers->name = name;

	int fd = kind == DEBUGINFOD_SOURCE
			 ? library.debuginfod_find_source(servers->client, id->bytes, id->size,
							  name, &path)
			 : find(servers->client, id->bytes, id->size, &path);

	servers->progress(NULL, 0, 0);
	if (fd >= 0)
		lseek(fd, 0, SEEK_SET); /* it is where the download ended */
	return fd;
}
