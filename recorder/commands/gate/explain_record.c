#include "recorder/commands/gate/explain_record.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "recorder/host/privilege.h"
#include "recorder/profile/gather.h"

#define SAMPLES_WANTED 20000
#define SHORTEST_PERIOD_NS 50000
#define TRIES_MOST 5
#define LOSS_ALLOWED 0.2 /* percent */

/* Unwinding needs no frame pointers, which the C library mostly lacks. */
#define CALL_GRAPH "--call-graph=unwind,16384"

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

static void add_word(struct buf *argv, const char *word)
{
	buf_add(argv, &word, sizeof(word));
}

static int run_recorder(struct launcher *launcher, const struct recording *recording,
			uint64_t period, struct error *err)
{
	AUTO(command_done) struct command command = COMMAND_INIT;
	AUTO(buf_done) struct buf event = { 0 };
	AUTO(buf_done) struct buf argv = { 0 };
	struct run_usage usage;
	char count[32];

	name_event(recording->figure, &event);
	(void)snprintf(count, sizeof(count), "%" PRIu64, period);

	const char *words[] = { "/proc/self/exe",
				"record",
				"-q",
				CALL_GRAPH,
				"-c",
				count,
				"-o",
				recording->path,
				"-e",
				buf_text(&event) };

	buf_add(&argv, words, sizeof(words));
	if (recording->figure->filter) {
		add_word(&argv, "--filter");
		add_word(&argv, recording->figure->filter);
	}
	add_word(&argv, "--");
	for (char *const *word = recording->command; *word; word++)
		add_word(&argv, *word);
	add_word(&argv, NULL);
	if (event.failed || argv.failed)
		return error_no_memory(err);
	unlink(recording->path); /* or the recorder would keep it as .old */
	TRY(launch_hold(launcher, (char *const *)argv.data, &command, err));
	command.name = "the recorder";
	return launch_finish(launcher, &command, &usage, err);
}

int explain_record(struct launcher *launcher, const struct recording *recording,
		   struct resolver *resolver, struct profile *profile, struct error *err)
{
	/* A capture names the files that are read. The recorder regains its own at its exec. */
	privilege_shed();
	for (unsigned try = 0; try < TRIES_MOST; try++) {
		profile_done(profile);
		*profile = (struct profile){ resolver->labels };
		TRY(run_recorder(launcher, recording, choose_period(recording->figure, try), err));
		TRY(gather(profile, recording->path, &(struct sample_choice){ 0 }, resolver, err));
		if (profile->event_count != 1)
			return error_plain(err, EINVAL, "it is not one event to the recorder");
		if (!profile->throttles &&
		    percent_of((double)profile->lost, profile->seen) <= LOSS_ALLOWED)
			return 0;
	}
	return error_plain(err, ENOBUFS, "samples were lost in each of %d recordings", TRIES_MOST);
}
