/* recorder/profile/owners.h: whose the samples of a capture are: their host, and for each cgroup
 * its container, pod or unit. */
#pragma once
#include "recorder/profile/capture_set.h"
#include "recorder/profile/profile.h"

enum owner_filter {
	FILTER_CONTAINER,
	FILTER_POD,
	FILTER_CGROUP,
	FILTER_COUNT
};

/* What the samples of one cgroup share. */
struct owner {
	bool wanted;    /* by the filters */
	bool unnamed;   /* the capture lacks its path, or the name of its pod */
	uint32_t group; /* its label, if the profile is by cgroup, container, pod or host */
	uint32_t tags;  /* for a stack, if they are kept */
};

/* Set the members up to `with_tags`, and zero the rest. They are borrowed. */
struct owners {
	struct profile *profile;
	const struct pod_names *names;
	const struct word_list
		*filters;        /* by enum owner_filter: patterns, of which one must match */
	struct hashmap *matched; /* gets the address of each that does */
	const struct features *features;
	const char *host;
	enum grouping by;
	bool by_name; /* the names of pods matter */
	bool with_tags;

	struct hashmap cgroups; /* by id */
};

/* Returns 0 or -ENOMEM. */
int owners_add_path(struct owners *owners, uint64_t id, const char *path);

/* `id` is 0 for a sample that has no cgroup. Gives NULL without memory. */
const struct owner *owners_get(struct owners *owners, uint64_t id);

void owners_done(struct owners *owners);
