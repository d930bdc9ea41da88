/* recorder/commands/gate/wording.h: the table and the sentences that the reports for people share.
 * Nothing here is escaped: each report does that in its own way. */
#pragma once
#include "recorder/commands/gate/result.h"

enum column {
	COLUMN_BENCHMARK,
	COLUMN_NAME,
	COLUMN_BASE,
	COLUMN_NOW,
	COLUMN_CHANGE,
	COLUMN_INTERVAL,
	COLUMN_ALLOWED,
	COLUMN_VERDICT,
	COLUMN_COUNT
};

bool column_is_shown(const struct gate_outcome *outcome, enum column column);

static inline bool column_is_numeric(enum column column)
{
	return column > COLUMN_NAME && column != COLUMN_VERDICT;
}

/* A zeroed one is the row of titles. A benchmark that failed has one row, with no figure. */
struct table_row {
	const struct gate_result *result;
	const struct figure *figure;
};

/* Returns false after the last. A suite's table leaves out the noisy figures that are not gated. */
bool table_next_row(const struct gate_outcome *outcome, struct table_row *row);
enum gate_verdict row_verdict(struct table_row row);

void wording_cell(struct table_row row, enum column column, struct buf *out);

/* What was run, how often, and what it was compared with. */
void wording_subject(const struct gate_outcome *outcome, struct buf *out);

/* Why a figure has its verdict. */
void wording_finding(const struct figure *figure, struct buf *out);

/* Why the gate has its verdict. */
void wording_conclusion(const struct gate_outcome *outcome, struct buf *out);

/* An error's hint, as one line. */
void wording_hint(const struct error *error, struct buf *out);
