/* recorder/commands/gate/growth.h: what each function of a program costs, and which grew most.
 * Costs are a JSON object from names to weights, which is how a baseline stores them. The names
 * are as the program had them, and are matched only when two sets of costs are compared. */
#pragma once
#include "common/json_edit.h"
#include "recorder/profile/profile.h"

#define GROWN_MOST 5

struct growth {
	char *event; /* that was sampled */
	bool in_ns;
	char *flame_graph;
	char *capture; /* NULL for Valgrind's counts */
	json_t *costs;
	struct labels names;
	bool compared; /* otherwise the functions are simply the heaviest */
	struct grown {
		const char *name; /* in `names` */
		double before, now;
	} functions[GROWN_MOST];
	size_t count;
};

/* What the kernel and the system's libraries do is charged to the function that called them, since
 * that is where a change was made. Gives NULL without memory. */
json_t *growth_costs(const struct labels *labels, const struct profile_event *event);

/* Whether a baseline's member has the shape of costs. */
bool growth_costs_are_sound(json_t *costs);

/* Fills in the functions. `before` may be NULL. Returns 0 or -ENOMEM. */
int growth_rank(struct growth *growth, const json_t *before);
void growth_free(struct growth *growth); /* takes NULL */

/* For the reports. `add_text` escapes for Markdown. */
void growth_add_terminal(const struct growth *growth, struct buf *out);
void growth_add_markdown(const struct growth *growth, void (*add_text)(struct buf *, const char *),
			 struct buf *out);
json_t *growth_to_json(const struct growth *growth); /* null for NULL */
