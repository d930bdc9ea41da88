#include "recorder/commands/gate/explain_record.h"

#include <string.h>
#include <sys/mman.h>

#include "recorder/cli/say.h"
#include "recorder/engine/capture.h"
#include "recorder/host/exit_status.h"
#include "recorder/options/record_options.h"

#define SAMPLES_WANTED 20000
#define SHORTEST_PERIOD_NS 50000
#define TRIES_MOST 5
#define LOSS_ALLOWED 0.002
#define STACK_BYTES 16384

static void name_event(const struct figure *figure, struct buf *out)
{
	const char *event = figure->event;
	bool user = !strcmp(figure->levels, "user"), kernel = !strcmp(figure->levels, "kernel");

	if (!strcmp(event, "peak-rss"))
		event = "page-faults";
	else if (!strcmp(event, "wall-time") || !strcmp(event, "cpu-time"))
		event = "cpu-clock";
	buf_printf(out, "%s", event);
	if (user || kernel)
		buf_printf(out, "%s%c", *event && event[strlen(event) - 1] == '/' ? "" : ":",
			   user ? 'u' : 'k');
}

static bool is_prime(uint64_t number)
{
	for (uint64_t divisor = 2; divisor <= number / divisor; divisor++)
		if (number % divisor == 0)
			return false;
	return true;
}

/* A prime, so that it does not keep step with a loop. */
static uint64_t choose_period(const struct figure *figure, unsigned try)
{
	double total = series_median(&figure->now);

	if (figure->unit == UNIT_BYTES)
		total /= (double)sysconf(_SC_PAGESIZE);

	uint64_t period = (uint64_t)(total / SAMPLES_WANTED);

	period = MAX(period, figure->unit == UNIT_NS ? SHORTEST_PERIOD_NS : 1) << 2 * try;
	while (!is_prime(period))
		period++;
	return period;
}

struct attempt {
	const struct figure *figure;
	enum side side;
	char *const *command;
	const char *path;
	uint64_t period;
	bool *whole; /* shared with the child: next to nothing was lost */
};

static int choose_settings(const struct attempt *attempt, struct buf *event,
			   struct capture_settings *settings, struct error *err)
{
	struct event_options *events = &settings->events;

	settings->command = settings->command_line = attempt->command;
	settings->output.path = attempt->path;
	events->period = attempt->period;
	/* Unwinding needs no frame pointers, which the C library mostly lacks. */
	events->call_graph = (struct call_graph){ CALL_GRAPH_UNWIND, STACK_BYTES };
	if (event->failed)
		return error_no_memory(err);
	TRY(event_steps_add(&events->steps, STEP_EVENTS, buf_text(event), err));
	if (attempt->figure->filter)
		TRY(event_steps_add(&events->steps, STEP_FILTER, attempt->figure->filter, err));
	return output_options_settle(&settings->output, err);
}

/* It runs in a child, so that the gate's timeout and signals treat it as any other run, and what
 * the engine changes of its process does not reach later ones. */
static int capture(const void *context)
{
	const struct attempt *attempt = context;
	AUTO(record_options_done) struct record_options options = { 0 };
	AUTO(buf_done) struct buf event = { 0 };
	struct error err;

	say_set_level(SAY_QUIET);
	say_status_forget();
	record_options_defaults(&options);
	name_event(attempt->figure, &event);
	if (choose_settings(attempt, &event, &options.settings, &err) < 0) {
		say_error(&err);
		return EXIT_FAILED;
	}

	AUTO(capture_result_done) struct capture_result result;
	const struct figures *figures = &result.figures;

	if (capture_run(&options.settings, &(struct capture_observer){ 0 }, &result) < 0)
		say_error(&result.outcome.failure);
	*attempt->whole = !figures->throttles &&
			  (double)figures->lost <= LOSS_ALLOWED * (double)figures_samples(figures);

	int status = capture_exit_status(&result);

	if (status >= EXIT_BY_SIGNAL)
		signals_die_by(status - EXIT_BY_SIGNAL);
	return status;
}

static int record_whole(struct launcher *launcher, struct attempt *attempt, struct error *err)
{
	for (unsigned try = 0; try < TRIES_MOST; try++) {
		attempt->period = choose_period(attempt->figure, try);
		unlink(attempt->path); /* or the recorder would keep it as .old */
		TRY(launch_through(launcher, attempt->side, "the recorder", capture, attempt, err));
		if (*attempt->whole)
			return 0;
	}
	return error_plain(err, ENOBUFS, "samples were lost in each of %d recordings", TRIES_MOST);
}

int explain_record(struct launcher *launcher, const struct figure *figure, enum side side,
		   const char *path, struct error *err)
{
	const struct gate_command *command = &launcher->options->commands[side];
	AUTO(buf_done) struct buf reachable = { 0 };

	/* The recorder runs in the command's folder. */
	if (command->directory && *path != '/') {
		AUTO_FREE char *here = getcwd(NULL, 0);

		if (!here)
			return error_set(err, errno, "cannot tell the current folder");
		buf_printf(&reachable, "%s/%s", here, path);
		path = buf_text(&reachable);
	}

	bool *whole = mmap(NULL, sizeof(*whole), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			   -1, 0);

	if (whole == MAP_FAILED)
		return error_no_memory(err);

	int rc = record_whole(
		launcher, &(struct attempt){ figure, side, command->argv, path, .whole = whole },
		err);

	munmap(whole, sizeof(*whole));
	return rc;
}
