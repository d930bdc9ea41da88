#include "recorder/sideband/sideband_options.h"

#include "common/text.h"
#include "recorder/options/groups.h"
#include <string.h>

/* Parses a comma-separated list of `names` into the union of their `bits`. */
static int parse_list(const char *text, const char *const *names, const unsigned *bits,
		      size_t count, unsigned *ret, struct error *err)
{
	AUTO_FREE char *copy = strdup(text);
	char *rest = copy;
	unsigned chosen = 0;

	if (!copy)
		return error_no_memory(err);
	while (rest) {
		int index = text_pick(strsep(&rest, ","), names, count, err);

		TRY(index);
		chosen |= bits[index];
	}
	*ret = chosen;
	return 0;
}

static int parse_kinds(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "mmap", "comm", "task", "all", "none" };
	static const unsigned bits[] = { SIDEBAND_MMAP, SIDEBAND_COMM, SIDEBAND_TASK, SIDEBAND_ALL,
					 0 };
	unsigned kinds = 0;

	if (!use->negated)
		TRY(parse_list(use->text, names, bits, ARRAY_SIZE(names), &kinds, err));
	*(unsigned *)field = SIDEBAND_ALL & ~kinds;
	return 0;
}

static int parse_synth(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = { "task", "mmap", "cgroup", "all", "no", "none" };
	static const unsigned bits[] = {
		SYNTH_TASKS, SYNTH_TASKS | SYNTH_MAPPINGS, SYNTH_CGROUPS, SYNTH_ALL, 0, 0
	};
	unsigned parts;

	TRY(parse_list(use->text, names, bits, ARRAY_SIZE(names), &parts, err));
	*(unsigned *)field = SYNTH_ALL & ~parts;
	return 0;
}

#define FIELD(member) offsetof(struct sideband_options, member)

static const struct option_spec specs[] = {
	{ 0, "embed-symbols", NULL, option_flag, FIELD(embed_symbols),
	  "put the names of the sampled functions in each file, for any machine to read" },
	{ 0, "embed-memory", "SIZE", option_size, FIELD(embed_memory),
	  "the most that its tables of symbols may take (default: 128M)" },
	{ 0, "sideband", "LIST", parse_kinds, FIELD(kinds_left_out),
	  "write only these of mmap, comm and task; --no-sideband writes none", OPTION_NEGATABLE },
	{ 0, "no-prune", NULL, option_flag, FIELD(no_prune),
	  "write the names and mappings that no sample needs too" },
	{ 0, "synth", "LIST", parse_synth, FIELD(synth_left_out),
	  "what to read of running tasks: task, mmap, cgroup, all or no" },
	{ 0, "tail-synthesize", NULL, option_flag, FIELD(tail_synthesize),
	  "read running tasks at the end, not the start" },
	{ 'B', "no-buildid", NULL, option_flag, FIELD(no_buildid),
	  "write no build ids; implies -N" },
	{ 'N', "no-buildid-cache", NULL, option_choice, FIELD(no_buildid_cache),
	  "copy no images into the build-id cache" },
	{ 0, "buildid-all", NULL, option_flag, FIELD(buildid_all),
	  "write the build id of every mapped file, sampled or not" },
	{ 0, "buildid-dir", "DIR", option_text, FIELD(buildid_dir),
	  "the build-id cache (default: ~/.debug)" },
	{ 0, "buildid-cache-size", "SIZE", option_size, FIELD(buildid_cache_size),
	  "stop adding to the cache at this size (default: 2G)" },
	{ 0, "buildid-cache-evict", NULL, option_flag, FIELD(buildid_cache_evict),
	  "fill --buildid-dir, and make room there by deleting the images needed longest ago" },
	{ 0, "vmlinux", "FILE", option_text, FIELD(vmlinux),
	  "the running kernel's image, to be put in the cache" },
};

const struct option_group sideband_option_group = { "Names and symbols", specs, ARRAY_SIZE(specs) };
