/* recorder/events/pmu.h: the PMUs that sysfs describes: their types, CPUs, fields and aliases. */
#pragma once
#include "common/cpuset.h"
#include "common/format.h"
#include "recorder/events/listing.h"

struct pmu {
	char *path;
	const char *name; /* within `path` */
	uint32_t type;
	bool core;          /* it counts the generic hardware and cache events */
	struct cpuset cpus; /* empty for any */
};

/* Set `sysfs` (NULL is /sys), and zero the rest. */
struct pmus {
	const char *sysfs;
	bool loaded;
	struct pmu *items;
	size_t count;
	size_t core_count; /* above 1 on a hybrid CPU */
};

/* Reads sysfs, the first time only. A host with no sysfs has no PMUs. */
int pmus_load(struct pmus *pmus, struct error *err);
void pmus_done(struct pmus *pmus);

/* Whether `pattern` is a glob for the name, which may lack "uncore_" and a numeric suffix. */
bool pmu_matches(const struct pmu *pmu, const char *pattern);

/* Fills a zeroed listing with the PMU's aliases. Gives 0 or -ENOMEM. */
int pmu_aliases(const struct pmu *pmu, struct listing *aliases);

/* Whether the PMU has this alias, in any case. If so, `terms` holds its definition. */
bool pmu_alias(const struct pmu *pmu, const char *name, struct buf *terms);

/* Puts `value`, or 1 in a one-bit field if it is NULL, into the bits of the field `key`. Gives 1,
 * or 0 if the PMU has no such field. */
int pmu_set_field(const struct pmu *pmu, const char *key, const char *value, union attr *attr,
		  struct error *err);

/* The word of `attr` called config, config1, config2 or config3, or NULL for any other name. */
uint64_t *attr_config_word(union attr *attr, const char *name);
