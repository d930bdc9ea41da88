#include "recorder/commands/gate/decide.h"

#include <stdio.h>

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/commands/gate/measure.h"

#define LOG_EVERY (10 * NS_PER_SEC)

struct trial {
	struct probes *probes;
	struct valgrind *valgrind;
	struct launcher *launcher;
	const struct gate_options *options;
	struct gate_result *result;
	struct run_schedule schedule;
	uint64_t logged_at;
};

/* A CI log gets a line now and then, in place of the terminal's live one. */
static void show_progress(struct trial *trial, const char *what, size_t number, size_t total)
{
	const char *name = trial->options->suite ? trial->options->name : "";
	uint64_t now = clock_ns(CLOCK_MONOTONIC);

	if (say_status_wanted() && !trial->options->show_output) {
		say_status("%s%s%s %zu of %zu", name, *name ? ": " : "", what, number, total);
	} else if (now - trial->logged_at >= LOG_EVERY) {
		notice("%s%s%s %zu of %zu", name, *name ? ": " : "", what, number, total);
		trial->logged_at = now;
	}
}

/* With --versus the order goes AB, BA, AB, so that neither a drift nor going first favours one. */
static int take_turn(struct trial *trial, size_t turn, bool warm_up, struct error *err)
{
	bool versus = trial->options->versus;

	if (versus && turn % 2 == 0)
		TRY(measure_sample(trial->probes, trial->launcher, SIDE_BASE, warm_up, err));
	TRY(measure_sample(trial->probes, trial->launcher, SIDE_NOW, warm_up, err));
	if (versus && turn % 2 == 1)
		TRY(measure_sample(trial->probes, trial->launcher, SIDE_BASE, warm_up, err));
	return 0;
}

/* Brings one side up to `look` runs under Valgrind, unless its first two are equal. */
static int count_side(struct trial *trial, enum side side, struct series *series, size_t look,
		      struct error *err)
{
	while (!series->exact && series->count < look) {
		uint64_t count;

		show_progress(trial, "under Valgrind, run", series->count + 1,
			      series->count < 2 ? MIN(look, (size_t)2) : look);
		if (valgrind_count(trial->valgrind, trial->launcher, side, &count, err) < 0)
			return side == SIDE_BASE ? error_prefix(err, "--versus") : -err->code;
		if (series_add(series, count) < 0)
			return error_no_memory(err);
		series->exact = series_repeats(series);
	}
	return 0;
}

static int count_sides(struct trial *trial, struct figure *figure, size_t look, struct error *err)
{
	if (trial->options->versus)
		TRY(count_side(trial, SIDE_BASE, &figure->base, look, err));
	return count_side(trial, SIDE_NOW, &figure->now, look, err);
}

/* Two runs that differ by next to nothing, beside their distance from the threshold, are as good as
 * two equal ones. */
static bool two_runs_decide(const struct figure *figure, struct change *ret)
{
	return figure->source == SOURCE_VALGRIND && figure_is_gated(figure) &&
	       figure->now.count == 2 && (!figure->now.exact || figure->base.count == 2) &&
	       change_between_steady(&figure->base, &figure->now, figure->increase.percent, ret) &&
	       change_verdict(ret, figure->increase.amount) != VERDICT_INCONCLUSIVE;
}

/* These runs are slow, so none is made for the sake of another figure. */
static int count_instructions(struct trial *trial, size_t look, struct error *err)
{
	figures_for_each(figure, &trial->result->figures) {
		if (figure->source != SOURCE_VALGRIND ||
		    (figure->now.count && figure->verdict != VERDICT_INCONCLUSIVE))
			continue;
		TRY(count_sides(trial, figure, MIN(look, (size_t)2), err));
		/* A baseline and a limit are about every run. */
		if (trial->options->save || figure->limited ||
		    !two_runs_decide(figure, &(struct change){ 0 }))
			TRY(count_sides(trial, figure, look, err));
	}
	return 0;
}

static void tell_of_valgrind(struct gate_result *result)
{
	figures_for_each(figure, &result->figures) {
		const struct series *now = &figure->now;

		if (figure->source == SOURCE_VALGRIND && now->exact)
			result_say(result,
				   "instructions were counted under Valgrind, in 2 equal runs");
		else if (figure->source == SOURCE_VALGRIND && now->count > 1)
			result_say(result,
				   "instructions were counted under Valgrind, in %zu runs that "
				   "differ by up to %s",
				   now->count,
				   format_count(series_highest(now) - series_lowest(now)).text);
	}
}

