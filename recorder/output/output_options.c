#include "recorder/output/output_options.h"

#include <string.h>

#include "common/outfile.h"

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
	if (options->timestamp_name)
		return "--timestamp-filename";
	if (options->hook)
		return "--on-segment";
	return options->fsync ? "--fsync" : NULL;
}

int output_options_settle(struct output_options *options, struct error *err)
{
	if (!options->path)
		options->path = "perf.data";
	if (!options->checkpoint_ns)
		options->checkpoint_ns = NS_PER_SEC;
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
	if (options->hook && !options->hook[strspn(options->hook, " \t\n")])
		return error_usage(err, "--on-segment: the command is empty");
	return 0;
}
