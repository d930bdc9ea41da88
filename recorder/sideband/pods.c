#include "recorder/sideband/pods.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>

#include "common/notice.h"
#include "common/record.h"
#include "common/worker.h"
#include "recorder/host/containers.h"

#define NAMES_KEPT 8192 /* of those that are gone, which a flight recorder may yet write out */
#define LAST_LISTING_MS 500

static const struct {
	const char *name;
	int (*add)(struct pod_names *names, const char *entry);
} folders[] = { { "pods", pod_names_add_pod }, { "containers", pod_names_add_container } };

#define FOLDERS ARRAY_SIZE(folders)

/* The worker's, while it runs. */
struct kubelet_listing {
	struct job job;
	const char *logs;
	int inotify; /* or -1, until there is a folder to watch */
	struct {
		int watch;          /* or -1 */
		int error;          /* of listing it */
		struct buf entries; /* strings, one after another */
	} of[FOLDERS];
};

struct seen_cgroup {
	char *path;
	bool sampled, named;
};

struct pods {
	struct stage stage;
	const struct schema *schema;
	struct pod_names names;
	struct worker *worker;
	struct kubelet_listing listing;
	bool must_list, warned;
	uint64_t looked_ns;

	/* Of the file being written. */
	uint64_t file;          /* counts from 1, and marks the names that it has */
	struct hashmap cgroups; /* by id */
	uint64_t last_id;
	struct buf section;
	size_t size_given;
};

static void list_folder(struct kubelet_listing *listing, size_t index)
{
	char path[PATH_MAX];

	(void)snprintf(path, sizeof(path), "%s/%s", listing->logs, folders[index].name);

	DIR *folder = opendir(path);

	listing->of[index].error = folder ? 0 : errno;
	listing->of[index].watch = -1;
	if (!folder) {
		shortage_note(-errno);
		return;
	}
	if (listing->inotify < 0)
		listing->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	/* The watch comes first, so that nothing falls between the two. */
	if (listing->inotify >= 0)
		listing->of[index].watch =
			inotify_add_watch(listing->inotify, path, IN_CREATE | IN_MOVED_TO);
	for (const struct dirent *entry; (entry = readdir(folder));)
		appendix_add_text(&listing->of[index].entries, entry->d_name);
	closedir(folder);
}

static void list_folders(struct job *job)
{
	for (size_t i = 0; i < FOLDERS; i++)
		list_folder(CONTAINER_OF(job, struct kubelet_listing, job), i);
}

static void take_listing(struct job *job)
{
	struct pods *pods = CONTAINER_OF(job, struct pods, listing.job);
	uint64_t before = pods->names.additions;

	for (size_t i = 0; i < FOLDERS; i++) {
		struct buf *entries = &pods->listing.of[i].entries;
		struct feature_cursor rest = { entries->data, entries->size };

		shortage_note(entries->failed ? -ENOMEM : 0);
		while (rest.left)
			shortage_note(folders[i].add(&pods->names, appendix_take_text(&rest)));
		buf_done(entries);
		*entries = (struct buf){ 0 };
	}
	pod_names_keep_last(&pods->names, pods->names.additions - before + NAMES_KEPT);
}

static void take_event(struct pods *pods, const struct inotify_event *event)
{
	pods->must_list |= !!(event->mask & (IN_Q_OVERFLOW | IN_IGNORED));
	for (size_t i = 0; i < FOLDERS; i++)
		if (event->len && event->wd == pods->listing.of[i].watch)
			shortage_note(folders[i].add(&pods->names, event->name));
	/* Only a listing tells which are still there. */
	pods->must_list |= event->len && pods->names.additions % NAMES_KEPT == 0;
}

static void take_events(struct pods *pods)
{
	char events[4 * KIB] __attribute__((aligned(8)));
	ssize_t size;

	while (pods->listing.inotify >= 0 &&
	       (size = read(pods->listing.inotify, events, sizeof(events))) > 0)
		for (const char *at = events; at < events + size;) {
			const struct inotify_event *event = (const void *)at;

			take_event(pods, event);
			at += sizeof(*event) + event->len;
		}
}

static bool save_name(struct pods *pods, const char *id)
{
	struct pod_name *name = pod_names_find(&pods->names, id);

	if (name && name->mark != pods->file) {
		name->mark = pods->file;
		pod_name_save(name, &pods->section);
	}
	return name || !*id;
}

/* Returns false if a name may be yet to come. A pod's sandbox never gets one. */
static bool save_names(struct pods *pods, const char *path)
{
	struct cgroup_owner owner = { .outer_length = strlen(path) };
	bool all = true;

	do {
		cgroup_owner_of(path, owner.outer_length, &owner);
		if (!owner.kubernetes)
			break;
		all &= save_name(pods, owner.pod);
		all &= save_name(pods, owner.container);
	} while (owner.outer_length);
	return all;
}

static void warn_of_folders(struct pods *pods)
{
	for (size_t i = 0; i < FOLDERS && !pods->warned; i++) {
		pods->warned = pods->listing.of[i].error;
		if (pods->warned)
			notice("pods and their containers will lack names, since %s/%s cannot be "
			       "read: %s; --kubelet-logs says where the node's %s is",
			       pods->listing.logs, folders[i].name,
			       strerror(pods->listing.of[i].error), KUBELET_LOGS);
	}
}

