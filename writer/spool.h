/* writer/spool.h: the writes that have not reached the output yet, and the memory they hold. */
#pragma once
#include "common/buf.h"
#include "common/loop.h"

/* Huge pages are cheap to pin. Each submission finds the kernel's code cold, and its completion is
 * one more wake-up, so a chunk is as large as a disk's request usually can be. */
#define HUGE_PAGE_SIZE (2 * MIB)
#define CHUNK_SIZE (2 * HUGE_PAGE_SIZE)
#define SPOOL_SPILL (32 * MIB) /* beyond this the disk is behind, and the page cache takes over */
#define SPARE_CHUNKS 16

struct spool;

struct spool_run {
	struct buf bytes;
	uint64_t offset;
};

/* One request. An ordered piece starts only when all earlier ones are done. */
struct spool_piece {
	struct loop_request request;
	struct spool *spool;
	struct spool_piece *next;
	bool ordered, direct, started;
	bool unrepeatable; /* its failure may have lost data, which a second try would not show */
	uint8_t *chunk;    /* what it owns: a chunk, or bytes */
	struct buf bytes;
	struct spool_run leading[2]; /* which a call writes first, to spare each its wake-ups */
	void (*succeeded)(struct spool_piece *piece); /* optional */
};

struct spool {
	struct loop *loop;
	int fd;        /* -1 until attached; pieces wait */
	int direct_fd; /* the same file with O_DIRECT, opened on demand */
	bool direct_refused, reserve_refused;
	struct spool_piece *first, *last;
	size_t in_flight;
	uint64_t completions;  /* of requests, whole or short */
	uint64_t written;      /* bytes */
	uint64_t queued_bytes; /* memory that the pieces hold */
	int failure;           /* the first errno; no piece starts after it */
	bool waits_for_room;
	int no_room; /* ENOSPC or EDQUOT; no piece starts until spool_resume() */
	uint8_t *spare_chunks[SPARE_CHUNKS];
	size_t spare_count;
	uint8_t *small_chunk; /* the one made of ordinary pages, which is not worth reusing */
};

void spool_init(struct spool *spool, struct loop *loop);
void spool_attach(struct spool *spool, int fd);
void spool_resume(struct spool *spool);

/* Takes an errno. Only the first counts. */
void spool_fail(struct spool *spool, int code);

/* Waits for the pieces in flight, and drops the rest. */
void spool_done(struct spool *spool);

/* CHUNK_SIZE bytes, aligned for direct writes, or NULL. Pages of a chunk that is not `huge` cost
 * nothing until they are touched. */
uint8_t *spool_take_chunk(struct spool *spool, bool huge);
void spool_return_chunk(struct spool *spool, uint8_t *chunk);

/* Gives back all but `keep` of the idle chunks. */
void spool_trim(struct spool *spool, size_t keep);

/* These take over the memory. Running out of memory is a failure of the spool. */
void spool_write_chunk(struct spool *spool, uint8_t *chunk, size_t size, uint64_t offset);
void spool_write_in_order(struct spool *spool, struct buf *bytes); /* to a pipe */

/* Asks for disk space ahead of the writes. A refusal is no failure. */
void spool_reserve(struct spool *spool, uint64_t offset, uint64_t size);

/* Takes over a piece that heads its own malloc'd struct. */
void spool_push(struct spool *spool, struct spool_piece *piece);

/* The bytes that the pieces have yet to write. */
uint64_t spool_backlog(const struct spool *spool);

/* Runs the loop until no piece is in flight. Returns 0 or -errno. */
int spool_settle(struct spool *spool);
