#include "recorder/events/pmu.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/file.h"
#include "common/units.h"

/* Gives 1, or 0 for a folder that is no PMU or has no CPU online. */
static int read_pmu(struct pmu *pmu, struct error *err)
{
	AUTO(buf_done) struct buf cpus = { 0 };
	int64_t type;

	if (file_read_number(&type, "%s/type", pmu->path) < 0)
		return 0;
	pmu->name = strrchr(pmu->path, '/') + 1;
	pmu->type = (uint32_t)type;

	bool lists_cpus = file_read_text(&cpus, "%s/cpus", pmu->path) == 0;

	pmu->core = lists_cpus || strcmp(pmu->name, "cpu") == 0;
	if (!lists_cpus && file_read_text(&cpus, "%s/cpumask", pmu->path) < 0)
		return 1;
	if (cpuset_parse(buf_text(&cpus), &pmu->cpus, err) < 0)
		return error_plain(err, EINVAL, "%s has a malformed list of CPUs", pmu->path);
	return cpuset_count(&pmu->cpus) > 0;
}

int pmus_load(struct pmus *pmus, struct error *err)
{
	AUTO(listing_done) struct listing listing = { 0 };
	char root[PATH_MAX];

	if (pmus->loaded)
		return 0;
	pmus->loaded = true;
	snprintf(root, sizeof(root), "%s/bus/event_source/devices", pmus->sysfs ?: "/sys");

	int rc = listing_read(&listing, "%s", root);

	if (rc < 0 && rc != -ENOENT && rc != -EACCES)
		return error_set(err, -rc, "cannot list %s", root);
	pmus->items = calloc(listing.count + 1, sizeof(*pmus->items));
	if (!pmus->items)
		return error_no_memory(err);
	for (size_t i = 0; i < listing.count; i++) {
		struct pmu pmu = { 0 };

		if (asprintf(&pmu.path, "%s/%s", root, listing.names[i]) < 0)
			return error_no_memory(err);
		rc = read_pmu(&pmu, err);
		if (rc > 0) {
			pmus->items[pmus->count++] = pmu;
			pmus->core_count += pmu.core;
		} else {
			free(pmu.path);
		}
		TRY(rc);
	}
	return 0;
}

void pmus_done(struct pmus *pmus)
{
	for (size_t i = 0; i < pmus->count; i++)
		free(pmus->items[i].path);
	free(pmus->items);
	*pmus = (struct pmus){ 0 };
}

static bool name_matches(const char *name, const char *pattern)
{
	size_t length = strlen(pattern);

	if (fnmatch(pattern, name, 0) == 0)
		return true;
	if (strncmp(name, pattern, length) != 0)
		return false;

	const char *suffix = name + length + (name[length] == '_');

	return *suffix && !suffix[strspn(suffix, "0123456789")];
}

bool pmu_matches(const struct pmu *pmu, const char *pattern)
{
	static const char prefix[] = "uncore_";

	return name_matches(pmu->name, pattern) ||
	       (strncmp(pmu->name, prefix, strlen(prefix)) == 0 &&
		name_matches(pmu->name + strlen(prefix), pattern));
}

static bool is_alias_metadata(const char *name)
{
	static const char *const endings[] = { ".scale", ".unit", ".per-pkg", ".snapshot" };
	const char *dot = strrchr(name, '.');

	for (size_t i = 0; dot && i < ARRAY_SIZE(endings); i++)
		if (strcmp(dot, endings[i]) == 0)
			return true;
	return false;
}

int pmu_aliases(const struct pmu *pmu, struct listing *aliases)
{
	size_t kept = 0;

	if (listing_read(aliases, "%s/events", pmu->path) == -ENOMEM)
		return -ENOMEM;
	for (size_t i = 0; i < aliases->count; i++)
		if (is_alias_metadata(aliases->names[i]))
			free(aliases->names[i]);
		else
			aliases->names[kept++] = aliases->names[i];
	aliases->count = kept;
	return 0;
}

bool pmu_alias(const struct pmu *pmu, const char *name, struct buf *terms)
{
	AUTO(listing_done) struct listing aliases = { 0 };

	if (pmu_aliases(pmu, &aliases) < 0)
		return false;
	for (size_t i = 0; i < aliases.count; i++)
		if (strcasecmp(aliases.names[i], name) == 0)
			return !file_read_text(terms, "%s/events/%s", pmu->path, aliases.names[i]);
	return false;
}

uint64_t *attr_config_word(union attr *attr, const char *name)
{
	static const struct {
		const char *name;
		size_t offset;
	} words[] = {
		{ "config", offsetof(struct perf_event_attr, config) },
		{ "config1", offsetof(struct perf_event_attr, config1) },
		{ "config2", offsetof(struct perf_event_attr, config2) },
		{ "config3", ATTR_SIZE_PORTABLE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (strcmp(name, words[i].name) == 0)
			return &attr->words[words[i].offset / 8];
	return NULL;
}

/* A format, such as "config:0-7,32-35", lists its bits as a list of CPUs is written. */
static uint64_t *parse_format(char *format, union attr *attr, uint64_t *ret_mask)
{
	uint64_t *word = attr_config_word(attr, strsep(&format, ":"));
	struct error ignored;
	struct cpuset bits;

	if (!format || cpuset_parse(format, &bits, &ignored) < 0 || cpuset_last(&bits) >= 64)
		return NULL;
	*ret_mask = bits.words[0];
	return *ret_mask ? word : NULL;
}

int pmu_set_field(const struct pmu *pmu, const char *key, const char *value, union attr *attr,
		  struct error *err)
{
	AUTO(buf_done) struct buf format = { 0 };
	uint64_t mask = 0, number = 1;

	if (file_read_text(&format, "%s/format/%s", pmu->path, key) < 0)
		return 0;

	AUTO_FREE char *text = strdup(buf_text(&format));
	uint64_t *word = text ? parse_format(text, attr, &mask) : NULL;

	if (!word)
		return error_plain(err, ENOTSUP,
				   "%s/format/%s reads '%s', which lrec cannot encode", pmu->path,
				   key, buf_text(&format));

	int width = __builtin_popcountll(mask);

	if (value)
		TRY(parse_number(value, &number, err));
	else if (width > 1)
		return error_usage(err, "'%s' has %d bits, so it needs a value: %s=N", key, width,
				   key);
	if (width < 64 && number >> width)
		return error_usage(err, "%s is too large for %s's '%s'; the most is %#" PRIx64,
				   value, pmu->name, key, (UINT64_C(1) << width) - 1);
	*word &= ~mask;
	for (; mask; mask &= mask - 1, number >>= 1)
		*word |= number & 1 ? mask & -mask : 0;
	return 1;
}
