#include "recorder/host/containers.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define HEX "0123456789abcdef"
#define UID_LENGTH 36
#define STATIC_UID_LENGTH 32 /* a static pod's is a hash of its manifest */
#define ID_LEAST 32          /* the kubelet cuts a long file name short, and with it the id */

static bool cut_suffix(char *text, const char *suffix)
{
	size_t length = strlen(text), cut = strlen(suffix);

	if (length <= cut || strcmp(text + length - cut, suffix) != 0)
		return false;
	text[length - cut] = '\0';
	return true;
}

static bool is_hex(const char *text, size_t length)
{
	return strspn(text, HEX) == length && !text[length];
}

/* The id that ends `name`, alone or after a runtime's prefix, or NULL. */
static const char *id_in(const char *name)
{
	size_t length = strlen(name);
	const char *id = name + length - MIN(length, CONTAINER_ID_LENGTH);

	return is_hex(id, CONTAINER_ID_LENGTH) && (id == name || strchr("-:_", id[-1])) ? id : NULL;
}

/* podUID, or under systemd kubepods-QOS-podUID.slice, with underscores for the uid's dashes. */
static void take_pod(const char *name, struct cgroup_owner *owner)
{
	const char *mark = strncmp(name, "pod", 3) ? strstr(name, "-pod") : name;
	const char *uid = mark ? strchr(mark, 'd') + 1 : "";
	size_t length = strspn(uid, HEX "-_");

	if ((length != UID_LENGTH && length != STATIC_UID_LENGTH) || !strchr(".", uid[length]))
		return;
	for (size_t i = 0; i < length; i++)
		owner->pod[i] = uid[i] == '_' ? '-' : uid[i];
	owner->pod[length] = '\0';
	owner->kubernetes = true;
}

static void take_unit(char *name, struct cgroup_owner *owner)
{
	static const char *const kinds[] = { ".service", ".scope", ".socket", ".mount", ".swap" };
	const char *kind = strrchr(name, '.') ?: "";

	/* systemd puts an underscore before a name that the kernel might use. */
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (!strcmp(kind, kinds[i]))
			(void)snprintf(owner->unit, sizeof(owner->unit), "%s",
				       name + (*name == '_'));
}

void cgroup_owner_of(const char *path, size_t length, struct cgroup_owner *ret)
{
	bool below_libpod = false;

	*ret = (struct cgroup_owner){ 0 };
	for (size_t at = 0, size; at < length; at += size + 1) {
		char name[NAME_MAX + 1];

		size = MIN(strcspn(path + at, "/"), length - at);
		(void)snprintf(name, sizeof(name), "%.*s", (int)MIN(size, NAME_MAX), path + at);
		take_pod(name, ret);
		take_unit(name, ret);

		bool is_slice = cut_suffix(name, ".slice");

		cut_suffix(name, ".scope");

		const char *id = id_in(name);

		if (id && (is_slice ? !!strstr(name, "libpod_pod_") : below_libpod && id == name)) {
			memcpy(ret->pod, id, sizeof(ret->pod));
			ret->kubernetes = false;
		} else if (id && !is_slice &&
			   !strstr(name, "conmon-")) { /* which only watches one */
			memcpy(ret->container, id, sizeof(ret->container));
			ret->outer_length = at;
		}
		below_libpod = !strcmp(name, "libpod_parent");
	}
}

void pod_names_done(struct pod_names *names)
{
	hashmap_done_with_values(&names->by_id);
}

static uint64_t key_of(const char *id)
{
	size_t length = strlen(id);

	return hash_bytes(id, strchr(id, '-') ? length : MIN(length, ID_LEAST));
}

struct pod_name *pod_names_find(const struct pod_names *names, const char *id)
{
	struct pod_name *name = *id ? hashmap_get(&names->by_id, key_of(id)) : NULL;

	return name && !strncmp(name->id, id, strlen(name->id)) ? name : NULL;
}

static int add(struct pod_names *names, struct pod_name wanted)
{
	struct pod_name *name = hashmap_get(&names->by_id, key_of(wanted.id));
	const char **texts[] = { &wanted.id, &wanted.namespace, &wanted.pod, &wanted.container };
	size_t size = sizeof(*name);

	if (name) {
		name->added = ++names->additions;
		return 0;
	}
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		size += strlen(*texts[i]) + 1;
	name = malloc(size);
	if (!name || hashmap_put(&names->by_id, key_of(wanted.id), name) < 0) {
		free(name);
		return -ENOMEM;
	}

	char *copy = (char *)(name + 1);

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		char *end = stpcpy(copy, *texts[i]);

		*texts[i] = copy;
		copy = end + 1;
	}
	*name = wanted;
	name->added = ++names->additions;
	return 0;
}

/* No name in Kubernetes has an underscore. */
static bool split(const char *entry, char copy[static NAME_MAX + 1], char *parts[static 3])
{
	(void)snprintf(copy, NAME_MAX + 1, "%s", entry);
	for (size_t i = 0; i < 3; i++) {
		parts[i] = strsep(&copy, "_");
		if (!parts[i] || !*parts[i])
			return false;
	}
	return !copy;
}

/* NAMESPACE_POD_UID */
int pod_names_add_pod(struct pod_names *names, const char *entry)
{
	char copy[NAME_MAX + 1], *parts[3];

	if (!split(entry, copy, parts))
		return 0;
	return add(names, (struct pod_name){ parts[2], parts[0], parts[1], "" });
}

/* POD_NAMESPACE_CONTAINER-ID.log */
int pod_names_add_container(struct pod_names *names, const char *entry)
{
	char copy[NAME_MAX + 1], *parts[3];

	if (!split(entry, copy, parts) || !cut_suffix(parts[2], ".log"))
		return 0;

	char *dash = strrchr(parts[2], '-');

	if (!dash || strlen(dash + 1) < ID_LEAST || !is_hex(dash + 1, strlen(dash + 1)))
		return 0;
	*dash = '\0';
	return add(names, (struct pod_name){ dash + 1, parts[1], parts[0], parts[2] });
}

void pod_names_keep_last(struct pod_names *names, uint64_t count)
{
	AUTO(buf_done) struct buf old = { 0 };

	hashmap_for_each(slot, &names->by_id)
		if (names->additions - ((const struct pod_name *)slot->value)->added >= count)
			buf_add_u64(&old, slot->key);
	shortage_note(old.failed ? -ENOMEM : 0);
	for (size_t i = 0; i < old.size / sizeof(uint64_t); i++)
		free(hashmap_remove(&names->by_id, ((const uint64_t *)old.data)[i]));
}

void pod_name_save(const struct pod_name *name, struct buf *section)
{
	appendix_add_text(section, name->id);
	appendix_add_text(section, name->namespace);
	appendix_add_text(section, name->pod);
	appendix_add_text(section, name->container);
}

int pod_names_load(struct pod_names *names, const struct features *features)
{
	struct feature_cursor section = appendix_cursor(features, APPENDIX_CONTAINERS);

	while (section.left) {
		struct pod_name name = { appendix_take_text(&section) };

		name.namespace = appendix_take_text(&section);
		name.pod = appendix_take_text(&section);
		name.container = appendix_take_text(&section);
		if (section.overrun)
			break;
		TRY(add(names, name));
	}
	return 0;
}
