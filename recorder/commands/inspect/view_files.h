/* recorder/commands/inspect/view_files.h: a row for each of several captures, or for each host. */
#pragma once
#include "common/json.h"
#include "recorder/profile/capture_set.h"

/* Reads the set. Gives an array with an object for each file, or each host. */
int files_describe(struct capture_set *set, bool by_host, json_t **ret, struct error *err);

/* Appends that as a table. */
void files_table(const json_t *rows, bool by_host, struct buf *out);
