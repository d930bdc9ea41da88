/* recorder/commands/inspect/views.h: the ways that `lrec inspect` shows a capture. */
#pragma once
#include "common/json.h"
#include "recorder/commands/inspect/breakdown.h"
#include "recorder/profile/window.h"

void view_text(const struct breakdown *breakdown, struct buf *out);
json_t *view_json(const struct breakdown *breakdown);

/* These print a line for each sample, or for each record, to standard output as they read. */
int view_samples(struct reader *reader, struct time_span window, struct error *err);
int view_dump(struct reader *reader, struct error *err);
