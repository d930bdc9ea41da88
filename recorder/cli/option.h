/* recorder/cli/option.h: tables of options, which drive both getopt_long and --help.
 * The man pages and the bash completion take their options from --help.
 * A table holds offsets, so a test can parse into a config of its own. */
#pragma once
#include <stdio.h>

#include "common/error.h"

struct option_spec;

/* One appearance of an option on the command line. */
struct option_use {
	const struct option_spec *spec;
	const char *text; /* the value, which lives as long as argv; NULL if none was given */
	bool negated;     /* the --no- form */
};

/* Stores the value. An error gets the option's name put before it. */
typedef int option_parse_fn(void *field, const struct option_use *use, struct error *err);

enum option_flags {
	OPTION_NEGATABLE = 1, /* has a --no- form; flags, choices and texts always do */
	OPTION_HIDDEN = 2,    /* not in --help */
};

struct option_spec {
	char letter;       /* or 0 */
	const char *name;  /* or NULL */
	const char *value; /* its name in --help; NULL for none, and in [brackets] if optional */
	option_parse_fn *parse;
	size_t offset; /* of the field, in the group's struct */
	const char *help;
	unsigned flags;
};

struct option_group {
	const char *title;
	const struct option_spec *specs;
	size_t count;
};

/* A group, and where its struct lies in a command's config. */
struct option_section {
	const struct option_group *group;
	size_t offset;
};

struct option_table {
	const char *command;  /* as typed: "lrec inspect" */
	const char *synopsis; /* what follows the command in the usage line */
	const char *about;    /* paragraphs before the options */
	const char *notes;    /* paragraphs after them, or NULL */
	const struct option_section *sections;
	size_t section_count;
	bool lists_subcommands; /* before the notes */
	bool takes_command;     /* options end at the first other word */
	/* A prefix of several options means the one that this picks, if it picks just one. */
	bool (*prefers)(const char *name);
};

#define OPTIONS_SHOWED_HELP 1

/* Parses argv[1...] into `config`. The words that are not options end up at argv[*ret_first...].
 * The first mistake is the error, and the options after it are still stored.
 * -h, --help and --list-opts print to standard output, and return OPTIONS_SHOWED_HELP. */
int options_parse(const struct option_table *table, void *config, int argc, char **argv,
		  int *ret_first, struct error *err);
void options_print_help(const struct option_table *table, FILE *out);

/* Prints lrec's version to standard output, and returns 0. */
int version_print(void);

/* The one word left after the options, or `fallback`, which may be NULL, if there is none. */
int options_one_file(int argc, char **argv, int first, const char *fallback, const char **ret,
		     struct error *err);

/* The common kinds of field. Negating one with a value clears it. */
option_parse_fn option_flag;     /* bool */
option_parse_fn option_choice;   /* enum choice */
option_parse_fn option_counter;  /* unsigned: how often it was given */
option_parse_fn option_text;     /* const char * */
option_parse_fn option_number;   /* uint64_t */
option_parse_fn option_positive; /* uint64_t, not 0 */
option_parse_fn option_size;     /* uint64_t bytes, not 0 */
option_parse_fn option_duration; /* uint64_t nanoseconds, not 0 */