/* Saves the names that have come. Returns whether a listing might find more. */
static bool look(struct pods *pods)
{
	bool missing = false, watched = true;

	worker_collect(pods->worker);

	bool idle = !worker_pending(pods->worker);

	if (idle)
		take_events(pods);
	hashmap_for_each(slot, &pods->cgroups) {
		struct seen_cgroup *cgroup = slot->value;

		if (!cgroup->sampled || !cgroup->path || cgroup->named)
			continue;
		cgroup->named = save_names(pods, cgroup->path);
		missing |= !cgroup->named;
	}
	if (!idle)
		return false;
	if (missing)
		warn_of_folders(pods);
	for (size_t i = 0; i < FOLDERS; i++)
		watched &= pods->listing.of[i].watch >= 0;
	return pods->must_list || (missing && !watched);
}

static void start_listing(struct pods *pods)
{
	pods->must_list = false;
	worker_submit(pods->worker, &pods->listing.job);
}

static struct seen_cgroup *get_cgroup(struct pods *pods, uint64_t id)
{
	struct seen_cgroup *cgroup = hashmap_get(&pods->cgroups, id);

	if (cgroup)
		return cgroup;
	cgroup = calloc(1, sizeof(*cgroup));
	if (cgroup && hashmap_put(&pods->cgroups, id, cgroup) == 0)
		return cgroup;
	free(cgroup);
	return NULL;
}

static int take_sample(struct pods *pods, const struct perf_event_header *record)
{
	const struct schema_event *event = record_event(pods->schema, record);
	struct sample sample;

	if (!event || sample_parse(event, record, &sample) < 0 || sample.cgroup == pods->last_id)
		return 0;

	struct seen_cgroup *cgroup = get_cgroup(pods, sample.cgroup);

	if (!cgroup)
		return -ENOMEM;
	cgroup->sampled = true;
	pods->last_id = sample.cgroup;
	return 0;
}

static int take_path(struct pods *pods, const struct perf_event_header *record)
{
	const char *path = record_cgroup_path(record_event(pods->schema, record), record);

	if (!path || !strstr(path, "pod"))
		return 0;

	struct seen_cgroup *cgroup = get_cgroup(pods, record_u64(record, sizeof(*record)));

	if (cgroup && !cgroup->path)
		cgroup->path = strdup(path);
	return cgroup && cgroup->path ? 0 : -ENOMEM;
}

static int pods_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	struct pods *pods = CONTAINER_OF(stage, struct pods, stage);

	record_for_each(record, data, size)
		if ((record->type == PERF_RECORD_SAMPLE && take_sample(pods, record) < 0) ||
		    (record->type == PERF_RECORD_CGROUP && take_path(pods, record) < 0))
			return error_no_memory(err);
	return stage_records(stage->next, data, size, err);
}

static int pods_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	struct pods *pods = CONTAINER_OF(stage, struct pods, stage);
	uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);

	if (now - pods->looked_ns >= NS_PER_SEC / 2) {
		pods->looked_ns = now;
		if (look(pods))
			start_listing(pods);
	}
	return stage_round(stage->next, horizon, err);
}

static int pods_flush(struct stage *stage, struct error *err)
{
	struct pods *pods = CONTAINER_OF(stage, struct pods, stage);

	if (worker_wait(pods->worker, LAST_LISTING_MS) && look(pods)) {
		start_listing(pods);
		worker_wait(pods->worker, LAST_LISTING_MS);
	}
	return stage_flush(stage->next, err);
}

int pods_new(const struct schema *schema, const char *logs, struct stage *next, struct pods **ret,
	     struct error *err)
{
	static const struct stage_ops ops = { pods_records, pods_round, pods_flush };

	if (!schema_samples_have(schema, PERF_SAMPLE_CGROUP))
		return 0;

	AUTO_FREE struct pods *pods = malloc(sizeof(*pods));

	if (!pods)
		return error_no_memory(err);
	*pods = (struct pods){ { &ops, next },
			       schema,
			       .listing = { { list_folders, take_listing }, logs, -1 },
			       .file = 1 };
	TRY(worker_new("lrec-pods", &pods->worker, err));
	list_folders(&pods->listing.job);
	take_listing(&pods->listing.job);
	*ret = TAKE(pods);
	return 0;
}

struct stage *pods_stage(struct pods *pods)
{
	return &pods->stage;
}

bool pods_features(struct pods *pods, struct features *features)
{
	if (!pods)
		return false;
	look(pods);
	if (pods->section.size == pods->size_given && !pods->section.failed)
		return false;

	struct buf *body = appendix_begin(features, APPENDIX_CONTAINERS);

	buf_add(body, pods->section.data, pods->section.size);
	body->failed |= pods->section.failed;
	pods->size_given = pods->section.size;
	return true;
}

void pods_next_file(struct pods *pods)
{
	if (!pods)
		return;
	hashmap_for_each(slot, &pods->cgroups) {
		free(((struct seen_cgroup *)slot->value)->path);
		free(slot->value);
	}
	hashmap_clear(&pods->cgroups);
	buf_clear(&pods->section);
	pods->last_id = pods->size_given = 0;
	pods->file++;
}

void pods_free(struct pods *pods)
{
	if (!pods)
		return;
	worker_free(pods->worker);
	pods_next_file(pods);
	hashmap_done(&pods->cgroups);
	buf_done(&pods->section);
	pod_names_done(&pods->names);
	fd_close(&pods->listing.inotify);
	free(pods);
}
