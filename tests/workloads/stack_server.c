/* stack_server [MILLISECONDS]: threads that answer each other's requests over socket pairs, for
 * that long by the clock. Their time goes to the C library, its callbacks and the kernel. */
#include <pthread.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "workload.h"

#define PAIRS 2
#define FIELDS 64
#define MESSAGE_SIZE 2048

static long end_ms;

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

NAMED static int compare_fields(const void *left, const void *right)
{
	return strcoll(*(char *const *)left, *(char *const *)right);
}

NAMED static double answer(const regex_t *pattern, char *request)
{
	char *fields[FIELDS];
	size_t count = 0;
	double sum = 0;
	regmatch_t match[2];

	while (request && count < FIELDS)
		fields[count++] = strsep(&request, "&");
	qsort(fields, count, sizeof(*fields), compare_fields);
	for (size_t i = 0; i < count; i++)
		if (regexec(pattern, fields[i], 2, match, 0) == 0)
			sum += strtod(fields[i] + match[1].rm_so, NULL);
	return sum;
}

NAMED static void *serve(void *socket)
{
	int fd = *(int *)socket;
	char message[MESSAGE_SIZE];
	regex_t pattern;

	if (regcomp(&pattern, "^key[0-9]+=([0-9.]+)$", REG_EXTENDED) != 0)
		errx(1, "cannot compile the pattern");
	while (read(fd, message, sizeof(message)) > 0)
		dprintf(fd, "%g", answer(&pattern, message));
	regfree(&pattern);
	return NULL;
}

NAMED static void *ask(void *socket)
{
	int fd = *(int *)socket;
	char message[MESSAGE_SIZE];

	for (unsigned turn = 0; now_ms() < end_ms; turn++) {
		size_t size = 0;

		for (unsigned i = 0; i < FIELDS; i++)
			size += (size_t)snprintf(message + size, sizeof(message) - size,
						 "key%u=%.3f&", (turn + i) * 7919 % 1000, i / 7.0);
		if (write(fd, message, size + 1) < 0 || read(fd, message, sizeof(message)) <= 0)
			err(1, "the server has gone");
	}
	close(fd);
	return NULL;
}

int main(int argc, char **argv)
{
	static int sockets[2 * PAIRS];
	pthread_t threads[2 * PAIRS];

	end_ms = now_ms() + number_argument(argc, argv, 1, 1000);
	for (int i = 0; i < 2 * PAIRS; i++)
		if ((i % 2 == 0 && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets + i) < 0) ||
		    pthread_create(&threads[i], NULL, i % 2 ? ask : serve, sockets + i) != 0)
			err(1, "cannot start");
	for (int i = 0; i < 2 * PAIRS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
