/* watched COUNT: writes one word COUNT times, and makes COUNT calls of getpgid(N), N from 0.
 * With no COUNT it prints the word's address, which is the same in every run. */
#include <stdio.h>
#include <unistd.h>

#include "workload.h"

static volatile long word;

NAMED static void write_word(long value)
{
	word = value;
}

int main(int argc, char **argv)
{
	long count = number_argument(argc, argv, 1, 0);

	if (!count)
		printf("%p\n", (void *)&word);
	for (long i = 0; i < count; i++) {
		write_word(i);
		getpgid((pid_t)i);
	}
	return 0;
}
