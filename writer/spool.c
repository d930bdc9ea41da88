#include "writer/spool.h"

#include "common/file.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

void spool_init(struct spool *spool, struct loop *loop)
{
	*spool = (struct spool){ .loop = loop, .fd = -1, .direct_fd = -1 };
}

void spool_fail(struct spool *spool, int code)
{
	if (!spool->failure)
		spool->failure = code;
}

uint8_t *spool_take_chunk(struct spool *spool, bool huge)
{
	if (spool->spare_count)
		return spool->spare_chunks[--spool->spare_count];

	uint8_t *area = mmap(NULL, 2 * CHUNK_SIZE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (area == MAP_FAILED)
		return NULL;

	size_t lead = align_up((uintptr_t)area, CHUNK_SIZE) - (uintptr_t)area;

	if (lead)
		munmap(area, lead);
	munmap(area + lead + CHUNK_SIZE, CHUNK_SIZE - lead);
	madvise(area + lead, CHUNK_SIZE, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	/* A fork during a direct write must not share these pages. */
	madvise(area + lead, CHUNK_SIZE, MADV_DONTFORK);
	if (!huge)
		spool->small_chunk = area + lead;
	return area + lead;
}

void spool_return_chunk(struct spool *spool, uint8_t *chunk)
{
	if (!chunk)
		return;
	if (chunk != spool->small_chunk && spool->spare_count < SPARE_CHUNKS) {
		spool->spare_chunks[spool->spare_count++] = chunk;
		return;
	}
	if (chunk == spool->small_chunk)
		spool->small_chunk = NULL;
	munmap(chunk, CHUNK_SIZE);
}

void spool_trim(struct spool *spool, size_t keep)
{
	while (spool->spare_count > keep)
		munmap(spool->spare_chunks[--spool->spare_count], CHUNK_SIZE);
}

static uint64_t memory_of(const struct spool_piece *piece)
{
	if (piece->chunk)
		return CHUNK_SIZE;
	return sizeof(*piece) + piece->bytes.capacity + piece->leading[0].bytes.capacity +
	       piece->leading[1].bytes.capacity;
}

static void remove_piece(struct spool *spool, struct spool_piece *piece)
{
	struct spool_piece *before = NULL;

	for (struct spool_piece *at = spool->first; at != piece; at = at->next)
		before = at;
	*(before ? &before->next : &spool->first) = piece->next;
	if (spool->last == piece)
		spool->last = before;
	spool->queued_bytes -= memory_of(piece);
	spool_return_chunk(spool, piece->chunk);
	buf_done(&piece->bytes);
	buf_done(&piece->leading[0].bytes);
	buf_done(&piece->leading[1].bytes);
	free(piece);
}

static bool can_write_direct(struct spool *spool)
{
	if (spool->direct_fd < 0 && !spool->direct_refused) {
		spool->direct_fd =
			open(descriptor_path(spool->fd).text, O_WRONLY | O_DIRECT | O_CLOEXEC);
		spool->direct_refused = spool->direct_fd < 0;
	}
	return !spool->direct_refused && spool->queued_bytes <= SPOOL_SPILL;
}

static void start(struct spool *spool, struct spool_piece *piece)
{
	if (piece->started || spool->fd < 0 || spool->failure || spool->no_room ||
	    (piece->ordered && piece != spool->first))
		return;
	piece->direct = piece->direct && can_write_direct(spool);
	piece->request.fd = piece->direct ? spool->direct_fd : spool->fd;
	piece->started = true;
	spool->in_flight++;
	loop_submit(spool->loop, &piece->request);
}

/* Returns whether the piece is complete. If it is not, it is left ready to start again. */
static bool take_result(struct spool *spool, struct spool_piece *piece, ssize_t result)
{
	struct loop_request *request = &piece->request;

	if (request->kind == LOOP_RESERVE) {
		spool->reserve_refused |= result < 0;
		return true;
	}
	if (piece->direct && result < 0) {
		/* The buffered write says whether anything is really wrong. */
		spool->direct_refused = true;
		return false;
	}
	if ((result == -ENOSPC || result == -EDQUOT) && spool->waits_for_room &&
	    !piece->unrepeatable) {
		spool->no_room = (int)-result;
		return false;
	}
	if (result < 0 || (result == 0 && request->kind == LOOP_WRITE)) {
		spool_fail(spool, result < 0 ? (int)-result : EIO);
		return false;
	}
	if (request->kind == LOOP_CALL)
		return true;
	spool->written += (size_t)result;
	if ((size_t)result == request->size)
		return true;
	request->data = (const char *)request->data + result;
	request->size -= (size_t)result;
	if (request->offset != LOOP_NO_OFFSET)
		request->offset += (size_t)result;
	piece->direct = false;
	return false;
}

static void piece_done(struct loop_request *request, ssize_t result)
{
	struct spool_piece *piece = CONTAINER_OF(request, struct spool_piece, request);
	struct spool *spool = piece->spool;

	piece->started = false;
	spool->in_flight--;
	spool->completions++;
	if (!take_result(spool, piece, result)) {
		start(spool, piece);
		return;
	}
	if (piece->succeeded)
		piece->succeeded(piece);
	remove_piece(spool, piece);
	if (spool->first)
		start(spool, spool->first);
}

void spool_resume(struct spool *spool)
{
	spool->no_room = 0;
	for (struct spool_piece *piece = spool->first; piece; piece = piece->next)
		start(spool, piece);
}

void spool_attach(struct spool *spool, int fd)
{
	spool->fd = fd;
	spool_resume(spool);
}

void spool_push(struct spool *spool, struct spool_piece *piece)
{
	piece->spool = spool;
	piece->request.done = piece_done;
	*(spool->last ? &spool->last->next : &spool->first) = piece;
	spool->last = piece;
	spool->queued_bytes += memory_of(piece);
	start(spool, piece);
}

static bool push_copy(struct spool *spool, const struct spool_piece *model)
{
	struct spool_piece *piece = model->bytes.failed ? NULL : malloc(sizeof(*piece));

	if (!piece) {
		spool_fail(spool, ENOMEM);
		return false;
	}
	*piece = *model;
	spool_push(spool, piece);
	return true;
}

void spool_write_chunk(struct spool *spool, uint8_t *chunk, size_t size, uint64_t offset)
{
	struct spool_piece model = {
		.request = { LOOP_WRITE, .data = chunk, .size = size, .offset = offset },
		.direct = true,
		.chunk = chunk,
	};

	if (!push_copy(spool, &model))
		spool_return_chunk(spool, chunk);
}

void spool_write_in_order(struct spool *spool, struct buf *bytes)
{
	struct spool_piece model = {
		.request = { LOOP_WRITE, .data = bytes->data, .size = bytes->size,
			     .offset = LOOP_NO_OFFSET },
		.ordered = true,
		.bytes = *bytes,
	};

	if ((bytes->size || bytes->failed) && push_copy(spool, &model))
		*bytes = (struct buf){ 0 };
	buf_done(bytes);
}

void spool_reserve(struct spool *spool, uint64_t offset, uint64_t size)
{
	if (!spool->reserve_refused)
		push_copy(spool, &(struct spool_piece){ .request = { LOOP_RESERVE, .size = size,
								     .offset = offset } });
}

uint64_t spool_backlog(const struct spool *spool)
{
	uint64_t bytes = 0;

	for (const struct spool_piece *piece = spool->first; piece; piece = piece->next)
		if (piece->request.kind != LOOP_RESERVE)
			bytes += piece->request.size + piece->leading[0].bytes.size +
				 piece->leading[1].bytes.size;
	return bytes;
}

int spool_settle(struct spool *spool)
{
	struct error ignored;

	while (spool->in_flight)
		TRY(loop_wait(spool->loop, LOOP_FOREVER, &ignored));
	return 0;
}

void spool_done(struct spool *spool)
{
	spool->failure = ECANCELED;
	if (spool_settle(spool) < 0)
		return; /* the kernel may still read the pieces, so they must stay */
	while (spool->first)
		remove_piece(spool, spool->first);
	spool_trim(spool, 0);
	fd_close(&spool->direct_fd);
}
