#include "recorder/commands/perf/link.h"

#include <string.h>

#include "recorder/commands/perf/probes.h"
#include "recorder/commands/perf/real_perf.h"

/* perf's own options, which come before its subcommand. */
struct globals {
	int end; /* the subcommand's index */
	char *cache_option, *cache_folder;
	const char *unsupported;
};

bool link_is_perf(const char *program)
{
	return strcmp(basename(program), "perf") == 0;
}

static bool is(const char *word, const char *name)
{
	return word && strcmp(word, name) == 0;
}

bool link_is_pager_option(const char *word)
{
	return is(word, "--no-pager") || is(word, "--paginate");
}

static struct globals read_globals(int argc, char **argv)
{
	struct globals globals = { .end = 1 };

	for (; globals.end < argc; globals.end++) {
		char *word = argv[globals.end];
		bool has_value = globals.end + 1 < argc;

		if (is(word, "--buildid-dir") && has_value) {
			globals.cache_option = word;
			globals.cache_folder = argv[++globals.end];
		} else if ((is(word, "--debug") || is(word, "--debug-file") ||
			    is(word, "--debugfs-dir")) &&
			   has_value) {
			globals.unsupported = word;
			globals.end++;
		} else if (strncmp(word, "--debugfs-dir=", strlen("--debugfs-dir=")) == 0) {
			globals.unsupported = word;
		} else if (!link_is_pager_option(word) && !is(word, "-p") &&
			   strncmp(word, "--exec-path=", strlen("--exec-path=")) != 0) {
			break;
		}
	}
	return globals;
}

static int record(int argc, char **argv, const struct globals *globals, subcommand_fn *record_main,
		  struct error *err)
{
	int first = globals->end;

	if (globals->unsupported) {
		int rc = error_usage(err, "this perf is lrec, which has no %s",
				     globals->unsupported);

		error_hint(err, "leave it out: 'record -vv' says more, and tracefs is found "
				"wherever it is mounted");
		return rc;
	}
	/* Here it is an option of record. */
	if (globals->cache_option) {
		first -= 2;
		argv[first] = argv[globals->end];
		argv[first + 1] = globals->cache_option;
		argv[first + 2] = globals->cache_folder;
	}
	return record_main(argc - first, argv + first, err);
}

int link_main(int argc, char **argv, subcommand_fn *record_main, struct error *err)
{
	static char build_options[] = "--build-options";
	struct globals globals = read_globals(argc, argv);
	char **rest = argv + globals.end;

	if (is(*rest, "record"))
		return record(argc, argv, &globals, record_main, err);
	if (is(*rest, "list"))
		return list_main(argc - globals.end, rest, err);
	if (is(*rest, "version") || is(*rest, "--version") || is(*rest, "-v"))
		return perf_version_main(argc - globals.end, rest, err);
	if (is(*rest, "-vv"))
		return perf_version_main(2, (char *[]){ *rest, build_options, NULL }, err);
	return real_perf_run(argv + 1, err);
}
