#include "recorder/engine/capture_options.h"

#include <string.h>

#include "common/buf.h"
#include "common/notice.h"
#include "common/text.h"
#include "common/units.h"
#include "recorder/engine/control.h"
#include "recorder/options/groups.h"

#define RING_SIZE_MAX (16 * GIB)

static int add_toggle(struct delay *delay, const char *text, struct error *err)
{
	uint64_t ms;

	TRY(parse_number(text, &ms, err));
	if (ms > INT64_MAX / NS_PER_MS)
		return error_usage(err, "%s ms is too long", text);
	if (delay->count && ms * NS_PER_MS <= delay->toggles[delay->count - 1])
		return error_usage(err, "the times must rise, and %s does not", text);
	if (ARRAY_RESERVE(delay->toggles, delay->capacity, delay->count + 1) < 0)
		return error_no_memory(err);
	delay->toggles[delay->count++] = ms * NS_PER_MS;
	return 0;
}

static int parse_delay(void *field, const struct option_use *use, struct error *err)
{
	struct delay *delay = field;

	delay->count = 0;
	delay->delayed = !use->negated && strcmp(use->text, "0") != 0;
	if (!delay->delayed || strcmp(use->text, "-1") == 0)
		return 0;
	if (!strpbrk(use->text, "-,"))
		return add_toggle(delay, use->text, err);

	AUTO_FREE char *list = strdup(use->text);

	if (!list)
		return error_no_memory(err);
	for (char *rest = list; rest;) {
		char *end = strsep(&rest, ",");
		const char *start = strsep(&end, "-");

		if (!end || !*start)
			return error_usage(
				err,
				"'%s' is not milliseconds, -1, or ranges such as 100-200,500-900",
				use->text);
		TRY(add_toggle(delay, start, err));
		TRY(add_toggle(delay, end, err));
	}
	return 0;
}

static int parse_ready_fd(void *field, const struct option_use *use, struct error *err)
{
	int fd = parse_descriptor(use->text, true, err);

	TRY(fd);
	*(int *)field = fd + 1;
	return 0;
}

static int parse_io(void *field, const struct option_use *use, struct error *err)
{
	static const char *const names[] = {
		[LOOP_AUTO] = "auto", [LOOP_URING] = "uring", [LOOP_SYNC] = "sync"
	};
	int kind = text_pick(use->text, names, ARRAY_SIZE(names), err);

	if (kind >= 0)
		*(enum loop_kind *)field = (enum loop_kind)kind;
	return MIN(kind, 0);
}

/* Pages, or a size with a unit. */
static int parse_ring_size(void *field, const struct option_use *use, struct error *err)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	bool in_pages = !use->text[strspn(use->text, "0123456789")];
	uint64_t asked, size = page;

	if (strchr(use->text, ','))
		return error_usage(err, "the number after the comma sizes an AUX ring, and lrec "
					"does no AUX tracing: leave it out, or use perf record");
	TRY((in_pages ? parse_number : parse_size)(use->text, &asked, err));
	if (asked > RING_SIZE_MAX / (in_pages ? page : 1))
		return error_usage(err, "a ring holds at most %s", format_size(RING_SIZE_MAX).text);
	asked *= in_pages ? page : 1;
	while (size < asked)
		size *= 2;
	if (size != asked)
		notice("a ring is a power of two of pages, so -m %s becomes %s (%s)", use->text,
		       format_count(size / page).text, format_size(size).text);
	*(uint64_t *)field = size;
	return 0;
}

static int parse_threads(void *field, const struct option_use *use, struct error *err)
{
	thread_spec_done(field);
	return use->negated ? 0 : thread_spec_parse(use->text ?: "", field, err);
}

#define FIELD(member) offsetof(struct capture_options, member)

static const struct option_spec control_specs[] = {
	{ 0, "duration", "DURATION", option_duration, FIELD(duration_ns),
	  "stop after this long, such as 90s or 30m", OPTION_NEGATABLE },
	{ 'D', "delay", "MS", parse_delay, FIELD(delay),
	  "start sampling after MS; -1 waits for --control; A-B,C-D samples only then",
	  OPTION_NEGATABLE },
	{ 0, "control", "CHANNEL", option_text, FIELD(control),
	  "take enable, disable, snapshot, evlist, stop and ping from fifo:CTL[,ACK] or "
	  "fd:CTL[,ACK]",
	  OPTION_NEGATABLE },
	{ 0, "ready-fd", "FD", parse_ready_fd, FIELD(ready_fd_plus_one),
	  "write a newline to this descriptor once recording has begun" },
	{ 0, "exit-with-parent", NULL, option_flag, FIELD(exit_with_parent),
	  "stop when the process that started lrec ends" },
};

static const struct option_spec draining_specs[] = {
	{ 'm', "mmap-pages", "PAGES", parse_ring_size, FIELD(ring_size),
	  "the size of each ring, in pages or with a unit, such as 8M" },
	{ 0, "io", "KIND", parse_io, FIELD(io),
	  "uring, sync (poll and pwrite), or auto: uring where it is allowed" },
	{ 0, "no-buffering", NULL, option_flag, FIELD(no_buffering),
	  "wake for every sample, not at half a ring" },
	{ 'r', "realtime", "PRIORITY", option_number, FIELD(realtime_priority),
	  "drain under SCHED_FIFO", OPTION_NEGATABLE },
	{ 0, "threads", "[SPEC]", parse_threads, FIELD(threads),
	  "read the rings and compress on N threads, or one for each cpu (default), core, package "
	  "or numa node; the output is still one file",
	  OPTION_NEGATABLE },
};

static const struct option_spec report_specs[] = {
	{ 0, "summary", "FILE", option_text, FIELD(summary), "write the closing report as JSON",
	  OPTION_NEGATABLE },
	{ 0, "metrics", "FILE", option_text, FIELD(metrics), "keep a Prometheus text file current",
	  OPTION_NEGATABLE },
	{ 0, "fail-on-loss", NULL, option_flag, FIELD(fail_on_loss),
	  "exit with 255 if any record was lost" },
};

const struct option_group control_option_group = { "Starting and stopping", control_specs,
						   ARRAY_SIZE(control_specs) };
const struct option_group draining_option_group = { "Draining", draining_specs,
						    ARRAY_SIZE(draining_specs) };
const struct option_group report_option_group = { "Reports", report_specs,
						  ARRAY_SIZE(report_specs) };
