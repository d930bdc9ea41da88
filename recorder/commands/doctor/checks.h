/* recorder/commands/doctor/checks.h: what `lrec doctor` looks at. A check tries the thing where it
 * can, and changes nothing. */
#pragma once
#include "common/buf.h"
#include "common/error.h"

enum verdict {
	VERDICT_OK,
	VERDICT_LIMITED,
	VERDICT_MISSING,
};

struct finding {
	enum verdict verdict;
	struct buf detail; /* what works */
	struct buf fix;    /* lines of "purpose: command", or empty */
};

struct check {
	const char *key, *title;
	void (*run)(struct finding *finding);
};

extern const struct check checks[];
extern const size_t check_count;

/* Makes a failure the finding. */
void finding_fail(struct finding *finding, const struct error *err);
void finding_done(struct finding *finding);
