#include "recorder/commands/gate/explain.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "recorder/cli/say.h"
#include "recorder/commands/gate/explain_record.h"
#include "recorder/commands/gate/growth.h"
#include "recorder/host/privilege.h"
#include "recorder/profile/advice.h"
#include "recorder/profile/gather.h"
#include "recorder/profile/view.h"

#define WORD_MOST 100 /* bytes of a name that go into a file's */

struct explainer {
	struct launcher *launcher;
	const struct benchmark *stored;
	struct gate_result *result;
	struct resolver resolver;
	bool saving; /* a baseline, rather than explaining a failure */
};

int explain_prepare(const char *folder, struct error *err)
{
	AUTO(buf_done) struct buf inside = { 0 };

	buf_printf(&inside, "%s/.", folder);
	if ((mkdir(folder, 0777) < 0 && errno != EEXIST) || access(buf_text(&inside), W_OK) < 0)
		return error_set(err, errno, "--explain: cannot write into %s", folder);
	return 0;
}

/* Artifact stores refuse colons and the like. The hash keeps altered names apart. */
static void add_file_word(struct buf *out, const char *word)
{
	bool altered = strlen(word) > WORD_MOST;

	for (size_t i = 0; word[i] && i < WORD_MOST; i++) {
		bool plain = isalnum((unsigned char)word[i]) || strchr("-_", word[i]);

		buf_add(out, plain ? &word[i] : "_", 1);
		altered |= !plain;
	}
	if (altered)
		buf_printf(out, "-%04x", (unsigned)(hash_bytes(word, strlen(word)) & 0xffff));
}

/* DIR/BENCHMARK.FIGURE.SUFFIX, or NULL. */
static char *make_path(const struct explainer *explainer, const struct figure *figure,
		       const char *suffix)
{
	AUTO(buf_done) struct buf path = { 0 };

	buf_printf(&path, "%s/", explainer->launcher->options->explain);
	add_file_word(&path, explainer->result->name);
	buf_printf(&path, ".");
	add_file_word(&path, figure->name);
	buf_printf(&path, ".%s", suffix);
	return path.failed ? NULL : strdup(buf_text(&path));
}

static bool compares_with_versus(const struct explainer *explainer)
{
	return explainer->launcher->options->versus && !explainer->saving;
}

static int record_figure(struct explainer *explainer, struct figure *figure, struct error *err)
{
	const struct gate_options *options = explainer->launcher->options;
	AUTO_FREE char *base = make_path(explainer, figure, "base.data");
	struct growth *growth = figure->growth = calloc(1, sizeof(*growth));

	if (!growth || !base)
		return error_no_memory(err);
	growth->capture = make_path(explainer, figure, explainer->saving ? "base.data" : "data");
	growth->flame_graph = make_path(explainer, figure, explainer->saving ? "base.svg" : "svg");
	if (!growth->capture || !growth->flame_graph)
		return error_no_memory(err);
	say_status("recording %s", figure->name);
	TRY(explain_record(explainer->launcher, figure, options->command, growth->capture, err));
	if (compares_with_versus(explainer))
		TRY(explain_record(explainer->launcher, figure, options->versus_words.we_wordv,
				   base, err));
	return 0;
}

static int read_capture(struct explainer *explainer, const char *path, struct profile *profile,
			struct error *err)
{
	if (!path)
		return error_no_memory(err);
	*profile = (struct profile){ explainer->resolver.labels };
	TRY(gather(profile, path, &(struct sample_choice){ 0 }, &explainer->resolver, err));
	if (profile->event_count != 1)
		return error_plain(err, EINVAL, "it is not one event to the recorder");
	advise(profile);
	for (const char *text = NULL; (text = profile_next_warning(profile, text));)
		result_warn(explainer->result, "%s", text);
	return 0;
}

