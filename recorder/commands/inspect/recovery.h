/* recorder/commands/inspect/recovery.h: finding the whole records and the features in a cut or
 * damaged file. Records are followed from the start of the data. Where that breaks, they are taken
 * up again only at a run of records that fit the capture's events in every detail, so none is
 * invented. */
#pragma once
#include "common/reader.h"

enum feature_source {
	FEATURES_FROM_HEADER, /* as the reader found them, if it did */
	FEATURES_FROM_SPARE,
	FEATURES_FROM_LATER_TABLE, /* one that the header on disk did not yet point to */
};

struct recovery {
	struct file_section *stretches; /* of whole records, in order */
	size_t count, capacity;
	uint64_t skipped;    /* the bytes between the stretches */
	uint64_t first_skip; /* the offset of the first of those */
	uint64_t tail;       /* the bytes at the end that are not records, features or zeros */
	uint32_t cpu_count;  /* the highest CPU of an uncompressed sample, plus 1 */
	bool compressed;
	enum feature_source source;
};

/* The reader is open for salvage, and `recovery` is zeroed. Gives the capture the newest features
 * that check out. */
int recovery_find(struct recovery *recovery, struct reader *reader, struct error *err);
void recovery_done(struct recovery *recovery);
