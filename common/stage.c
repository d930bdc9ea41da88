#include "common/stage.h"

int stage_records(struct stage *stage, const void *data, size_t size, struct error *err)
{
	while (stage && !stage->ops->records)
		stage = stage->next;
	return stage && size ? stage->ops->records(stage, data, size, err) : 0;
}

int stage_round(struct stage *stage, uint64_t horizon, struct error *err)
{
	while (stage && !stage->ops->round)
		stage = stage->next;
	return stage ? stage->ops->round(stage, horizon, err) : 0;
}

int stage_flush(struct stage *stage, struct error *err)
{
	while (stage && !stage->ops->flush)
		stage = stage->next;
	return stage ? stage->ops->flush(stage, err) : 0;
}

int stage_segment(struct stage *stage, struct error *err)
{
	while (stage && !stage->ops->segment)
		stage = stage->next;
	return stage ? stage->ops->segment(stage, err) : 0;
}

int stage_pass(struct stage *stage, struct buf *out, struct error *err)
{
	if (out->failed)
		return error_no_memory(err);

	int rc = stage_records(stage, out->data, out->size, err);

	buf_clear(out);
	return rc;
}

struct stage *stage_link(struct stage *stage, struct stage *next)
{
	if (stage)
		stage->next = next;
	return stage ?: next;
}

void stage_free_chain(struct stage *stage)
{
	while (stage) {
		struct stage *next = stage->next;

		if (stage->ops->free)
			stage->ops->free(stage);
		stage = next;
	}
}
