/* The gate's interval against tables and brute force, and its error rates by seeded simulation. */
#include <math.h>

#include "recorder/commands/gate/statistics.h"
#include "unit.h"

#define SERIES(...) \
	(&(struct series){ (uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })) })
#define TEN_OF(value) SERIES(value, value, value, value, value, value, value, value, value, value)

static struct change compare(const struct series *base, const struct series *now, bool percent)
{
	struct change change;

	assert_int_equal(change_between(base, now, percent, 0.001, &change), 0);
	return change;
}

UNIT(medians)
{
	assert_true(series_median(SERIES(9, 1, 5)) == 5);
	assert_true(series_median(SERIES(9, 1, 2, 5)) == 3.5);
	assert_int_equal(series_highest(SERIES(3, 9, 5)), 9);
}

UNIT(an_exact_count_stands_for_any_number_of_runs)
{
	struct series *base = SERIES(1000, 1000), *now = SERIES(1002, 1002);

	assert_false(compare(base, now, false).bounded);
	base->exact = now->exact = series_repeats(base);
	assert_true(compare(base, now, false).low == 2 && compare(base, now, false).high == 2);

	/* All ten lie on one side of their median once in 1,024 times, and nine far more often. */
	struct change change = compare(
		base, SERIES(1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009, 1010), false);

	assert_true(change.low == 1 && change.high == 10);
	assert_false(compare(base, SERIES(1, 2, 3, 4, 5, 6, 7, 8, 9), false).bounded);
}

UNIT(steady_counts_are_widened_unless_there_are_many)
{
	struct series *two = SERIES(1000000, 1000010);
	struct change change;

	assert_true(change_between_steady(TEN_OF(900000), two, false, &change));
	assert_true(change.low == 98000 && change.estimate == 100005 && change.high == 102010);
	assert_true(change_between_steady(two, two, false, &change));
	assert_true(change.low == -4010 && change.high == 4010);
	assert_false(change_between_steady(two, SERIES(1000000, 1000101), false, &change));
	assert_false(change_between_steady(SERIES(1000000), two, false, &change));
}

UNIT(looks_double_and_share_the_risk)
{
	struct run_schedule schedule = { 10, 50 };

	assert_int_equal(schedule_next(schedule, 10), 20);
	assert_int_equal(schedule_next(schedule, 40), 50);
	assert_int_equal(schedule_next(schedule, 50), 0);
	assert_true(schedule_risk(schedule, 3) == GATE_RISK / 12);
	assert_true(schedule_risk((struct run_schedule){ 5, 5 }, 0) == GATE_RISK);
}

/* A rank is one more than the critical value of Mann and Whitney's U. */
UNIT(ranks_match_the_tables)
{
	assert_int_equal(interval_rank(10, 10, 0.025), 24);
	assert_int_equal(interval_rank(20, 20, 0.025), 128);
	assert_int_equal(interval_rank(10, 20, 0.005), 43);
	assert_int_equal(interval_rank(20, 10, 0.005), 43);
	assert_int_equal(interval_rank(3, 3, 0.025), 0);
}

UNIT(ranks_match_every_order_counted)
{
	for (int m = 1; m <= 7; m++) {
		for (int n = m; n <= 9; n++) {
			double orders[64] = { 0 }, total = 0, below = 0;
			int rank = interval_rank(m, n, 0.0301);

			for (unsigned order = 0; order < 1U << (m + n); order++) {
				int rises = 0;

				if (__builtin_popcount(order) != m)
					continue;
				for (int at = 0; at < m + n; at++)
					if (!(order >> at & 1))
						rises += __builtin_popcount(order >> at);
				orders[rises]++;
				total++;
			}
			for (int rises = 0; rises < rank; rises++)
				below += orders[rises];
			assert_true(below / total <= 0.0301);
			assert_true((below + orders[rank]) / total > 0.0301);
		}
	}
}

