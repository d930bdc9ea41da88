#include "recorder/report/figures.h"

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

void figures_measure_self(struct figures *figures)
{
	AUTO(buf_done) struct buf status = { 0 };
	struct rusage usage = { 0 };

	getrusage(RUSAGE_SELF, &usage);
	figures->user_ns = timeval_ns(usage.ru_utime);
	figures->system_ns = timeval_ns(usage.ru_stime);
	/* ru_maxrss would include whatever ran in this process before lrec did. */
	file_read(&status, "/proc/self/status");
	figures->rss = status_bytes(buf_text(&status), "\nVmRSS:");
	figures->peak_rss = status_bytes(buf_text(&status), "\nVmHWM:");
}

void figures_done(struct figures *figures)
{
	tally_done(&figures->output.tally);
	free(TAKE(figures->events));
}
