/* recorder/commands/gate/growth.h: what each function of a program costs, and which grew most.
 * Costs are a JSON object from names to weights, which is how a baseline stores them. The names
 * are as the program had them, and are matched only when two sets of costs are compared. */
#pragma once
#include "common/json_edit.h"
#include "recorder/profile/profile.h"

#define GROWN_MOST 5

/* Either may be NULL. */
struct function_costs {
	json_t *by_symbol;
	json_t *by_source; /* with inlined functions apart, if the program has debug information */
};

struct function_costs function_costs_share(const struct function_costs *costs);
void function_costs_done(struct function_costs *costs);

struct growth {
	char *event; /* that was sampled */
	bool in_ns;
	char *flame_graph;
	char *capture; /* NULL for Valgrind's counts */
	struct function_costs costs;
	struct labels names;
	bool compared; /* otherwise the functions are simply the heaviest */
	struct grown {
		const char *name; /* in `names` */
		double before, now;
	} functions[GROWN_MOST];
	size_t count;
};

/* What the kernel and the system's libraries do is charged to the function that called them, since
 * that is where a change was made. So is what is inlined from their headers. The frames may be
 * places. Returns 0 or -ENOMEM. */
int growth_costs(const struct labels *labels, const struct profile_event *event,
		 struct function_costs *ret);

/* Whether a library or a source file is the system's or a toolchain's. */
bool path_is_of_system(const char *path);

/* Whether a baseline's member has the shape of costs. */
bool growth_costs_are_sound(json_t *costs);

/* Fills in the functions. `base` may be empty. Returns 0 or -ENOMEM. */
int growth_rank(struct growth *growth, const struct function_costs *base);
void growth_free(struct growth *growth); /* takes NULL */

/* For the reports. `add_text` escapes for Markdown. */
void growth_add_terminal(const struct growth *growth, struct buf *out);
void growth_add_markdown(const struct growth *growth, void (*add_text)(struct buf *, const char *),
			 struct buf *out);
json_t *growth_to_json(const struct growth *growth); /* null for NULL */
