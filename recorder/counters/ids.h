/* recorder/counters/ids.h: the ids that the file declares, and the stage that makes the records
 * agree with them.
 * Ids cannot be added to a file later, and an unknown one is fatal to perf. So an event that is
 * opened late, or that is one too many, takes on a declared id. Until there is such an event, or a
 * thread that has the events twice, the stage passes batches on unread. */
#pragma once
#include "common/schema.h"
#include "common/stage.h"
#include "recorder/counters/sites.h"

/* A pipe's attr record has room for 8,174, and a folded tracking event's ids count towards it. */
#define DECLARED_MAX 4000

struct ids;

/* Declares the ids of the sites that are open, and those of offline CPUs. On failure too, free
 * *ret. `sites` is borrowed. */
int ids_new(const struct sites *sites, struct ids **ret, struct error *err);
void ids_free(struct ids *ids); /* takes NULL */

/* Tells the stage of a site that was opened after ids_new(). */
int ids_add_site(struct ids *ids, struct site *site, struct error *err);

/* See counters_schema() and counters_record_time(). The stage is NULL if none can be needed. */
const struct schema *ids_schema(const struct ids *ids);
struct stage *ids_stage(struct ids *ids);
uint64_t ids_record_time(const struct ids *ids, const struct perf_event_header *record);
