/* common/appendix.h: what perf.data has no place for, kept where other readers do not look.
 * Its sections are part of `struct features`, so they go wherever those go: into checkpoints,
 * spares and pipes, and through prune and repair. docs/file-format.md has the layout. */
#pragma once
#include "common/feature_parse.h"
#include "common/json.h"

/* A section whose layout changes takes a new number, below APPENDIX_TYPES. */
enum appendix_type {
	APPENDIX_LABELS = 1,
	APPENDIX_CONTAINERS,
	APPENDIX_SYMBOLS,
};

/* Returns the section's body, emptied, to be filled. An empty section is not written. */
struct buf *appendix_begin(struct features *features, enum appendix_type type);

/* An absent section reads as an empty one. The bytes are untrusted and unaligned. */
struct feature_cursor appendix_cursor(const struct features *features, enum appendix_type type);

/* For sections that hold NUL-terminated texts. */
void appendix_add_text(struct buf *body, const char *text);
const char *appendix_take_text(struct feature_cursor *cursor);

/* APPENDIX_LABELS. `label` is KEY=VALUE. An absent key gives NULL, as does a lack of memory. */
void appendix_add_label(struct features *features, const char *label);
const char *appendix_label(const struct features *features, const char *key);
json_t *appendix_labels_json(const struct features *features);

/* The rest is for the writer and the reader. */

#define APPENDIX_HEADER_SIZE 24

enum appendix_state {
	APPENDIX_WHOLE, /* or absent */
	APPENDIX_CUT,
	APPENDIX_DAMAGED,
	APPENDIX_NEWER, /* of a version that this lrec cannot read */
};

/* With no section, an appendix is nothing at all. */
uint64_t appendix_size(const struct features *features);
void appendix_add(struct buf *out, const struct features *features);

/* The size of the appendix that these bytes begin, as far as they tell, or 0 if they begin none. */
uint64_t appendix_measure(const void *data, size_t size);

/* Replaces all sections with those at `data`, if they are whole. Check features_failed(). */
enum appendix_state appendix_load(struct features *features, const void *data, size_t size);

/* Appends the records that carry the bytes of an appendix in a pipe. */
void appendix_add_records(struct buf *out, const struct features *features,
			  const struct buf *appendix);

/* If the body of a HOSTNAME feature carries a piece, adds that to `pieces` and returns true. */
bool appendix_take_piece(struct feature_cursor body, struct buf *pieces);
