#include "recorder/commands/gate/conditions.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>

#include "common/file.h"
#include "common/text.h"
#include "writer/host_features.h"

static const struct {
	const char *key;
	const char *title; /* NULL if a difference does not matter */
} names[CONDITION_COUNT] = {
	[CONDITION_COMMAND] = { "command", "the command" },
	[CONDITION_PREPARE] = { "prepare", "--prepare" },
	[CONDITION_WARMUP] = { "warmup", "--warmup" },
	[CONDITION_ASLR] = { "aslr", "ASLR" },
	[CONDITION_CPU] = { "cpu", "the CPU model" },
	[CONDITION_KERNEL] = { "kernel", "the kernel" },
	[CONDITION_HUGE_PAGES] = { "transparent_hugepage", "the transparent huge page setting" },
	[CONDITION_VARIABLES] = { "env", "--env" },
	[CONDITION_REGION] = { "region", "the region" },
	[CONDITION_VALGRIND] = { "valgrind", "Valgrind's version" },
	[CONDITION_VALGRIND_TOOL] = { "valgrind_tool", NULL },
	[CONDITION_PINNED] = { "pinned", "the pinned environment" },
};

static void add_huge_pages(struct buf *out)
{
	AUTO(buf_done) struct buf choices = { 0 };

	if (file_read_text(&choices, "/sys/kernel/mm/transparent_hugepage/enabled") < 0)
		return;

	const char *chosen = strchr(buf_text(&choices), '[');

	if (chosen)
		buf_add(out, chosen + 1, strcspn(chosen + 1, "]"));
}

static void add_word(struct buf *out, const char *word)
{
	buf_printf(out, "%s", out->size ? " " : "");
	text_add_shell_word(out, word);
}

static void add_region(const struct gate_options *options, struct buf *out)
{
	if (options->region)
		buf_printf(out, "--region %s", options->region);
	else if (options->markers)
		buf_printf(out, "--markers");
}

/* Returns whether it is known. */
static bool describe(enum condition condition, const struct launcher *launcher, struct buf *out)
{
	const struct gate_options *options = launcher->options;
	struct utsname host;

	switch (condition) {
	case CONDITION_COMMAND:
		for (char **word = options->commands[SIDE_NOW].argv; *word; word++)
			add_word(out, *word);
		return true;
	case CONDITION_PREPARE:
		buf_printf(out, "%s", options->prepare ?: "");
		return true;
	case CONDITION_WARMUP:
		buf_printf(out, "%" PRIu64, options->warmup);
		return true;
	case CONDITION_ASLR:
		buf_printf(out, "%s", launcher->aslr_off ? "off" : "on");
		return true;
	case CONDITION_CPU:
		return host_cpu_model(out) == 0;
	case CONDITION_KERNEL:
		if (uname(&host) == 0)
			buf_printf(out, "%s %s", host.release, host.machine);
		return out->size;
	case CONDITION_HUGE_PAGES:
		add_huge_pages(out);
		return out->size;
	case CONDITION_VARIABLES:
		if (options->clear_env)
			add_word(out, "--clear-env");
		for (size_t i = 0; i < options->variables.count; i++)
			add_word(out, options->variables.items[i]);
		return true;
	case CONDITION_REGION:
		add_region(options, out);
		return out->size;
	default:
		return false;
	}
}

int conditions_set(struct gate_result *result, enum condition condition, const char *value,
		   struct error *err)
{
	AUTO(buf_done) struct buf stored = { 0 };
	char **slot = &result->conditions.values[condition];

	/* As JSON would hold it, so that it equals itself after a save and a load. */
	text_add_utf8(&stored, value);
	free(*slot);
	*slot = strdup(buf_text(&stored));
	return stored.failed || !*slot ? error_no_memory(err) : 0;
}

int conditions_check_region(const struct gate_options *options, const struct conditions *stored,
			    struct error *err)
{
	AUTO(buf_done) struct buf now = { 0 };
	const char *then = stored->values[CONDITION_REGION];

	add_region(options, &now);
	if (now.failed)
		return error_no_memory(err);
	if (!strcmp(then ?: "", buf_text(&now)))
		return 0;

	int rc = error_plain(err, EINVAL, "the baseline was taken with %s, and this gate has %s",
			     then ?: "no region", now.size ? buf_text(&now) : "no region");

	error_hint(err, "give both the same, or save the baseline again");
	return rc;
}

int conditions_take(struct gate_result *result, const struct launcher *launcher, struct error *err)
{
	for (enum condition i = 0; i < CONDITION_COUNT; i++) {
		AUTO(buf_done) struct buf value = { 0 };

		if (describe(i, launcher, &value))
			TRY(conditions_set(result, i, buf_text(&value), err));
		if (value.failed)
			return error_no_memory(err);
	}
	if (launcher->aslr_refusal)
		result_warn(result,
			    "ASLR cannot be turned off here (%s), so page faults vary by a "
			    "few from run to run",
			    strerror(launcher->aslr_refusal));
	return 0;
}

void conditions_compare(struct gate_result *result, const struct conditions *stored)
{
	for (size_t i = 0; i < CONDITION_COUNT; i++) {
		const char *then = stored->values[i], *now = result->conditions.values[i];

		if (names[i].title && then && now && strcmp(then, now))
			result_warn(result, "%s differs: '%s' in the baseline, '%s' now",
				    names[i].title, then, now);
	}
}

json_t *conditions_to_json(const struct conditions *conditions)
{
	struct json_member members[CONDITION_COUNT + 1] = { 0 };

	for (size_t i = 0; i < CONDITION_COUNT; i++)
		members[i] = (struct json_member){ names[i].key, json_text(conditions->values[i]) };
	return json_object_of(members);
}

int conditions_from_json(const json_t *object, struct conditions *ret, struct error *err)
{
	for (size_t i = 0; i < CONDITION_COUNT; i++) {
		const json_t *value = json_object_get(object, names[i].key);

		if (!value || json_is_null(value))
			continue;
		if (!json_is_string(value))
			return error_plain(err, EBADMSG, "\"%s\" is not a string", names[i].key);
		ret->values[i] = strdup(json_string_value(value));
		if (!ret->values[i])
			return error_no_memory(err);
	}
	return 0;
}
