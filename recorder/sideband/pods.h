/* recorder/sideband/pods.h: the stage that gives each file the names of the pods and containers
 * that its samples are in. A kubelet spells them out in the names of its log files. inotify keeps
 * those for us even if the files are gone at once; listing the folders is a worker's job. */
#pragma once
#include "common/appendix.h"
#include "common/schema.h"
#include "common/stage.h"

#define KUBELET_LOGS "/var/log"

struct pods;

/* `logs` holds pods/ and containers/, and is borrowed. Leaves NULL if no sample has a cgroup. It
 * blocks. The stage must see the CGROUP records of each file, so it follows the preamble. */
int pods_new(const struct schema *schema, const char *logs, struct stage *next, struct pods **ret,
	     struct error *err);
struct stage *pods_stage(struct pods *pods);

/* These take NULL. */
void pods_free(struct pods *pods);

/* Brings the file's appendix up to date, and returns whether it changed. */
bool pods_features(struct pods *pods, struct features *features);

/* What comes from now on is another file's. */
void pods_next_file(struct pods *pods);
