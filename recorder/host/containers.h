/* recorder/host/containers.h: whose a cgroup is, going by its path, and the names that a kubelet
 * has for pods and containers. Nothing here looks at this machine. */
#pragma once
#include "common/appendix.h"
#include "common/hashmap.h"

#define CONTAINER_ID_LENGTH 64
#define CONTAINER_ID_SHORT 12 /* as runtimes list it */

/* Each text is the innermost of its kind, or empty. */
struct cgroup_owner {
	char container[CONTAINER_ID_LENGTH + 1];
	char pod[CONTAINER_ID_LENGTH + 1]; /* Kubernetes' uid, or Podman's id */
	char unit[256];                    /* systemd's */
	bool kubernetes;
	size_t outer_length; /* of the path that leads to the container, which may be in another */
};

void cgroup_owner_of(const char *path, size_t length, struct cgroup_owner *ret);

struct pod_name {
	const char *id; /* a pod's uid, or a container's id, which may be cut short */
	const char *namespace, *pod;
	const char *container; /* empty for a pod */
	uint64_t added;        /* the table's `additions` when it was last added */
	uint64_t mark;         /* the caller's */
};

/* A zeroed table is empty. */
struct pod_names {
	struct hashmap by_id;
	uint64_t additions;
};

void pod_names_done(struct pod_names *names);

/* NULL if there is none. */
struct pod_name *pod_names_find(const struct pod_names *names, const char *id);

/* These take the name of an entry in the kubelet's pods/ or containers/, and pass over one that is
 * not the kubelet's. Each gives 0 or -ENOMEM. */
int pod_names_add_pod(struct pod_names *names, const char *entry);
int pod_names_add_container(struct pod_names *names, const char *entry);

/* Forgets all but the last `count` that were added. */
void pod_names_keep_last(struct pod_names *names, uint64_t count);

/* To and from APPENDIX_CONTAINERS. Loading gives 0 or -ENOMEM. */
void pod_name_save(const struct pod_name *name, struct buf *section);
int pod_names_load(struct pod_names *names, const struct features *features);
