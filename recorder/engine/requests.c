#include "recorder/engine/requests.h"

#include <inttypes.h>
#include <string.h>

#include "common/notice.h"

#define CONTROL_BYTES_EACH_TURN 256

/* timeout, sudo, systemd and a closing terminal each deliver one request as two signals. */
#define SIGNAL_ECHO (250 * NS_PER_MS)

void requests_renew_grace(struct requests *requests)
{
	if (!requests->outcome->signal)
		return;
	requests->grace_began_ns = clock_ns(CLOCK_MONOTONIC);
	/* Each wait has a bound of its own. This covers calls that should not wait. */
	signals_set_deadline(COMMAND_GRACE + 3 * NS_PER_SEC);
}

static void ask_for_switch(struct requests *requests, const char *who)
{
	if (output_options_segmented(&requests->pipeline->settings->output))
		requests->pipeline->switch_wanted = true;
	else
		notice("%s does nothing without --switch-output or --overwrite on a file", who);
}

static void on_signal(void *context, int fd UNUSED, unsigned events UNUSED)
{
	struct requests *requests = context;

	for (int number; (number = signals_next(&requests->signals));) {
		if (number == SIGUSR2) {
			ask_for_switch(requests, "SIGUSR2");
		} else if (number == SIGCHLD) {
			hooks_reap(requests->pipeline->hooks);
			if (command_reap(requests->command))
				outcome_stop(requests->outcome, ENDING_COMMAND);
		} else if (!requests->outcome->signal) {
			requests->outcome->signal = number;
			requests->outcome->signalled_ns = clock_ns(CLOCK_MONOTONIC);
			outcome_stop(requests->outcome, ENDING_SIGNAL);
			requests_renew_grace(requests);
			output_hurry(requests->pipeline->output);
		} else {
			requests->signalled_twice |= requests->hears_second_signal;
		}
	}
}

static void set_enabled(struct requests *requests, const char *name, bool enabled)
{
	const char *state = enabled ? "enabled" : "disabled";
	struct error err;
	int rc = pipeline_set_enabled(requests->pipeline, name, enabled, &err);

	if (rc == -ENOENT)
		notice("--control: there is no event named '%s'", name);
	else if (rc < 0)
		outcome_fail(requests->outcome, &err);
	else if (name)
		notice("Event %s %s", name, state);
	else
		notice("Events %s", state);
}

static void list_events(const struct schema *schema, const char *detail)
{
	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];
		const struct perf_event_attr *attr = &event->attr.perf;
		const char *rate = attr->freq ? "sample_freq" : "sample_period";

		if (detail && strcmp(detail, "-v") == 0)
			notice_at(NOTICE_ASKED_FOR,
				  "%s: type=%u config=%#llx %s=%llu sample_type=%#llx "
				  "read_format=%#llx",
				  event->name, attr->type, attr->config, rate, attr->sample_period,
				  attr->sample_type, attr->read_format);
		else if (detail && strcmp(detail, "-F") == 0)
			notice_at(NOTICE_ASKED_FOR, "%s: %s=%llu", event->name, rate,
				  attr->sample_period);
		else
			notice_at(NOTICE_ASKED_FOR, "%s", event->name);
	}
}

static void obey(struct requests *requests, const struct control_request *request)
{
	switch (request->verb) {
	case CONTROL_ENABLE:
	case CONTROL_DISABLE:
		if (!requests->outcome->ending)
			set_enabled(requests, request->argument, request->verb == CONTROL_ENABLE);
		break;
	case CONTROL_SNAPSHOT:
		ask_for_switch(requests, "--control: snapshot");
		break;
	case CONTROL_EVLIST:
		list_events(counters_schema(requests->pipeline->counters), request->argument);
		break;
	case CONTROL_STOP:
		outcome_stop(requests->outcome, ENDING_CONTROL);
		break;
	case CONTROL_PING:
		break;
	}
}

/* A flood of requests must not keep the rings and signals waiting, so each turn takes only some. */
void requests_obey_control(struct requests *requests)
{
	struct control *control = &requests->control;
	struct control_request request;

	control->allowance = CONTROL_BYTES_EACH_TURN;
	while (control_next(control, &request)) {
		obey(requests, &request);
		control_acknowledge(control);
	}
	requests->control_waiting = !control->allowance;
	if (control->hung_up)
		loop_unwatch(requests->pipeline->loop, control->fd);
}

static void on_control(void *context, int fd UNUSED, unsigned events UNUSED)
{
	((struct requests *)context)->control_waiting = true;
}

int requests_watch_signals(struct requests *requests, struct error *err)
{
	return loop_watch(requests->pipeline->loop, requests->signals.fd, on_signal, requests, err);
}

int requests_watch_control(struct requests *requests, struct error *err)
{
	return requests->control.fd < 0 ? 0
					: loop_watch(requests->pipeline->loop, requests->control.fd,
						     on_control, requests, err);
}

bool requests_wait(struct requests *requests, uint64_t most_ns, uint64_t signal_grace)
{
	uint64_t now = clock_ns(CLOCK_MONOTONIC);
	bool signalled = requests->outcome->signal;
	struct error err;

	if (signalled) {
		uint64_t first_ns = requests->outcome->signalled_ns;
		uint64_t deadline = requests->grace_began_ns + signal_grace;

		if (now >= deadline || requests->signalled_twice)
			return false;
		if (!requests->hears_second_signal)
			deadline = MAX(now, first_ns + SIGNAL_ECHO);
		most_ns = MIN(most_ns, deadline - now);
	}
	if (loop_wait(requests->pipeline->loop, most_ns, &err) < 0) {
		outcome_fail(requests->outcome, &err);
		return false;
	}
	/* Only now, since an echo may have been pending for long. */
	requests->hears_second_signal =
		signalled && now >= requests->outcome->signalled_ns + SIGNAL_ECHO;
	return true;
}
