#include "recorder/output/recount.h"

#include "common/reader.h"

int recount(int fd, const char *name, struct tally *ret, struct error *err)
{
	AUTO(reader_release) struct reader *reader = NULL;
	struct reader_batch batch;
	int rc;

	if (lseek(fd, 0, SEEK_SET) < 0)
		return error_set(err, errno, "cannot read %s", name);
	TRY(reader_open_fd(fd, name, 0, &reader, err));

	const struct schema *schema = &reader_capture(reader)->schema;

	if (tally_init(ret, schema->count) < 0)
		return error_no_memory(err);
	while ((rc = reader_next(reader, &batch, err)) > 0)
		tally_records(ret, schema, batch.data, batch.size);
	return rc;
}
