#include "recorder/output/output_options.h"

#include <string.h>

#include "common/outfile.h"
#include "writer/encoder.h"

void compression_follow_compact(struct compression_choice *choice, uint64_t compact_ns)
{
	if (compact_ns && !choice->given)
		*choice = (struct compression_choice){ true, ENCODER_LEVEL_AUTO };
}

#define SHIP_TIMEOUT (300 * NS_PER_SEC)

bool output_options_switching(const struct output_options *options)
{
	const struct switch_triggers *triggers = &options->triggers;

	return triggers->on_signal || triggers->on_event || triggers->size || triggers->interval_ns;
}

bool output_options_segmented(const struct output_options *options)
{
	return output_options_switching(options) || (options->overwrite && !options->pipe);
}

bool output_options_stamped(const struct output_options *options)
{
	return output_options_switching(options) || options->timestamp_name;
}

static const char *option_needing_a_file(const struct output_options *options)
{
	if (output_options_switching(options))
		return "--switch-output";
	if (options->ship)
		return "--ship";
	if (options->timestamp_name)
		return "--timestamp-filename";
	if (options->hook)
		return "--on-segment";
	return options->fsync ? "--fsync" : NULL;
}

static bool is_blank(const char *command)
{
	return command && !command[strspn(command, " \t\n")];
}

static int settle_hooks(struct output_options *options, struct error *err)
{
	if (is_blank(options->hook) || is_blank(options->ship))
		return error_usage(err, "%s: the command is empty",
				   is_blank(options->hook) ? "--on-segment" : "--ship");
	if (options->hook && options->ship)
		return error_usage(err,
				   "--ship and --on-segment cannot go together: give --ship one "
				   "command that does both");
	if (options->ship_timeout_ns && !options->ship)
		return error_usage(err, "--ship-timeout needs --ship");
	if (!options->ship_timeout_ns)
		options->ship_timeout_ns = SHIP_TIMEOUT;
	/* Only a file with a name of its own can wait for a later run. */
	options->timestamp_name |= options->ship != NULL;
	return 0;
}

int output_options_settle(struct output_options *options, struct error *err)
{
	if (!options->path)
		options->path = "perf.data";
	if (!options->checkpoint_ns)
		options->checkpoint_ns = NS_PER_SEC;
	TRY(settle_hooks(options, err));
	options->pipe = outfile_is_stream(options->path);
	if (options->pipe && option_needing_a_file(options))
		return error_usage(err, "%s needs a regular file, and %s is a stream",
				   option_needing_a_file(options), options->path);
	if ((options->max_files || options->max_total) && !output_options_segmented(options) &&
	    !options->timestamp_name)
		return error_usage(err,
				   "%s deletes segments, and there will be none: add "
				   "--switch-output, or use --max-size to bound one file",
				   options->max_total ? "--max-total" : "--switch-max-files");
	if (options->overwrite && options->triggers.size)
		return error_usage(
			err, "--overwrite writes nothing between snapshots, so --switch-output "
			     "cannot go by size: give a duration or 'signal'");
	return 0;
}
