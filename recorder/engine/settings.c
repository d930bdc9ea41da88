#include "recorder/engine/settings.h"

#include "recorder/sideband/sideband.h"

struct plan_scope capture_scope(const struct capture_settings *settings,
				const struct target *target)
{
	return (struct plan_scope){
		.target = target,
		.delayed = settings->capture.delay.delayed,
		.pipe = settings->output.pipe,
		.wall_clock = output_options_segmented(&settings->output),
		.needs_time =
			output_options_segmented(&settings->output) || settings->output.compact_ns,
		.sideband_asked = sideband_kinds_asked(&settings->sideband),
		.sideband_written = sideband_kinds_written(&settings->sideband),
	};
}

void capture_settings_done(struct capture_settings *settings)
{
	event_options_done(&settings->events);
	free(settings->capture.delay.toggles);
	thread_spec_done(&settings->capture.threads);
}