/* The exact count ends between these sizes. */
UNIT(the_approximation_joins_the_exact_ranks_on_the_safe_side)
{
	int before = interval_rank(55, 55, 0.001), exact_steps = 0;

	for (size_t n = 56; n <= 70; n++) {
		int rank = interval_rank(n, n, 0.001);
		double deviation = sqrt((double)(n * n * (2 * n + 1)) / 12);
		double z = ((double)(n * n) / 2 - rank + 0.5) / deviation;

		assert_true(rank > before && z > 3.06 && z < 3.10);
		exact_steps += z < 3.09;
		before = rank;
	}
	assert_in_range(exact_steps, 1, 14);
	assert_in_range(interval_rank(RUNS_MOST, RUNS_MOST, 0.001), 460000, 460200);
}

UNIT(exactly_the_threshold_passes)
{
	struct change percent = compare(TEN_OF(1000), TEN_OF(1001), true);
	struct change count = compare(TEN_OF(1000), TEN_OF(1005), false);
	struct change none = compare(TEN_OF(7), TEN_OF(7), true);

	assert_int_equal(change_verdict(&percent, 0.1), VERDICT_PASS);
	assert_int_equal(change_verdict(&percent, 0.0999), VERDICT_REGRESSION);
	assert_int_equal(change_verdict(&count, 5), VERDICT_PASS);
	assert_int_equal(change_verdict(&count, 4), VERDICT_REGRESSION);
	assert_int_equal(change_verdict(&none, 0), VERDICT_PASS);
}

UNIT(a_rise_from_zero_is_past_every_percentage)
{
	struct change rise = compare(TEN_OF(0), TEN_OF(1), true);
	struct change none = compare(TEN_OF(0), TEN_OF(0), true);

	assert_int_equal(change_verdict(&rise, 1e9), VERDICT_REGRESSION);
	assert_int_equal(change_verdict(&none, 0), VERDICT_PASS);
}

UNIT(one_wild_run_changes_nothing)
{
	struct change change =
		compare(TEN_OF(50), SERIES(50, 50, 50, 50, 50, 50, 50, 50, 50, 50, 50, 9000), true);

	assert_true(change.low == 0 && change.high == 0);
}

UNIT(too_few_runs_decide_nothing)
{
	struct change change = compare(SERIES(1, 1, 1), SERIES(9, 9, 9), true);

	assert_false(change.bounded);
	assert_int_equal(change_verdict(&change, 1), VERDICT_INCONCLUSIVE);
}

enum {
	TRIALS = 1000,
	FIGURES_MOST = 4,
	FIRST = 10,
	MOST = 40,
	STORED = 20
};

enum noise {
	NORMAL,
	HEAVY_TAIL,
	TWO_PEAKS,
	FEW_VALUES,
	NOISE_COUNT
};

struct scenario {
	enum noise noise;
	double rise; /* the true one, in percent; 5 is allowed */
	size_t figures;
	bool stored; /* the baseline has STORED runs, and gets no more */
};

static double uniform(uint64_t *seed)
{
	return ((double)random_below(seed, 1 << 30) + 0.5) / (1 << 30);
}

static uint64_t draw(enum noise noise, double rise, uint64_t *seed)
{
	double bell = sqrt(-2 * log(uniform(seed))), u = uniform(seed), level;

	bell *= cos(2 * M_PI * uniform(seed));
	if (noise == NORMAL)
		level = 1 + 0.03 * bell;
	else if (noise == HEAVY_TAIL)
		level = 1 + 0.01 / u; /* which has no mean */
	else if (noise == TWO_PEAKS)
		level = (u < 0.3 ? 1.3 : 1) + 0.01 * bell;
	else
		level = 1 + floor(3 * u) / 100;
	return (uint64_t)llround(1e7 * level * (100 + rise));
}

/* One gate, with its repeated looks. */
static enum gate_verdict simulate(const struct scenario *scenario, uint64_t *seed)
{
	struct run_schedule schedule = { FIRST, MOST };
	double risk = schedule_risk(schedule, scenario->figures);
	uint64_t base[FIGURES_MOST][MOST], now[FIGURES_MOST][MOST];
	enum gate_verdict verdict = VERDICT_INCONCLUSIVE;

