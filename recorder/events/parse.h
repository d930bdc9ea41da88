/* recorder/events/parse.h: the syntax of event lists. Nothing here reads the host.
 *
 *   list  := item ("," item)*
 *   item  := event | [NAME] "{" event ("," event)* "}" [":" modifiers]
 *   event := head ["/" [terms] "/"] [":" modifiers]     the colon is optional after a slash
 *   head  := NAME | TYPE ":" CONFIG | SYSTEM ":" TRACEPOINT | "mem:" ADDRESS ["/" LENGTH] [":" rwx]
 *   terms := KEY ["=" VALUE] ("," terms)*
 *
 * Each `at` is a byte offset in the text that was parsed. The structures own their strings. */
#pragma once
#include "common/error.h"

enum modifier {
	MODIFIER_USER = 1 << 0,
	MODIFIER_KERNEL = 1 << 1,
	MODIFIER_HYPERVISOR = 1 << 2,
	MODIFIER_GUEST = 1 << 3,
	MODIFIER_HOST = 1 << 4,
	MODIFIER_MOST_PRECISE = 1 << 5,
	MODIFIER_NOT_IDLE = 1 << 6,
	MODIFIER_READ = 1 << 7,
	MODIFIER_PINNED = 1 << 8,
	MODIFIER_EXCLUSIVE = 1 << 9,
	MODIFIER_WEAK = 1 << 10,
};

struct modifiers {
	unsigned flags;
	unsigned precise; /* how many times p was given */
};

struct term {
	char *key;
	char *value; /* without its quotes; NULL if there is none */
	size_t at, value_at;
};

struct terms {
	struct term *items;
	size_t count, capacity;
};

enum event_form {
	FORM_NAME, /* a generic event, a raw code, a PMU or an alias */
	FORM_NUMBERS,
	FORM_TRACEPOINT,
	FORM_BREAKPOINT,
};

struct event_syntax {
	enum event_form form;
	size_t at;
	char *text;          /* all of it, as typed */
	size_t modifiers_at; /* where its own modifiers start in `text`, after any colon */
	char *name;          /* or a tracepoint's system */
	char *tracepoint;
	uint64_t type, config;            /* FORM_NUMBERS */
	uint64_t address, length, access; /* FORM_BREAKPOINT; 0 where not given */
	bool has_slashes;
	struct terms terms;
	struct modifiers modifiers; /* with its group's merged in */
	bool has_own_modifiers;
	size_t group_size; /* on the first event in braces; otherwise 0 */
	char *group_name;  /* likewise, if it has one */
};

struct event_list {
	struct event_syntax *events;
	size_t count, capacity;
};

/* Both fill a zeroed structure, which needs its done function even after a failure. */
int event_list_parse(const char *text, struct event_list *list, struct error *err);
int terms_parse(const char *text, struct terms *terms, struct error *err);

void event_list_done(struct event_list *list);
void terms_done(struct terms *terms);

/* Adds the text to the error's message, with a mark under byte `at`. Returns the negated code. */
int error_point(struct error *err, const char *text, size_t at);
