#include "recorder/engine/figures.h"

#include <string.h>
#include <sys/resource.h>

#include "common/file.h"

static uint64_t timeval_ns(struct timeval time)
{
	return (uint64_t)time.tv_sec * NS_PER_SEC + (uint64_t)time.tv_usec * 1000;
}

static uint64_t status_bytes(const char *status, const char *key)
{
	const char *at = strstr(status, key);

	return at ? strtoull(at + strlen(key), NULL, 10) * KIB : 0;
}

struct memory_use figures_memory(void)
{
	AUTO(buf_done) struct buf status = { 0 };

	/* ru_maxrss would include whatever ran in this process before lrec did. */
	file_read(&status, "/proc/self/status");
	return (struct memory_use){ status_bytes(buf_text(&status), "\nVmRSS:"),
				    status_bytes(buf_text(&status), "\nVmHWM:") };
}

void figures_measure_self(struct figures *figures)
{
	struct rusage usage = { 0 };

	getrusage(RUSAGE_SELF, &usage);
	figures->user_ns = timeval_ns(usage.ru_utime);
	figures->system_ns = timeval_ns(usage.ru_stime);
}

void figures_done(struct figures *figures)
{
	tally_done(&figures->output.tally);
	free(TAKE(figures->events));
}
