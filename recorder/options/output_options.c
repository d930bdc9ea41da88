#include "recorder/output/output_options.h"

#include <string.h>
#include <zstd.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/compact/compact.h"
#include "recorder/options/groups.h"
#include "writer/encoder.h"

#define SHORTEST_INTERVAL (10 * NS_PER_MS) /* segment names count hundredths of a second */

int option_compression(void *field, const struct option_use *use, struct error *err)
{
	struct compression_choice *choice = field;
	uint64_t level = 0;

	if (use->text)
		TRY(parse_number(use->text, &level, err));
	if (level > (uint64_t)ZSTD_maxCLevel()) {
		notice("zstd's highest level is %d, so that is used", ZSTD_maxCLevel());
		level = (uint64_t)ZSTD_maxCLevel();
	}
	*choice =
		(struct compression_choice){ true, use->text || use->negated ? (int)level
									     : ENCODER_LEVEL_AUTO };
	return 0;
}

int option_compact(void *field, const struct option_use *use, struct error *err)
{
	uint64_t interval = use->negated ? 0 : COMPACT_INTERVAL_DEFAULT;

	if (use->text)
		TRY(parse_duration(use->text, &interval, err));
	if (use->text && interval < SHORTEST_INTERVAL)
		return error_usage(err, "the interval must be 10ms or more, not '%s'", use->text);
	*(uint64_t *)field = interval;
	return 0;
}

static int parse_checkpoint(void *field, const struct option_use *use, struct error *err)
{
	if (!use->negated)
		return option_duration(field, use, err);
	*(uint64_t *)field = UINT64_MAX;
	return 0;
}

/* As in perf, "10m" is minutes and "10M" is mebibytes. */
static int parse_trigger(struct switch_triggers *triggers, const char *word, struct error *err)
{
	size_t length = strlen(word);
	bool has_unit = length && strspn(word, "0123456789.") < length;
	struct error ignored;
	uint64_t value = 0;

	if (strcmp(word, "signal") == 0) {
		triggers->on_signal = true;
	} else if (has_unit && parse_duration(word, &value, &ignored) == 0 &&
		   value >= SHORTEST_INTERVAL) {
		triggers->interval_ns = value;
	} else if (has_unit && !strchr("smhd", word[length - 1]) &&
		   parse_size(word, &value, &ignored) == 0 && value) {
		triggers->size = value;
	} else {
		return error_usage(err,
				   "'%s' is not 'signal', a size such as 100M, or a duration of "
				   "10ms or more, such as 30s or 5m",
				   word);
	}
	return 0;
}

static int parse_triggers(void *field, const struct option_use *use, struct error *err)
{
	AUTO_FREE char *list = strdup(use->text ? use->text : "signal");

	*(struct switch_triggers *)field = (struct switch_triggers){ 0 };
	if (!list)
		return error_no_memory(err);
	for (char *rest = list; rest && !use->negated;)
		TRY(parse_trigger(field, strsep(&rest, ","), err));
	return 0;
}

#define FIELD(member) offsetof(struct output_options, member)

static const struct option_spec output_specs[] = {
	{ 'o', "output", "FILE", option_text, FIELD(path),
	  "where to write (perf.data); - or a FIFO gets the pipe format" },
	{ 'z', "compression-level", "[LEVEL]", option_compression, FIELD(compression),
	  "compress with zstd (level 5 while there is time, else 1)", OPTION_NEGATABLE },
	{ 0, "compact", "[INTERVAL]", option_compact, FIELD(compact_ns),
	  "fold the equal stacks of each interval (10s) into one sample; implies -z",
	  OPTION_NEGATABLE },
	{ 0, "max-size", "SIZE", option_size, FIELD(max_size),
	  "stop before the file passes this size", OPTION_NEGATABLE },
	{ 0, "checkpoint", "DURATION", parse_checkpoint, FIELD(checkpoint_ns),
	  "how often new data is made safe from kill -9 (1s); --no-checkpoint for never",
	  OPTION_NEGATABLE },
	{ 0, "fsync", NULL, option_flag, FIELD(fsync),
	  "make checkpoints safe from power loss too" },
};

static const struct option_spec rotation_specs[] = {
	{ 0, "switch-output", "[WHEN]", parse_triggers, FIELD(triggers),
	  "start a new file on any of: signal (SIGUSR2, the default), a size such as 100M, a "
	  "duration such as 5m",
	  OPTION_NEGATABLE },
	{ 0, "overwrite", NULL, option_flag, FIELD(overwrite),
	  "keep only the latest samples, and write them on SIGUSR2, a switch, or exit" },
	{ 0, "timestamp-filename", NULL, option_flag, FIELD(timestamp_name),
	  "add the time to the file's name" },
	{ 0, "switch-max-files", "N", option_number, FIELD(max_files),
	  "keep only this run's newest N segments", OPTION_NEGATABLE },
	{ 0, "max-total", "SIZE", option_size, FIELD(max_total),
	  "delete this output's oldest segments, of any run, to stay within SIZE",
	  OPTION_NEGATABLE },
	{ 0, "on-segment", "COMMAND", option_text, FIELD(hook),
	  "run a shell command on each finished file, whose path is $1", OPTION_NEGATABLE },
	{ 0, "ship", "COMMAND", option_text, FIELD(ship),
	  "like --on-segment, but tried again until it succeeds, after a restart too",
	  OPTION_NEGATABLE },
	{ 0, "ship-timeout", "DURATION", option_duration, FIELD(ship_timeout_ns),
	  "end a --ship command that takes longer (5m)" },
};

const struct option_group output_option_group = { "Output", output_specs,
						  ARRAY_SIZE(output_specs) };
const struct option_group rotation_option_group = { "Segments", rotation_specs,
						    ARRAY_SIZE(rotation_specs) };
