#include "recorder/commands/gate/lineup.h"

#include <fnmatch.h>
#include <string.h>

#include "recorder/commands/gate/baseline.h"

void lineup_done(struct lineup *lineup)
{
	suite_done(&lineup->suite);
	free(lineup->options);
}

void lineup_blame(const struct lineup *lineup, size_t index, struct error *err)
{
	yaml_blame(&lineup->suite.file,
		   CONTAINER_OF(lineup->options[index], struct suite_entry, options)->place, err);
}

static bool matches(const char *pattern, const char *name)
{
	return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

static bool is_picked(const struct gate_texts *only, const char *name)
{
	for (size_t i = 0; i < only->count; i++)
		if (matches(only->items[i], name))
			return true;
	return !only->count;
}

/* A pattern with a typo in it must not leave benchmarks out unnoticed. */
static int check_pattern(const struct suite *suite, const char *pattern, struct error *err)
{
	AUTO(buf_done) struct buf names = { 0 };

	for (size_t i = 0; i < suite->count; i++) {
		if (matches(pattern, suite->entries[i].options.name))
			return 0;
		buf_printf(&names, "%s%s", i ? ", " : "", suite->entries[i].options.name);
	}

	int rc = error_plain(err, ENOENT, "--only: no benchmark in %s matches '%s'",
			     suite->file.path, pattern);

	error_hint(err, "it has: %s", buf_text(&names));
	return rc;
}

/* Leaves *ret NULL if the old build has no copy of the suite that this lrec reads. */
static int list_old_build(const struct gate_options *options, int argc, char **argv, json_t **ret,
			  struct error *err)
{
	AUTO(buf_done) struct buf path = { 0 };
	AUTO(suite_done) struct suite old = { 0 };
	struct error why;

	buf_printf(&path, "%s/.", options->versus);
	if (access(buf_text(&path), X_OK) < 0) {
		int rc = error_set(err, errno, "--versus: cannot enter %s", options->versus);

		error_hint(err,
			   "with --suite, it is the old build's copy of the folder that holds %s",
			   options->suite);
		return rc;
	}
	buf_printf(&path, "/%s", path_tail(options->suite));
	if (suite_load(&old, buf_text(&path), argc, argv, &why) < 0)
		return 0;
	*ret = json_object();
	for (size_t i = 0; i < old.count; i++)
		json_set(ret, old.entries[i].options.name, json_true());
	return *ret ? 0 : error_no_memory(err);
}

static int reserve(struct lineup *lineup, size_t count, struct gate_outcome *outcome,
		   struct error *err)
{
	lineup->options = calloc(count, sizeof(struct gate_options *));
	outcome->results = calloc(count, sizeof(*outcome->results));
	return lineup->options && outcome->results ? 0 : error_no_memory(err);
}

static void add(struct lineup *lineup, const struct gate_options *options, bool is_new,
		struct gate_outcome *outcome)
{
	lineup->options[outcome->count] = options;
	outcome->results[outcome->count++] =
		(struct gate_result){ options->name, options->baseline, options->versus,
				      .is_new = is_new };
}

static int list_vanished(const struct gate_options *options, json_t *left,
			 struct gate_outcome *outcome, struct error *err)
{
	const char *name;
	json_t *unused;

	outcome->vanished = json_array();
	json_object_foreach(left, name, unused) {
		if (is_picked(&options->only, name))
			json_append(&outcome->vanished, json_string(name));
	}
	return outcome->vanished ? 0 : error_no_memory(err);
}

int lineup_make(struct lineup *lineup, const struct gate_options *options, int argc, char **argv,
		struct gate_outcome *outcome, struct error *err)
{
	struct suite *suite = &lineup->suite;
	json_auto_t *earlier = NULL;

	if (!options->suite) {
		TRY(reserve(lineup, 1, outcome, err));
		add(lineup, options, false, outcome);
		return 0;
	}
	TRY(suite_load(suite, options->suite, argc, argv, err));
	for (size_t i = 0; i < options->only.count; i++)
		TRY(check_pattern(suite, options->only.items[i], err));
	if (options->baseline)
		TRY(baseline_list(options->baseline, &earlier, err));
	else if (options->versus)
		TRY(list_old_build(options, argc, argv, &earlier, err));
	TRY(reserve(lineup, suite->count, outcome, err));
	for (size_t i = 0; i < suite->count; i++) {
		struct gate_options *own = &suite->entries[i].options;
		bool is_new = earlier && json_object_del(earlier, own->name) < 0;

		if (is_new) {
			own->baseline = own->versus = NULL;
			own->commands[SIDE_BASE].argv = NULL;
		}
		if (is_picked(&options->only, own->name))
			add(lineup, own, is_new, outcome);
	}
	return list_vanished(options, earlier, outcome, err);
}
