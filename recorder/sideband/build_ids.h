/* recorder/sideband/build_ids.h: the stage that tells readers which image each path meant.
 * It follows the pruning stage and sees its sideband. BUILD_ID has one id for a path, so a second
 * image with the same path gets its id into its own MMAP2 records, which wait here until it is
 * known. In a pipe, ids travel as HEADER_BUILD_ID records ahead of their samples' round. */
#pragma once
#include "common/feature_set.h"
#include "recorder/images/kernel_ids.h"
#include "recorder/sideband/prune.h"

struct build_ids_setup {
	const struct schema *schema;
	struct kernel_ids_setup kernel;
	bool pipe;
	bool embeds;    /* so an image with no id must stay apart from others */
	bool segmented; /* a file can end at any moment, so ids are read before they are needed */
	const char *cache_folder; /* or NULL */
	uint64_t cache_cap;
	bool cache_evicts;
};

struct build_ids;

int build_ids_new(const struct build_ids_setup *setup, struct stage *next, struct build_ids **ret,
		  struct error *err);
void build_ids_free(struct build_ids *ids); /* takes NULL */

struct stage *build_ids_stage(struct build_ids *ids);

/* For prune_setup, with the struct build_ids as its context. */
prune_mapping_fn build_ids_note_mapping;

/* /proc has been read, so a file that is written from now on is not the one that a mapping of time
 * 0 meant. */
void build_ids_note_scan(struct build_ids *ids);

/* In a hurry, a flush waits only briefly for ids, and not for copies. */
void build_ids_hurry(struct build_ids *ids, bool hurried);

/* Brings the feature up to date, and returns whether it changed. */
bool build_ids_feature(struct build_ids *ids, struct features *features);

const struct image_table *build_ids_images(const struct build_ids *ids);
