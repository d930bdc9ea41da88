/* recorder/events/terms.h: what the terms between an event's slashes mean. */
#pragma once
#include "recorder/events/draft.h"
#include "recorder/events/pmu.h"

/* Applies `terms`, which are from `text`, to the draft. With a `pmu` they may also be its fields,
 * an alias, a raw code or a generic name. An error points into `text`. */
int terms_apply(const struct terms *terms, const char *text, const struct pmu *pmu,
		struct draft *draft, struct error *err);

/* Applies the alias `name`, which `pmu` has. `typed` are the terms that will follow it. */
int terms_apply_alias(const char *name, const struct terms *typed, const struct pmu *pmu,
		      struct draft *draft, struct error *err);

/* Turns a generic event whose config names an Arm PMU into that PMU's own event, if it has one. */
bool terms_use_own_event(union attr *attr);

/* Whether `word` is a raw code, such as r1a8 or r0x1a8. */
bool raw_code_parse(const char *word, uint64_t *ret);
