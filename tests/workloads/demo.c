/* demo: what scripts/run records. Three kinds of work, for about three seconds in all. */
#include <stdint.h>
#include <time.h>

#include "workload.h"

enum {
	COUNT = 1 << 16
};

static uint32_t numbers[COUNT];

NAMED static void scramble(void)
{
	static uint32_t state = 1;

	for (int i = 0; i < 40 * COUNT; i++) {
		state = state * 1664525 + 1013904223;
		numbers[i % COUNT] = state >> 12;
	}
}

NAMED static int compare_numbers(const void *left, const void *right)
{
	uint32_t a = *(const uint32_t *)left;
	uint32_t b = *(const uint32_t *)right;

	return (a > b) - (a < b);
}

NAMED static int count_primes(void)
{
	int primes = 0;

	for (int i = 0; i < COUNT; i++) {
		uint32_t divisor = 2;

		while (divisor * divisor <= numbers[i] && numbers[i] % divisor)
			divisor++;
		primes += numbers[i] > 1 && divisor * divisor > numbers[i];
	}
	return primes;
}

int main(void)
{
	int primes = 0;

	while (clock() < 3 * CLOCKS_PER_SEC) {
		scramble();
		qsort(numbers, COUNT, sizeof(numbers[0]), compare_numbers);
		primes += count_primes();
	}
	return primes == 0;
}
