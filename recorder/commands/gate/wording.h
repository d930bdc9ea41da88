/* recorder/commands/gate/wording.h: the table and the sentences that the reports for people share.
 * Nothing here is escaped: each report does that in its own way. */
#pragma once
#include "recorder/commands/gate/result.h"

enum column {
	COLUMN_NAME,
	COLUMN_BASE,
	COLUMN_NOW,
	COLUMN_CHANGE,
	COLUMN_INTERVAL,
	COLUMN_ALLOWED,
	COLUMN_VERDICT,
	COLUMN_COUNT
};

bool column_is_shown(const struct gate_result *result, enum column column);

static inline bool column_is_numeric(enum column column)
{
	return column != COLUMN_NAME && column != COLUMN_VERDICT;
}

/* A NULL figure gives the column's title. */
void wording_cell(const struct figure *figure, enum column column, struct buf *out);

/* What was run, how often, and what it was compared with. */
void wording_subject(const struct gate_result *result, struct buf *out);

/* Why a figure has its verdict. */
void wording_finding(const struct figure *figure, struct buf *out);

/* Why the gate has its verdict. */
void wording_conclusion(const struct gate_result *result, struct buf *out);

/* Visits the missing figures, then the notes. `label` is "missing", "warning" or "note". */
typedef void remark_fn(struct buf *out, const char *label, const char *text);
void wording_remarks(const struct gate_result *result, remark_fn *add, struct buf *out);
