#include "recorder/commands/gate/statistics.h"

#include <math.h>

#include "common/buf.h"

#define EXACT_ORDERS_MOST 1e36 /* fits in 128 bits, with room to spare */

#define STEADY_PARTS 10000 /* a steady series spreads over at most one of so many of its count */
/* The mean of two normal values is this many times their distance too high once in 1,250 times. */
#define STEADY_MARGIN 200
#define STEADY_ENOUGH 10 /* so many runs all lie above their median once in 1,024 times */

int series_add(struct series *series, uint64_t value)
{
	TRY(ARRAY_RESERVE(series->values, series->capacity, series->count + 1));
	series->values[series->count++] = value;
	return 0;
}

static int compare_doubles(const void *a, const void *b)
{
	double left = *(const double *)a, right = *(const double *)b;

	return (left > right) - (left < right);
}

double series_median(const struct series *series)
{
	double sorted[RUNS_MOST];
	size_t count = MIN(series->count, ARRAY_SIZE(sorted));

	if (!count)
		return 0;
	for (size_t i = 0; i < count; i++)
		sorted[i] = (double)series->values[i];
	qsort(sorted, count, sizeof(*sorted), compare_doubles);
	return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

bool series_repeats(const struct series *series)
{
	return series->count > 1 && series_lowest(series) == series_highest(series);
}

uint64_t series_lowest(const struct series *series)
{
	uint64_t lowest = series->count ? UINT64_MAX : 0;

	for (size_t i = 0; i < series->count; i++)
		lowest = MIN(lowest, series->values[i]);
	return lowest;
}

uint64_t series_highest(const struct series *series)
{
	uint64_t highest = 0;

	for (size_t i = 0; i < series->count; i++)
		highest = MAX(highest, series->values[i]);
	return highest;
}

size_t schedule_next(struct run_schedule schedule, size_t runs)
{
	return runs < schedule.most ? MIN(2 * runs, schedule.most) : 0;
}

/* An even split holds however the looks and the figures depend on each other. */
double schedule_risk(struct run_schedule schedule, size_t figures)
{
	size_t looks = 1;

	for (size_t runs = schedule.first; (runs = schedule_next(schedule, runs));)
		looks++;
	return GATE_RISK / (double)(looks * MAX(figures, (size_t)1));
}

/* The number of orders with u rises is the coefficient of q^u in the Gaussian binomial, the product
 * over i of (1 - q^(large + i)) / (1 - q^i). Floating point would lose it to cancellation; unsigned
 * integers wrap on the way and end up exact. */
static int exact_rank(size_t small, size_t large, double orders_allowed)
{
	size_t half = small * large / 2, rank = 0;
	AUTO_FREE unsigned __int128 *orders = calloc(half + 1, sizeof(*orders));

	if (!orders)
		return -ENOMEM;
	orders[0] = 1;
	for (size_t i = 1; i <= small; i++) {
		for (size_t u = half; u >= large + i; u--)
			orders[u] -= orders[u - large - i];
		for (size_t u = i; u <= half; u++)
			orders[u] += orders[u - i];
	}
	for (unsigned __int128 seen = 0; rank < half; rank++) {
		seen += orders[rank];
		if ((double)seen > orders_allowed)
			break;
	}
	return (int)rank;
}

/* The count of rises has lighter tails than its normal limit, so this errs towards a wider
 * interval. Nothing is assumed of the values themselves. */
static int approximate_rank(double m, double n, double risk)
{
	double mean = m * n / 2, deviation = sqrt(m * n * (m + n + 1) / 12);
	int low = 0, high = (int)mean;

	while (low < high) {
		int rank = (low + high + 1) / 2;

		if (erfc((mean - rank + 0.5) / deviation / M_SQRT2) / 2 <= risk)
			low = rank;
		else
			high = rank - 1;
	}
	return low;
}

int interval_rank(size_t base_count, size_t now_count, double risk)
{
	size_t small = MIN(base_count, now_count), large = MAX(base_count, now_count);
	double orders = 1;

	for (size_t i = 1; i <= small && orders <= EXACT_ORDERS_MOST; i++)
		orders = orders * (double)(large + i) / (double)i;
	if (orders <= EXACT_ORDERS_MOST)
		return exact_rank(small, large, orders * risk);
	return approximate_rank((double)small, (double)large, risk);
}

/* The largest k such that the chance of fewer than k of `count` values lying below their median is
 * at most `risk`. */
static size_t sign_rank(size_t count, double risk)
{
	double exactly = ldexp(1, -(int)count), so_far = exactly;
	size_t rank = 0;

	for (; so_far <= risk && rank < count / 2; rank++) {
		exactly *= (double)(count - rank) / (double)(rank + 1);
		so_far += exactly;
	}
	return rank;
}

int series_rank(const struct series *base, size_t base_count, const struct series *now,
		size_t now_count, double risk)
{
	if (base->exact == now->exact)
		return base->exact ? 1 : interval_rank(base_count, now_count, risk);
	/* Each value of the one makes as many equal pairs as the other has values. */
	return (int)(base->exact ? sign_rank(now_count, risk) * base_count
				 : sign_rank(base_count, risk) * now_count);
}

static double difference(double base, double now, bool percent)
{
	if (!percent || now == base)
		return now - base;
	/* One rounding only, so that a rise of exactly the threshold equals the threshold. */
	return base == 0 ? INFINITY : 100 * (now - base) / base;
}

int change_between(const struct series *base, const struct series *now, bool percent, double risk,
		   struct change *ret)
{
	double estimate = difference(series_median(base), series_median(now), percent);
	size_t count = base->count * now->count;
	int rank = series_rank(base, base->count, now, now->count, risk);

	TRY(rank);
	*ret = (struct change){ estimate, -INFINITY, INFINITY, percent, rank > 0 };
	if (!rank || !count)
		return 0;

	AUTO_FREE double *pairs = calloc(count, sizeof(*pairs));

	if (!pairs)
		return -ENOMEM;
	for (size_t i = 0; i < base->count; i++)
		for (size_t j = 0; j < now->count; j++)
			pairs[i * now->count + j] = difference((double)base->values[i],
							       (double)now->values[j], percent);
	qsort(pairs, count, sizeof(*pairs), compare_doubles);
	/* Where the two differ in shape, the pairs can disagree with the medians. A verdict then
	 * needs both. */
	ret->low = fmin(pairs[rank - 1], estimate);
	ret->high = fmax(pairs[count - (size_t)rank], estimate);
	return 0;
}

static bool bound_steady(const struct series *series, double *low, double *high)
{
	double lowest = (double)series_lowest(series), highest = (double)series_highest(series);
	double margin = series->count < STEADY_ENOUGH ? STEADY_MARGIN * (highest - lowest) : 0;

	*low = lowest - margin;
	*high = highest + margin;
	return series->count > 1 && (highest - lowest) * STEADY_PARTS <= lowest;
}

bool change_between_steady(const struct series *base, const struct series *now, bool percent,
			   struct change *ret)
{
	double base_low, base_high, now_low, now_high;

	if (!bound_steady(base, &base_low, &base_high) || !bound_steady(now, &now_low, &now_high))
		return false;
	*ret = (struct change){ difference(series_median(base), series_median(now), percent),
				difference(base_high, now_low, percent),
				difference(base_low, now_high, percent), percent, true };
	return true;
}

enum gate_verdict change_verdict(const struct change *change, double allowed)
{
	if (change->low > allowed)
		return VERDICT_REGRESSION;
	return change->high <= allowed ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
}
