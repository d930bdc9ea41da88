#include "recorder/engine/settings.h"

#include "recorder/host/perf_event.h"
#include "recorder/images/libdw.h"
#include "recorder/sideband/sideband.h"

/* Returns 0 or -errno. */
static int try_on_self(const union attr *attr)
{
	AUTO_CLOSE int fd = counter_try(attr, &(struct counter_place){ .cpu = -1, .group_fd = -1 });

	return MIN(fd, 0);
}

static bool kernel_is_barred(void)
{
	union attr attr = counter_dummy(NULL);

	attr.perf.exclude_kernel = 0;

	int rc = try_on_self(&attr);

	return rc == -EACCES || rc == -EPERM;
}

static bool libdw_is_there(void)
{
	return libdw_load(&(struct error){ 0 }) == 0;
}

static bool kernel_cannot_defer(void)
{
	union attr attr = counter_dummy(NULL);

	ATTR_FLAGS(&attr) |= ATTR_DEFER_OUTPUT;
	return try_on_self(&attr) == -EINVAL;
}

struct plan_scope capture_scope(const struct capture_settings *settings,
				const struct target *target)
{
	bool off_cpu = settings->events.off_cpu.on;

	return (struct plan_scope){
		.target = target,
		.delayed = settings->capture.delay.delayed,
		.pipe = settings->output.pipe,
		.wall_clock = output_options_segmented(&settings->output) || off_cpu,
		.needs_time = output_options_segmented(&settings->output) ||
			      settings->output.compact_ns || off_cpu,
		.kernel_barred = off_cpu && kernel_is_barred(),
		.can_unwind = libdw_is_there,
		.cannot_defer = kernel_cannot_defer,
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
