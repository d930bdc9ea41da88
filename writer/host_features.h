/* writer/host_features.h: the feature sections that describe this machine and this run. */
#pragma once
#include "common/error.h"
#include "common/feature_set.h"

/* Sets HOSTNAME, OSRELEASE, ARCH, NRCPUS, CPUDESC, CPUID, TOTAL_MEM, CPU_TOPOLOGY, NUMA_TOPOLOGY
 * and PMU_MAPPINGS. One that the host does not reveal is left out. */
int host_features(struct features *features, struct error *err);

/* Sets CMDLINE: this program's path, then `argv`, which ends with NULL. */
void command_line_feature(struct features *features, char *const *argv);

/* The text of CPUDESC: the processor's model. Returns 0 or -errno. */
int host_cpu_model(struct buf *out);