	for (size_t i = 0; i < scenario->figures; i++) {
		for (size_t run = 0; run < MOST; run++) {
			base[i][run] = draw(scenario->noise, 0, seed);
			now[i][run] = draw(scenario->noise, scenario->rise, seed);
		}
	}
	for (size_t runs = FIRST; runs && verdict == VERDICT_INCONCLUSIVE;
	     runs = schedule_next(schedule, runs)) {
		verdict = VERDICT_PASS;
		for (size_t i = 0; i < scenario->figures; i++) {
			struct series then = { base[i], scenario->stored ? STORED : runs };
			struct change change;

			assert_int_equal(change_between(&then, &(struct series){ now[i], runs },
							true, risk, &change),
					 0);
			verdict = MAX(verdict, change_verdict(&change, 5));
		}
	}
	return verdict;
}

static void run_trials(struct scenario scenario, size_t trials,
		       size_t ret_counts[static VERDICT_ERROR])
{
	uint64_t seed = 1 + scenario.noise + 10 * scenario.figures + 100 * scenario.stored;

	for (size_t i = 0; i < trials; i++)
		ret_counts[simulate(&scenario, &seed)]++;
	print_message(
		"noise %d, rise %2.0f%%, %zu figures, %s: %zu pass, %zu undecided, %zu fail\n",
		scenario.noise, scenario.rise, scenario.figures,
		scenario.stored ? "stored" : "versus", ret_counts[VERDICT_PASS],
		ret_counts[VERDICT_INCONCLUSIVE], ret_counts[VERDICT_REGRESSION]);
}

/* A true rise right at the threshold is the worst case for both kinds of error. */
UNIT(errors_stay_within_the_risk_at_the_threshold)
{
	static const struct scenario scenarios[] = {
		{ NORMAL, 5, 1, false },    { HEAVY_TAIL, 5, 1, true }, { TWO_PEAKS, 5, 1, true },
		{ FEW_VALUES, 5, 1, true }, { HEAVY_TAIL, 5, 4, true },
	};
	/* A rate of exactly GATE_RISK would exceed this for about three seeds in a hundred. */
	const size_t most = (size_t)(TRIALS * GATE_RISK + 2 * sqrt(TRIALS * GATE_RISK));

	for (size_t i = 0; i < ARRAY_SIZE(scenarios); i++) {
		size_t counts[VERDICT_ERROR] = { 0 };

		run_trials(scenarios[i], TRIALS, counts);
		assert_in_range(counts[VERDICT_REGRESSION], 0, most);
		/* With ties, the interval can end exactly on the threshold, which is allowed. */
		if (scenarios[i].noise != FEW_VALUES)
			assert_in_range(counts[VERDICT_PASS], 0, most);
	}
}

UNIT(clear_cases_get_their_verdict)
{
	for (enum noise noise = 0; noise < NOISE_COUNT; noise++) {
		size_t same[VERDICT_ERROR] = { 0 }, slower[VERDICT_ERROR] = { 0 };

		run_trials((struct scenario){ noise, 0, 1 }, 200, same);
		assert_int_equal(same[VERDICT_REGRESSION], 0);
		assert_in_range(same[VERDICT_PASS], 160, 200);
		run_trials((struct scenario){ noise, 50, 1 }, 200, slower);
		assert_in_range(slower[VERDICT_REGRESSION], 198, 200);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(medians),
		cmocka_unit_test(an_exact_count_stands_for_any_number_of_runs),
		cmocka_unit_test(steady_counts_are_widened_unless_there_are_many),
		cmocka_unit_test(looks_double_and_share_the_risk),
		cmocka_unit_test(ranks_match_the_tables),
		cmocka_unit_test(ranks_match_every_order_counted),
		cmocka_unit_test(the_approximation_joins_the_exact_ranks_on_the_safe_side),
		cmocka_unit_test(exactly_the_threshold_passes),
		cmocka_unit_test(a_rise_from_zero_is_past_every_percentage),
		cmocka_unit_test(one_wild_run_changes_nothing),
		cmocka_unit_test(too_few_runs_decide_nothing),
		cmocka_unit_test(errors_stay_within_the_risk_at_the_threshold),
		cmocka_unit_test(clear_cases_get_their_verdict),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
