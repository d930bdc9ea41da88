#include "recorder/stacks/stacks.h"

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/cli/version.h"
#include "recorder/stacks/trim.h"

struct stacks {
	struct stacks_setup setup;
	struct stage *trimmer; /* or NULL */
};

static const struct option_spec specs[] = {
	{ 0, "no-trim", NULL, option_flag, offsetof(struct stacks_options, no_trim),
	  "with --call-graph dwarf, write each stack's padding too, as perf does" },
};

const struct option_group stacks_option_group = { "Stacks", specs, ARRAY_SIZE(specs) };

int stacks_new(const struct stacks_setup *setup, struct stacks **ret, struct error *err)
{
	AUTO_FREE struct stacks *stacks = calloc(1, sizeof(*stacks));

	if (!stacks)
		return error_no_memory(err);
	stacks->setup = *setup;
	if (!setup->options->no_trim && schema_has_stacks(setup->schema))
		TRY(trim_stage_new(setup->schema, NULL, &stacks->trimmer, err));
	*ret = TAKE(stacks);
	return 0;
}

void stacks_free(struct stacks *stacks)
{
	if (stacks && stacks->trimmer)
		stacks->trimmer->ops->free(stacks->trimmer);
	free(stacks);
}

const struct schema *stacks_schema(const struct stacks *stacks)
{
	return stacks->setup.schema;
}

struct stage *stacks_stage(struct stacks *stacks)
{
	return stacks->trimmer;
}

void stacks_mark_version(const struct stacks *stacks, struct features *features)
{
	if (stacks->trimmer)
		version_add_word(features, "trimmed");
}

static uint64_t bytes_trimmed(const struct stacks *stacks)
{
	return stacks->trimmer ? trim_stage_stats(stacks->trimmer).removed : 0;
}

void stacks_report(const struct stacks *stacks)
{
	if (bytes_trimmed(stacks))
		say("trimming left out %s of padding after the stacks",
		    format_size(bytes_trimmed(stacks)).text);
}

json_t *stacks_summary(const struct stacks *stacks)
{
	return JSON_OBJECT({ "trimmed", json_boolean(stacks->trimmer) },
			   { "bytes_trimmed", json_count(bytes_trimmed(stacks)) }, );
}
