#include "recorder/events/input.h"

#include <stdio.h>
#include <string.h>

#include "common/feature_parse.h"
#include "common/notice.h"
#include "common/units.h"
#include "recorder/events/names.h"
#include "recorder/events/off_cpu.h"

struct input_name_search {
	const struct perf_event_attr *attr;
	char name[256];
};

static int offer_name(void *context, const char *name, const char *alias UNUSED,
		      struct event_code code)
{
	struct input_name_search *search = context;
	const struct perf_event_attr *attr = search->attr;
	const char *level = attr->exclude_kernel ? ":u" : ":k";

	if (code.type == attr->type && code.config == attr->config)
		snprintf(search->name, sizeof(search->name), "%s%s", name,
			 attr->exclude_kernel != attr->exclude_user ? level : "");
	return 0;
}

static const char *take_word(struct feature_cursor *cursor)
{
	size_t length = cursor->left ? strnlen((const char *)cursor->at, cursor->left) : 0;

	return feature_take(cursor, length + 1);
}

/* Each format begins with its tracepoint's name and number. */
static void offer_formats(struct input_name_search *search, const char *system,
			  struct feature_cursor *cursor)
{
	for (uint32_t count = feature_take_u32(cursor); count && !cursor->overrun; count--) {
		uint64_t size = feature_take_u64(cursor);
		const char *format = feature_take(cursor, size);
		char start[192] = "", name[128], number[24];

		if (format)
			memcpy(start, format, MIN(size, sizeof(start) - 1));
		if (sscanf(start, "name: %127s ID: %23s", name, number) == 2 &&
		    strtoull(number, NULL, 10) == search->attr->config)
			snprintf(search->name, sizeof(search->name), "%s:%s", system, name);
	}
}

static void offer_tracepoints(struct input_name_search *search, const struct features *features)
{
	struct feature_cursor cursor = feature_cursor(features, FEATURE_TRACING_DATA);

	take_word(&cursor);       /* the magic and the version */
	feature_take(&cursor, 6); /* the byte order, and the sizes of a long and a page */
	for (int i = 0; i < 2; i++) {
		take_word(&cursor); /* header_page, then header_event */
		feature_take(&cursor, feature_take_u64(&cursor));
	}
	offer_formats(search, "ftrace", &cursor);
	for (uint32_t count = feature_take_u32(&cursor); count && !cursor.overrun; count--)
		offer_formats(search, take_word(&cursor), &cursor);
}

static int derive_name(struct schema_event *event, const struct features *features)
{
	struct input_name_search search = { &event->attr.perf };

	snprintf(search.name, sizeof(search.name), "type=%u/config=0x%llx/", search.attr->type,
		 (unsigned long long)search.attr->config);
	if (search.attr->type == PERF_TYPE_TRACEPOINT)
		offer_tracepoints(&search, features);
	else if (off_cpu_derived_name(search.attr))
		snprintf(search.name, sizeof(search.name), "%s", off_cpu_derived_name(search.attr));
	else
		TRY(names_for_each(offer_name, &search));
	TRY(schema_rename(event, search.name));
	event->unnamed = true;
	return 0;
}

int input_open(const char *path, unsigned flags, struct reader **ret, struct error *err)
{
	AUTO(reader_release) struct reader *reader = NULL;

	TRY(reader_open(path, flags, &reader, err));

	const struct capture *capture = reader_capture(reader);
	const struct schema *schema = &capture->schema;

	for (size_t i = 0; i < schema->count; i++)
		if (schema->events[i]->unnamed &&
		    derive_name(schema->events[i], &capture->features) < 0)
			return error_no_memory(err);
	for (unsigned bit = 0; bit < FEATURE_BITS; bit++)
		if (feature_bits_have(capture->features_overwritten, bit))
			notice("%s has lost its feature %s: perf inject writes over it when it "
			       "reads a "
			       "pipe and writes a file, but not when it writes a pipe",
			       capture->name, feature_name(bit).text);
	*ret = TAKE(reader);
	return 0;
}

void input_say_appendix(const struct capture *capture)
{
	static const char *const faults[] = {
		[APPENDIX_CUT] = "is cut short",
		[APPENDIX_DAMAGED] = "is damaged",
		[APPENDIX_NEWER] = "needs a newer lrec",
	};

	if (capture->appendix)
		notice("the appendix of %s %s, so its labels and names were left out",
		       capture->name, faults[capture->appendix]);
}

void input_say_unread(const struct capture *capture)
{
	input_say_appendix(capture);
	if (capture->trailing_bytes)
		notice("%s is unfinished: the %s after its last checkpoint were not read, and lrec "
		       "repair may find newer records there",
		       capture->name, format_size(capture->trailing_bytes).text);
	if (capture->cut_bytes)
		notice("%s is cut short: it ends %s into a record, and was read up to that",
		       capture->name, format_size(capture->cut_bytes).text);
	if (capture->text_bytes)
		notice("%s ends with %s of text, which was left out: keep the recorder's standard "
		       "error out of the capture",
		       capture->name, format_size(capture->text_bytes).text);
	if (capture->undecoded_bytes)
		notice("the compressed data of %s ends %s into a record, which was left out",
		       capture->name, format_size(capture->undecoded_bytes).text);
}
