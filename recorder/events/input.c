#include "recorder/events/input.h"

#include <stdio.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/events/names.h"

static int offer_name(void *context, const char *name, const char *alias UNUSED,
		      struct event_code code)
{
	struct schema_event *event = context;

	if (code.type != event->attr.perf.type || code.config != event->attr.perf.config)
		return 0;
	return schema_rename(event, name);
}

static int name_event(struct schema_event *event)
{
	char name[64];

	snprintf(name, sizeof(name), "type=%u/config=0x%llx/", event->attr.perf.type,
		 (unsigned long long)event->attr.perf.config);
	TRY(schema_rename(event, name));
	return names_for_each(offer_name, event);
}

int input_open(const char *path, unsigned flags, struct reader **ret, struct error *err)
{
	AUTO(reader_release) struct reader *reader = NULL;

	TRY(reader_open(path, flags, &reader, err));

	const struct schema *schema = &reader_capture(reader)->schema;

	for (size_t i = 0; i < schema->count; i++)
		if (!schema->events[i]->name[0] && name_event(schema->events[i]) < 0)
			return error_no_memory(err);
	*ret = TAKE(reader);
	return 0;
}

void input_say_unread(const struct capture *capture)
{
	if (capture->trailing_bytes)
		notice("%s is unfinished: the %s after its last checkpoint were not read, and lrec "
		       "repair may find newer records there",
		       capture->name, format_size(capture->trailing_bytes).text);
	if (capture->undecoded_bytes)
		notice("the compressed data of %s ends %s into a record, which was left out",
		       capture->name, format_size(capture->undecoded_bytes).text);
}
