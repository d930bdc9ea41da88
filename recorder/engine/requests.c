/* recorder/engine/requests.c: what signals and the control channel ask of a recording. */
#include <inttypes.h>
#include <string.h>

#include "common/notice.h"
#include "recorder/engine/session.h"

#define CONTROL_BYTES_EACH_TURN 256

static void ask_for_switch(struct session *session, const char *who)
{
	if (output_options_segmented(&session->options->output))
		session->switch_wanted = true;
	else
		notice("%s does nothing without --switch-output or --overwrite on a file", who);
}

static void on_signal(void *context, int fd UNUSED, unsigned events UNUSED)
{
	struct session *session = context;

	for (int number; (number = signals_next(&session->signals));) {
		if (number == SIGUSR2) {
			ask_for_switch(session, "SIGUSR2");
		} else if (number == SIGCHLD) {
			hooks_reap(&session->hooks);
			if (command_reap(&session->command))
				session_stop(session, ENDING_COMMAND);
		} else if (!session->signal) {
			session->signal = number;
			session->signalled_ns = clock_ns(CLOCK_MONOTONIC);
			session_stop(session, ENDING_SIGNAL);
			/* Each wait has a bound of its own. This covers calls that should not wait.
			 */
			signals_set_deadline(COMMAND_GRACE + 3 * NS_PER_SEC);
		}
	}
}

static void set_enabled(struct session *session, const char *name, bool enabled)
{
	const char *state = enabled ? "enabled" : "disabled";
	struct error err;
	int rc = (enabled ? counters_enable : counters_disable)(session->counters, name, &err);

	if (rc == -ENOENT)
		notice("--control: there is no event named '%s'", name);
	else if (rc < 0)
		session_fail(session, &err);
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

static void obey(struct session *session, const struct control_request *request)
{
	switch (request->verb) {
	case CONTROL_ENABLE:
	case CONTROL_DISABLE:
		if (!session->ending)
			set_enabled(session, request->argument, request->verb == CONTROL_ENABLE);
		break;
	case CONTROL_SNAPSHOT:
		ask_for_switch(session, "--control: snapshot");
		break;
	case CONTROL_EVLIST:
		list_events(counters_schema(session->counters), request->argument);
		break;
	case CONTROL_STOP:
		session_stop(session, ENDING_CONTROL);
		break;
	case CONTROL_PING:
		break;
	}
}

/* A flood of requests must not keep the rings and signals waiting, so each turn takes only some. */
void session_obey_control(struct session *session)
{
	struct control *control = &session->control;
	struct control_request request;

	control->allowance = CONTROL_BYTES_EACH_TURN;
	while (control_next(control, &request)) {
		obey(session, &request);
		control_acknowledge(control);
	}
	session->control_waiting = !control->allowance;
	if (control->hung_up)
		loop_unwatch(session->loop, control->fd);
}

static void on_control(void *context, int fd UNUSED, unsigned events UNUSED)
{
	((struct session *)context)->control_waiting = true;
}

int session_watch_signals(struct session *session, struct error *err)
{
	return loop_watch(session->loop, session->signals.fd, on_signal, session, err);
}

int session_watch_control(struct session *session, struct error *err)
{
	return session->control.fd < 0
		       ? 0
		       : loop_watch(session->loop, session->control.fd, on_control, session, err);
}
