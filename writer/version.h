/* writer/version.h: lrec's version, as files carry it. */
#pragma once
#include "common/feature_set.h"

/* Readers choose how to count loss by the perf version that this begins with. */
#define FILE_VERSION_TEXT "6.12.lrec-" LREC_VERSION

/* Adds a word such as "pruned" to a file's VERSION, unless it is there. */
void version_add_word(struct features *features, const char *word);