/* A comparison that gates nothing must not pass. */
static int check_gated(const struct trial *trial, struct error *err)
{
	if (!gate_compares(trial->options))
		return 0;
	figures_for_each(figure, &trial->result->figures)
		if (!figure->missing && (figure->increase.given || figure->limited))
			return 0;

	int rc =
		error_plain(err, ENODATA, "nothing is gated: every figure here is noisy by nature");

	error_hint(err, "name one, as in --max-increase cpu-time=10%%");
	return rc;
}

static int judge_figure(struct figure *figure, double risk)
{
	bool percent = !figure->increase.given || figure->increase.percent;

	figure->verdict = figure->limited ? VERDICT_PASS : VERDICT_MEASURED;
	if (figure_is_compared(figure) && !two_runs_decide(figure, &figure->change))
		TRY(change_between(&figure->base, &figure->now, percent, risk, &figure->change));
	if (figure_is_gated(figure))
		figure->verdict = change_verdict(&figure->change, figure->increase.amount);
	figure->runs_over_limit = 0;
	for (size_t i = 0; figure->limited && i < figure->now.count; i++)
		figure->runs_over_limit += figure->now.values[i] > figure->limit;
	if (figure->runs_over_limit)
		figure->verdict = VERDICT_REGRESSION;
	return 0;
}

static int judge(const struct trial *trial, struct error *err)
{
	struct gate_result *result = trial->result;
	size_t gated = 0;

	TRY(check_gated(trial, err));
	figures_for_each(figure, &result->figures)
		gated += figure_is_gated(figure);
	result->risk = schedule_risk(trial->schedule, gated);
	result->verdict = VERDICT_MEASURED;
	figures_for_each(figure, &result->figures) {
		if (!figure->missing && judge_figure(figure, result->risk) < 0)
			return error_no_memory(err);
		result->verdict = MAX(result->verdict, figure->missing ? 0 : figure->verdict);
	}
	return 0;
}

/* Whether an undecided figure would have no interval even after the last run. */
static bool is_hopeless(const struct trial *trial)
{
	size_t most = trial->schedule.most;

	figures_for_each(figure, &trial->result->figures)
		if (figure->verdict == VERDICT_INCONCLUSIVE &&
		    !series_rank(&figure->base, trial->options->versus ? most : figure->base.count,
				 &figure->now, most, trial->result->risk))
			return true;
	return false;
}

static void advise(const struct trial *trial)
{
	const char *more = trial->options->versus
				   ? "raise --max-runs"
				   : "save the baseline with more --runs, raise --max-runs";

	if (is_hopeless(trial))
		result_say(trial->result, "so few runs can never decide: %s", more);
	else
		result_say(trial->result, "to get a verdict, %s, or allow a larger increase", more);
}

int decide(struct probes *probes, struct valgrind *valgrind, struct launcher *launcher,
	   struct error *err)
{
	const struct gate_options *options = launcher->options;
	struct gate_result *result = probes->result;
	struct trial trial = { probes,
			       valgrind,
			       launcher,
			       options,
			       result,
			       { options->runs, options->max_runs },
			       clock_ns(CLOCK_MONOTONIC) };

	TRY(check_gated(&trial, err));
	for (size_t turn = 0; turn < options->warmup; turn++) {
		show_progress(&trial, "warm-up", turn + 1, options->warmup);
		TRY(take_turn(&trial, turn, true, err));
	}
	for (size_t look = options->runs; look; look = schedule_next(trial.schedule, look)) {
		for (; result->runs < look; result->runs++) {
			show_progress(&trial, look == options->runs ? "run" : "undecided, so run",
				      result->runs + 1, look);
			TRY(take_turn(&trial, result->runs, false, err));
		}
		TRY(count_instructions(&trial, look, err));
		TRY(judge(&trial, err));
		if (result->verdict != VERDICT_INCONCLUSIVE || is_hopeless(&trial))
			break;
	}
	tell_of_valgrind(result);
	if (result->verdict == VERDICT_INCONCLUSIVE)
		advise(&trial);
	return 0;
}
