#include "recorder/profile/owners.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define ID_PREFIX_LEAST 6 /* a shorter one could be a name, such as db */
#define NAME_ROOM 1024

/* Most cgroups have no sample, so the owner is worked out only at the first. */
struct known_cgroup {
	struct owner owner;
	bool judged;
	char path[]; /* empty if the capture lacks it */
};

/* A cgroup's owner, in the words that a user has for it. Any may be empty. */
struct owner_names {
	struct cgroup_owner ids;
	const char *namespace;
	char pod[NAME_ROOM], container[NAME_ROOM]; /* the name, or failing that the id */
	char full_pod[2 * NAME_ROOM];              /* NAMESPACE/POD */
	char full_container[3 * NAME_ROOM];        /* NAMESPACE/POD/CONTAINER, or the unit */
};

static void find_names(const struct owners *owners, const char *path, size_t length,
		       struct owner_names *ret)
{
	const struct cgroup_owner *ids = &ret->ids;

	cgroup_owner_of(path, length, &ret->ids);

	const struct pod_name *container = pod_names_find(owners->names, ids->container);
	const struct pod_name *pod = pod_names_find(owners->names, ids->pod) ?: container;

	ret->namespace = pod ? pod->namespace : "";
	(void)snprintf(ret->pod, sizeof(ret->pod), "%.*s",
		       pod || ids->kubernetes ? NAME_ROOM - 1 : CONTAINER_ID_SHORT,
		       pod ? pod->pod : ids->pod);
	(void)snprintf(ret->container, sizeof(ret->container), "%.*s",
		       container ? NAME_ROOM - 1 : CONTAINER_ID_SHORT,
		       container ? container->container : ids->container);
	(void)snprintf(ret->full_pod, sizeof(ret->full_pod), "%.*s%s%s", NAME_ROOM - 1,
		       ret->namespace, pod ? "/" : "", ret->pod);
	if (*ids->container)
		(void)snprintf(ret->full_container, sizeof(ret->full_container), "%s%s%s",
			       ret->full_pod, *ret->pod ? "/" : "", ret->container);
	else
		(void)snprintf(ret->full_container, sizeof(ret->full_container), "%s", ids->unit);
}

/* The whole of A/B/C, or B/C, or C. */
static bool matches_a_tail(const char *pattern, const char *name)
{
	for (const char *tail = *name ? name : NULL; tail;
	     tail = strchr(tail, '/') ? strchr(tail, '/') + 1 : NULL)
		if (!fnmatch(pattern, tail, FNM_NOESCAPE | FNM_PATHNAME))
			return true;
	return false;
}

/* kubectl shows an id as containerd://ID. */
static bool matches_id(const char *word, const char *id)
{
	word = strstr(word, "://") ? strstr(word, "://") + 3 : word;
	return strlen(word) >= ID_PREFIX_LEAST && !strncmp(word, id, strlen(word));
}

static bool matches_service(const char *word, const char *unit)
{
	return !strncmp(word, unit, strlen(word)) && !strcmp(unit + strlen(word), ".service");
}

/* A container in another, as in a pod that runs Docker, is part of that too. */
static bool matches_owner(const struct owners *owners, enum owner_filter filter, const char *word,
			  const char *path)
{
	struct owner_names names = { .ids.outer_length = strlen(path) };

	do {
		find_names(owners, path, names.ids.outer_length, &names);
		if (filter == FILTER_POD ? matches_a_tail(word, names.full_pod) ||
						   matches_id(word, names.ids.pod)
					 : matches_a_tail(word, names.full_container) ||
						   matches_id(word, names.ids.container) ||
						   matches_service(word, names.full_container))
			return true;
	} while (names.ids.outer_length);
	return false;
}

/* The cgroup or any above it, with or without the slashes at its ends and the mount point. */
static bool matches_cgroup(const char *word, const char *path)
{
	static const char *const mounts[] = { "/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event",
					      "/sys/fs/cgroup" };
	char pattern[4 * KIB];

	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++)
		if (!fnmatch(mounts[i], word, FNM_LEADING_DIR))
			word += strlen(mounts[i]);
	word += strspn(word, "/");

	size_t length = strlen(word);

	while (length && word[length - 1] == '/')
		length--;
	(void)snprintf(pattern, sizeof(pattern), "/%.*s", (int)length, word);
	return !length || !fnmatch(pattern, path, FNM_NOESCAPE | FNM_PATHNAME | FNM_LEADING_DIR);
}

