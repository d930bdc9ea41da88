#include "common/json.h"

#include "common/shortage.h"
#include "common/text.h"

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		shortage_note(-ENOMEM);
	return memory;
}

void json_init(void)
{
	json_set_alloc_funcs(allocate, free);
}

json_t *json_text(const char *text)
{
	AUTO(buf_done) struct buf valid = { 0 };

	if (!text)
		return json_null();
	text_add_utf8(&valid, text);
	return valid.failed ? NULL : json_string(buf_text(&valid));
}

json_t *json_count(uint64_t value)
{
	return value <= INT64_MAX ? json_integer((json_int_t)value) : json_real((double)value);
}

json_t *json_object_of(const struct json_member *members)
{
	json_t *object = json_object();

	for (; members->key; members++)
		if (json_object_set_new(object, members->key, members->value) < 0)
			json_decref(TAKE(object));
	return object;
}

static int add_piece(const char *piece, size_t size, void *context)
{
	struct buf *text = context;

	buf_add(text, piece, size);
	return text->failed ? -1 : 0;
}

int json_finish(struct outfile *out, json_t *document, struct error *err)
{
	AUTO(buf_done) struct buf text = { 0 };
	/* ASCII, so that no control character of any range reaches a terminal. */
	size_t flags = JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15);
	bool made = document && json_dump_callback(document, add_piece, &text, flags) == 0;

	json_decref(document);
	buf_printf(&text, "\n");
	if (!made || text.failed)
		return error_no_memory(err);
	return outfile_finish(out, text.data, text.size, err);
}

int json_save(const char *path, json_t *document, struct error *err)
{
	AUTO(outfile_done) struct outfile out = OUTFILE_INIT;
	int rc = outfile_open(&out, path, 0666, err);

	if (rc < 0) {
		json_decref(document);
		return rc;
	}
	return json_finish(&out, document, err);
}
