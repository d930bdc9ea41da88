#include "common/feature_parse.h"

#include <stdio.h>
#include <string.h>

#define BUILD_ID_HAS_SIZE 0x8000 /* in an entry's misc */
#define TRACING_MAGIC "\x17\x08\x44tracing"

struct feature_cursor feature_cursor(const struct features *features, unsigned bit)
{
	const struct buf *body = &features->bodies[bit];

	return (struct feature_cursor){ body->data, features_has(features, bit) ? body->size : 0 };
}

const void *feature_take(struct feature_cursor *cursor, uint64_t size)
{
	const uint8_t *taken = cursor->at;

	cursor->overrun |= size > cursor->left;
	if (cursor->overrun || !taken)
		return NULL;
	cursor->at += size;
	cursor->left -= size;
	return taken;
}

static void take_into(struct feature_cursor *cursor, void *value, size_t size)
{
	const void *bytes = feature_take(cursor, size);

	if (bytes)
		memcpy(value, bytes, size);
}

uint32_t feature_take_u32(struct feature_cursor *cursor)
{
	uint32_t value = 0;

	take_into(cursor, &value, sizeof(value));
	return value;
}

uint64_t feature_take_u64(struct feature_cursor *cursor)
{
	uint64_t value = 0;

	take_into(cursor, &value, sizeof(value));
	return value;
}

static const char *take_text(struct feature_cursor *cursor, size_t room)
{
	const char *text = feature_take(cursor, room);

	if (text && memchr(text, 0, room))
		return text;
	cursor->overrun = true;
	return "";
}

const char *feature_take_string(struct feature_cursor *cursor)
{
	return take_text(cursor, feature_take_u32(cursor));
}

bool feature_take_build_id(struct feature_cursor *cursor, struct feature_build_id *ret)
{
	struct perf_event_header header = { 0 };
	size_t id_room = BUILD_ID_SIZE_MAX + 4;

	if (!cursor->left)
		return false;
	take_into(cursor, &header, sizeof(header));
	feature_take_u32(cursor); /* the pid */

	const uint8_t *id = feature_take(cursor, id_room);
	const char *path = take_text(cursor, header.size - (sizeof(header) + 4 + id_room));

	if (cursor->overrun || !id)
		return false;
	*ret = (struct feature_build_id){ id, BUILD_ID_SIZE_MAX, path };
	if (header.misc & BUILD_ID_HAS_SIZE)
		ret->size = MIN(id[BUILD_ID_SIZE_MAX], BUILD_ID_SIZE_MAX);
	return true;
}

struct unit_text feature_name(unsigned bit)
{
	static const char *const names[FEATURE_END] = {
		NULL,
		"TRACING_DATA",
		"BUILD_ID",
		"HOSTNAME",
		"OSRELEASE",
		"VERSION",
		"ARCH",
		"NRCPUS",
		"CPUDESC",
		"CPUID",
		"TOTAL_MEM",
		"CMDLINE",
		"EVENT_DESC",
		"CPU_TOPOLOGY",
		"NUMA_TOPOLOGY",
		"BRANCH_STACK",
		"PMU_MAPPINGS",
		"GROUP_DESC",
		"AUXTRACE",
		"STAT",
		"CACHE",
		"SAMPLE_TIME",
		"MEM_TOPOLOGY",
		"CLOCKID",
		"DIR_FORMAT",
		"BPF_PROG_INFO",
		"BPF_BTF",
		"COMPRESSED",
		"CPU_PMU_CAPS",
		"CLOCK_DATA",
		"HYBRID_TOPOLOGY",
		"PMU_CAPS",
	};
	struct unit_text name;

	if (bit && bit < ARRAY_SIZE(names))
		snprintf(name.text, sizeof(name.text), "%s", names[bit]);
	else
		snprintf(name.text, sizeof(name.text), "BIT_%u", bit);
	return name;
}

bool feature_is_string(unsigned bit)
{
	return (bit >= FEATURE_HOSTNAME && bit <= FEATURE_ARCH) || bit == FEATURE_CPUDESC ||
	       bit == FEATURE_CPUID;
}

/* Walks EVENT_DESC, and names the events of `schema` unless it is NULL. */
static int take_event_names(struct feature_cursor *cursor, struct schema *schema)
{
	uint32_t count = feature_take_u32(cursor);
	uint32_t attr_size = feature_take_u32(cursor);

	for (uint32_t i = 0; i < count && !cursor->overrun; i++) {
		feature_take(cursor, attr_size);

		uint64_t id_count = feature_take_u32(cursor);
		const char *name = feature_take_string(cursor);

		feature_take(cursor, id_count * sizeof(uint64_t));
		if (schema && i < schema->count && !cursor->overrun)
			TRY(schema_rename(schema->events[i], name));
	}
	return 0;
}

int features_name_events(const struct features *features, struct schema *schema)
{
	struct feature_cursor cursor = feature_cursor(features, FEATURE_EVENT_DESC);

	return take_event_names(&cursor, schema);
}

bool feature_is_sound(const struct features *features, unsigned bit)
{
	struct feature_cursor cursor = feature_cursor(features, bit);
	struct feature_build_id entry;

	/* perf leaves a body empty when it has nothing to say. */
	if (!cursor.left)
		return true;
	switch (bit) {
	case FEATURE_TRACING_DATA:
		return cursor.left > strlen(TRACING_MAGIC) &&
		       memcmp(cursor.at, TRACING_MAGIC, strlen(TRACING_MAGIC)) == 0;
	case FEATURE_BUILD_ID:
		while (feature_take_build_id(&cursor, &entry))
			continue;
		break;
	case FEATURE_CMDLINE:
		for (uint32_t words = feature_take_u32(&cursor); words && !cursor.overrun; words--)
			feature_take_string(&cursor);
		break;
	case FEATURE_EVENT_DESC:
		take_event_names(&cursor, NULL);
		break;
	default:
		if (feature_is_string(bit))
			feature_take_string(&cursor);
	}
	return !cursor.overrun;
}

bool features_version_has(const struct features *features, const char *word)
{
	const char *at = features_string(features, FEATURE_VERSION);

	while (at && (at = strchr(at, ' '))) {
		at++;
		if (strcspn(at, " ") == strlen(word) && strncmp(at, word, strlen(word)) == 0)
			return true;
	}
	return false;
}
