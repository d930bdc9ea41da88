/* recorder/events/vendor.h: events by the CPU vendor's names, as in inst_retired.any_p. */
#pragma once
#include "recorder/events/draft.h"
#include "recorder/events/pmu.h"

/* Sets only the type and the config words, and leaves the rest to modifiers and terms. Gives 1, or
 * 0 for a word that is no vendor name. One with a dot can be nothing else, so there a missing
 * library or a bad unit mask is an error. */
int vendor_encode(const char *name, union attr *attr, struct error *err);

/* The PMU that counts a vendor event, or NULL. Where it lacks some CPUs, this limits the draft to
 * the others, and says so. `pmus` is loaded. */
const struct pmu *vendor_place(const struct pmus *pmus, struct draft *draft);

/* Appends the events of a --pfm-events list: libpfm4's names, and groups in braces. */
int vendor_list(const char *text, struct pmus *pmus, struct drafts *drafts, struct error *err);
