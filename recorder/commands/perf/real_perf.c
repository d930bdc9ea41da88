#include "recorder/commands/perf/real_perf.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "recorder/host/path.h"
#include "recorder/host/privilege.h"

/* A copy of lrec, or a script that runs it, looks like any other perf. So each hand-over leaves
 * "HOPS DIGEST :PATH:PATH:" here, and an lrec that gets the same arguments back passes over those
 * paths. Other arguments are a new request, from a program that perf itself is running. */
#define TRAIL_VARIABLE "LREC_PERF_TRAIL"
#define HOPS_MAX 16 /* ends a loop through a script that changes the arguments */
#define SCRIPT_HEAD 4096

struct trail {
	unsigned long hops;
	uint64_t digest;
	const char *tried;
};

bool real_perf_has(const char *word, struct nearest *nearest)
{
	/* clang-format off */
	static const char *const names[] = {
		"annotate", "archive", "bench", "buildid-cache", "buildid-list", "c2c", "check",
		"config", "daemon", "data", "diff", "evlist", "ftrace", "help", "inject", "iostat",
		"kallsyms", "kmem", "kvm", "kwork", "lock", "mem", "probe", "report", "sched",
		"script", "stat", "test", "timechart", "top", "trace",
	};
	/* clang-format on */

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strcmp(word, names[i]) == 0)
			return true;
		nearest_offer(nearest, names[i]);
	}
	return false;
}

static bool is_this_program(const char *path)
{
	struct stat own, other;

	return stat("/proc/self/exe", &own) == 0 && stat(path, &other) == 0 &&
	       own.st_dev == other.st_dev && own.st_ino == other.st_ino;
}

static bool names_lrec(const char *word)
{
	return strcmp(basename(word), "lrec") == 0 || (*word == '/' && is_this_program(word));
}

/* A script that runs lrec through sudo or env -i loses the trail, and would be tried again. */
static bool is_script_for_lrec(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[SCRIPT_HEAD + 1] = "";

	if (fd < 0 || read(fd, text, SCRIPT_HEAD) < 0 || strncmp(text, "#!", 2) != 0)
		return false;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
		for (char *word; (word = strsep(&line, " \t\"'")) && *word != '#';)
			if (names_lrec(word))
				return true;
	return false;
}

/* The hops are also counted where clearing the environment cannot reach: as the gap between the
 * hard and soft RLIMIT_LOCKS, which is inherited, and which Linux has not enforced since 2.4. */
static unsigned long hops_in_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_LOCKS, &limit) < 0 || limit.rlim_max - limit.rlim_cur > HOPS_MAX)
		return 0;
	return limit.rlim_max - limit.rlim_cur;
}

static void put_hops_in_limit(unsigned long hops)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_LOCKS, &limit) == 0 && limit.rlim_max >= hops)
		setrlimit(RLIMIT_LOCKS, &(struct rlimit){ limit.rlim_max - hops, limit.rlim_max });
}

static struct trail read_trail(char *const *arguments)
{
	struct trail trail = { .hops = hops_in_limit(), .tried = ":" };
	char *text = getenv(TRAIL_VARIABLE);

	for (; *arguments; arguments++)
		for (size_t i = 0; i <= strlen(*arguments); i++)
			trail.digest = trail.digest * 257 + (uint8_t)(*arguments)[i] + 1;
	if (!text)
		return trail;
	trail.hops = strtoul(text, &text, 10);
	if (strtoull(text, &text, 16) == trail.digest && *text == ' ')
		trail.tried = text + 1;
	return trail;
}

static bool was_tried(const struct trail *trail, const char *path)
{
	char entry[PATH_MAX + 2];

	snprintf(entry, sizeof(entry), ":%s:", path);
	return strstr(trail->tried, entry);
}

static int become(char *path, char *const *arguments, const struct trail *trail, struct error *err)
{
	AUTO(buf_done) struct buf argv = { 0 };
	AUTO(buf_done) struct buf text = { 0 };

	buf_add(&argv, (const void *)&path, sizeof(path));
	do
		buf_add(&argv, (const void *)arguments, sizeof(*arguments));
	while (*arguments++);
	buf_printf(&text, "%lu %" PRIx64 " %s%s:", trail->hops + 1, trail->digest, trail->tried,
		   path);
	if (argv.failed || text.failed || setenv(TRAIL_VARIABLE, buf_text(&text), 1) < 0)
		return error_no_memory(err);
	put_hops_in_limit(trail->hops + 1);
	privilege_shed();
	execvp(path, (char *const *)argv.data);
	error_fill(err, errno, true, "cannot run %s", path);
	return EXIT_NOT_EXECUTABLE;
}

int real_perf_run(char *const *arguments, struct error *err)
{
	struct trail trail = read_trail(arguments);
	const char *folders = path_folders();
	char path[PATH_MAX];

	while (trail.hops < HOPS_MAX && path_next_program(&folders, "perf", path))
		if (!is_this_program(path) && !was_tried(&trail, path) && !is_script_for_lrec(path))
			return become(path, arguments, &trail, err);
	error_fill(err, ENOENT, false, "'perf%s%s' needs the real perf, and %s",
		   *arguments ? " " : "", *arguments ?: "",
		   trail.hops < HOPS_MAX ? "there is none on PATH"
					 : "the one on PATH keeps leading back to lrec");
	error_hint(err, "lrec replaces only perf record: install perf (linux-perf on Debian), and "
			"put its folder on PATH");
	return EXIT_NOT_FOUND;
}