static const json_t *stored_costs(const struct explainer *explainer, const struct figure *figure)
{
	figures_for_each(stored, &explainer->stored->figures)
		if (figure_same_event(stored, figure) && !strcmp(stored->levels, figure->levels) &&
		    stored->costs)
			return stored->costs;
	if (explainer->result->baseline)
		result_say(explainer->result,
			   "the baseline has no functions for %s; save it with --explain to see "
			   "which grew",
			   figure->name);
	return NULL;
}

static int draw(const struct event_pair *pair, const char *path, struct error *err)
{
	AUTO(buf_done) struct buf picture = { 0 };

	view_flame_graph(pair, &picture);
	if (picture.failed)
		return error_no_memory(err);
	return outfile_replace(path, 0666, picture.data, picture.size, err);
}

static int explain_figure(struct explainer *explainer, struct figure *figure, struct error *err)
{
	struct growth *growth = figure->growth;
	struct event_pair pair = { explainer->resolver.labels, .scale = 1 };
	AUTO(profile_done) struct profile now = { 0 };
	AUTO(profile_done) struct profile base = { 0 };
	json_auto_t *before = NULL;

	TRY(read_capture(explainer, growth->capture, &now, err));
	pair.now = now.events[0];
	if (compares_with_versus(explainer)) {
		AUTO_FREE char *path = make_path(explainer, figure, "base.data");

		TRY(read_capture(explainer, path, &base, err));
		pair.base = base.events[0];
		before = growth_costs(pair.labels, pair.base);
	}
	growth->event = strdup(pair.now->name);
	growth->in_ns = pair.now->in_ns;
	growth->costs = growth_costs(pair.labels, pair.now);
	if (!growth->event || !growth->costs || (pair.base && !before))
		return error_no_memory(err);
	if (!explainer->saving &&
	    growth_rank(growth, before ?: stored_costs(explainer, figure)) < 0)
		return error_no_memory(err);
	TRY(draw(&pair, growth->flame_graph, err));
	if (explainer->saving) {
		figure->costs = json_incref(growth->costs);
		growth_free(TAKE(figure->growth));
	}
	return 0;
}

/* A note is one line, and the hint may quote several of the recorder's. */
static void warn_of_failure(struct gate_result *result, const struct figure *figure,
			    struct error *why)
{
	AUTO(buf_done) struct buf hint = { 0 };

	for (char *rest = why->hint, *line; (line = strsep(&rest, "\n"));) {
		const char *joint = hint.size && hint.data[hint.size - 1] == ':' ? " " : "; ";

		if (*line)
			buf_printf(&hint, "%s%s", joint, line + strspn(line, " "));
	}
	result_warn(result, "--explain could not record %s: %s%s", figure->name, why->message,
		    buf_text(&hint));
}

static void try_step(struct explainer *explainer, struct figure *figure,
		     int (*step)(struct explainer *, struct figure *, struct error *))
{
	struct error why = { 0 };

	if (step(explainer, figure, &why) == 0)
		return;
	warn_of_failure(explainer->result, figure, &why);
	growth_free(TAKE(figure->growth));
}

int explain(struct launcher *launcher, const struct benchmark *stored, struct gate_result *result,
	    struct error *err)
{
	AUTO(labels_done) struct labels labels = { 0 };
	struct explainer explainer = { launcher, stored, result,
				       .saving = launcher->options->save &&
						 result->verdict <= VERDICT_PASS };

	resolver_init(&explainer.resolver, &labels, NULL);
	figures_for_each(figure, &result->figures)
		if (!figure->missing && !launcher->interruption &&
		    (explainer.saving || figure->verdict == VERDICT_REGRESSION))
			try_step(&explainer, figure, record_figure);
	/* A capture names the files that are read. */
	privilege_shed();
	figures_for_each(figure, &result->figures)
		if (figure->growth)
			try_step(&explainer, figure, explain_figure);
	resolver_done(&explainer.resolver);
	if (launcher->interruption)
		return error_plain(err, EINTR, "interrupted by a signal (%s)",
				   strsignal(launcher->interruption));
	return 0;
}
