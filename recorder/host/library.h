/* recorder/host/library.h: the one way to use a library that most runs have no need of, and so
 *should not pay to map. A module lists the functions that it calls once, as a macro:
 *
 *	#define FOO_FUNCTIONS(each) each(foo_open) each(foo_close)
 *	static struct { FOO_FUNCTIONS(LIBRARY_MEMBER) } foo;
 *
 * and fills that table with LIBRARY_LOAD(), or LIBRARY_LINK() in a build that links it.
 */
#pragma once
#include "common/error.h"

struct library {
	const char *file;    /* "libdw.so.1" */
	const char *need;    /* how a refusal begins: "unwinding needs libdw" */
	const char *package; /* Debian's */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the second use declares it */
#define LIBRARY_MEMBER(name) __typeof__(name) *name;
#define LIBRARY_NAME(name) #name,
#define LIBRARY_ADDRESS(name) name,

/* Both give 0 or -ENOSYS, and change the table only if every function is there. */
#define LIBRARY_LOAD(table, functions, library, err) \
	library_load(library, (const char *[]){ functions(LIBRARY_NAME) NULL }, &(table), err)
#define LIBRARY_LINK(table, functions) \
	((table) = (__typeof__(table)){ functions(LIBRARY_ADDRESS) }, 0)

int library_load(const struct library *library, const char *const *names, void *table,
		 struct error *err);