static int apply_filters(struct owners *owners, struct known_cgroup *cgroup)
{
	cgroup->owner.wanted = true;
	for (enum owner_filter filter = 0; filter < FILTER_COUNT; filter++) {
		const struct word_list *words = &owners->filters[filter];
		bool any = !words->count;

		for (size_t i = 0; i < words->count; i++) {
			const char *word = words->items[i];

			if (filter == FILTER_CGROUP
				    ? !matches_cgroup(word, cgroup->path)
				    : !matches_owner(owners, filter, word, cgroup->path))
				continue;
			any = true;
			TRY(hashmap_put(owners->matched, (uintptr_t)word, owners->matched));
		}
		cgroup->owner.wanted &= any;
	}
	return 0;
}

static uint32_t name_group(const struct owners *owners, uint64_t id, const char *path,
			   const struct owner_names *names)
{
	char number[32], short_id[CONTAINER_ID_SHORT + 1];
	struct label label = { path };

	(void)snprintf(number, sizeof(number), "[id %" PRIu64 "]", id);
	(void)snprintf(short_id, sizeof(short_id), "%.*s", CONTAINER_ID_SHORT,
		       names->ids.container);
	if (owners->by == BY_HOST)
		label.name = owners->host;
	else if (!*path)
		label.name = number;
	else if (owners->by == BY_POD)
		label.name = *names->pod ? names->full_pod : "[no pod]";
	else if (owners->by == BY_CONTAINER && *names->full_container)
		label = (struct label){ names->full_container, short_id };
	return labels_add(owners->profile->labels, label);
}

static void add_tag(const struct owners *owners, struct buf *tags, const char *key,
		    const char *value)
{
	if (*key && *value)
		buf_add_u32(tags,
			    labels_add(owners->profile->labels, (struct label){ key, value }));
}

static int find_tags(const struct owners *owners, const struct owner_names *names, uint32_t *ret)
{
	struct feature_cursor given = appendix_cursor(owners->features, APPENDIX_LABELS);
	AUTO(buf_done) struct buf tags = { 0 };

	while (given.left && !given.overrun) {
		const char *key = appendix_take_text(&given);

		add_tag(owners, &tags, key, appendix_take_text(&given));
	}
	if (!appendix_label(owners->features, "host"))
		add_tag(owners, &tags, "host",
			features_string(owners->features, FEATURE_HOSTNAME) ?: "");
	add_tag(owners, &tags, "namespace", names->namespace);
	add_tag(owners, &tags, "pod", names->pod);
	add_tag(owners, &tags, "container", names->container);
	add_tag(owners, &tags, "unit", *names->container ? "" : names->ids.unit);
	return profile_add_tags(owners->profile, &tags, ret);
}

static int judge(struct owners *owners, uint64_t id, struct known_cgroup *cgroup)
{
	struct owner_names names;

	find_names(owners, cgroup->path, strlen(cgroup->path), &names);
	cgroup->judged = true;
	cgroup->owner.unnamed =
		id &&
		(!*cgroup->path || (owners->by_name && names.ids.kubernetes && !*names.namespace));
	if (owners->by >= BY_CGROUP)
		cgroup->owner.group = name_group(owners, id, cgroup->path, &names);
	if (owners->with_tags)
		TRY(find_tags(owners, &names, &cgroup->owner.tags));
	return apply_filters(owners, cgroup);
}

int owners_add_path(struct owners *owners, uint64_t id, const char *path)
{
	size_t size = strlen(path) + 1;
	struct known_cgroup *cgroup = calloc(1, sizeof(*cgroup) + size);

	free(hashmap_remove(&owners->cgroups, id));
	if (!cgroup || hashmap_put(&owners->cgroups, id, cgroup) < 0) {
		free(cgroup);
		return -ENOMEM;
	}
	memcpy(cgroup->path, path, size);
	return 0;
}

const struct owner *owners_get(struct owners *owners, uint64_t id)
{
	struct known_cgroup *cgroup = hashmap_get(&owners->cgroups, id);

	if (!cgroup && owners_add_path(owners, id, "") == 0)
		cgroup = hashmap_get(&owners->cgroups, id);
	return cgroup && (cgroup->judged || judge(owners, id, cgroup) == 0) ? &cgroup->owner : NULL;
}

void owners_done(struct owners *owners)
{
	hashmap_done_with_values(&owners->cgroups);
}
