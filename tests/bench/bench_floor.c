/* bench_floor [RECORDING OPTIONS] COMMAND...: the least that any recorder could cost.
 * It opens the events as lrec does, wakes when a ring is half full, and releases it unread. */
#include <err.h>
#include <poll.h>

#include "recorder/counters/counters.h"
#include "recorder/counters/ring.h"
#include "recorder/host/command.h"
#include "recorder/options/record_options.h"

struct recorder {
	struct record_options options;
	struct signals signals;
	struct target target;
	struct plan plan;
	struct command command;
	struct counters *counters;
};

static int start(struct recorder *recorder, int argc, char **argv, struct error *err)
{
	struct record_options *options = &recorder->options;
	int first = argc;

	TRY(record_options_parse(options, argc, argv, &first, err));
	if (first == argc)
		return error_usage(err, "give recording options and a command");
	TRY(record_options_settle(options, argv, first, err));
	TRY(target_resolve(&options->settings.target, options->settings.command, &recorder->target,
			   err));

	struct plan_scope scope = capture_scope(&options->settings, &recorder->target);
	struct ring_request rings = { options->settings.capture.ring_size };

	TRY(plan_make(&options->settings.events, &scope, &recorder->plan, err));
	TRY(signals_take(&recorder->signals, err));
	TRY(command_fork(&recorder->command, options->settings.command, &recorder->signals, NULL,
			 NULL, err));
	recorder->target.command = recorder->command.pid;
	TRY(counters_open(&recorder->plan, &recorder->target, &rings, false, &recorder->counters,
			  err));
	return command_start(&recorder->command, err);
}

static int release_until_the_end(struct recorder *recorder, struct error *err)
{
	size_t count;
	struct ring *rings = counters_rings(recorder->counters, &count);
	AUTO_FREE struct pollfd *polled = calloc(count + 1, sizeof(*polled));

	if (!polled)
		return error_no_memory(err);
	for (size_t i = 0; i <= count; i++)
		polled[i] =
			(struct pollfd){ i < count ? rings[i].fd : recorder->signals.fd, POLLIN };
	while (poll(polled, count + 1, -1) >= 0 && !polled[count].revents)
		for (size_t i = 0; i < count; i++)
			ring_release(&rings[i], ring_head(&rings[i]));
	return command_reap(&recorder->command) ? 0 : error_plain(err, EINTR, "interrupted");
}

int main(int argc, char **argv)
{
	static struct recorder recorder = { .signals = SIGNALS_INIT, .command = COMMAND_INIT };
	struct error err;

	if (start(&recorder, argc, argv, &err) < 0 || release_until_the_end(&recorder, &err) < 0)
		errx(255, "%s", err.message);
	return command_exit_status(&recorder.command);
}
