/* recorder/engine/flight.h: the flight recorder, a stage that holds the latest rounds in memory.
 * The rings are drained as usual, so loss stays exact, and the sideband of a round that grows too
 * old still reaches the task table: a snapshot can name processes that are long gone. */
#pragma once
#include "recorder/sideband/sideband.h"

/* Sideband among the held samples may take this much more. */
#define FLIGHT_SIDEBAND_CAP (16 * MIB)

struct flight;

/* Holds about `capacity` bytes of samples, and hands on to the sideband's stages, which it keeps
 * mute between snapshots. */
int flight_new(uint64_t capacity, struct sideband *sideband, struct flight **ret,
	       struct error *err);
void flight_free(struct flight *flight); /* takes NULL */

struct stage *flight_stage(struct flight *flight);

/* Opens a file with stage_segment(), and hands on all that is held. A flush does so too. */
int flight_snapshot(struct flight *flight, struct error *err);

/* Samples that grew too old. */
uint64_t flight_overwritten(const struct flight *flight);

/* It holds no sample that is older than this, bar a straggler. */
uint64_t flight_held_since(const struct flight *flight);
