#include "recorder/commands/gate/explain.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "recorder/cli/say.h"
#include "recorder/commands/gate/explain_record.h"
#include "recorder/commands/gate/growth.h"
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

static int record(struct explainer *explainer, struct recording recording, struct profile *profile,
		  struct error *err)
{
	if (!recording.path)
		return error_no_memory(err);
	say_status("recording %s", recording.figure->name);
	TRY(explain_record(explainer->launcher, &recording, &explainer->resolver, profile, err));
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

static int draw(const struct subject *subject, const char *path, struct error *err)
{
	AUTO(buf_done) struct buf picture = { 0 };

	view_flame_graph(subject, &picture);
	if (!path || picture.failed)
		return error_no_memory(err);
	return outfile_replace(path, 0666, picture.data, picture.size, err);
}

static int explain_figure(struct explainer *explainer, const struct figure *figure,
			  struct growth *growth, struct error *err)
{
	const struct gate_options *options = explainer->launcher->options;
	struct subject subject = { explainer->resolver.labels, .scale = 1 };
	AUTO(profile_done) struct profile now = { 0 };
	AUTO(profile_done) struct profile base = { 0 };
	json_auto_t *before = NULL;

	growth->capture = make_path(explainer, figure, explainer->saving ? "base.data" : "data");
	growth->flame_graph = make_path(explainer, figure, explainer->saving ? "base.svg" : "svg");
	TRY(record(explainer, (struct recording){ figure, options->command, growth->capture }, &now,
		   err));
	subject.now = now.events[0];
	if (options->versus && !explainer->saving) {
		AUTO_FREE char *path = make_path(explainer, figure, "base.data");

		TRY(record(explainer,
			   (struct recording){ figure, options->versus_words.we_wordv, path },
			   &base, err));
		subject.base = base.events[0];
		before = growth_costs(subject.labels, subject.base);
	}
	growth->event = strdup(subject.now->name);
	growth->in_ns = subject.now->in_ns;
	growth->costs = growth_costs(subject.labels, subject.now);
	if (!growth->event || !growth->costs || (subject.base && !before))
		return error_no_memory(err);
	if (!explainer->saving &&
	    growth_rank(growth, before ?: stored_costs(explainer, figure)) < 0)
		return error_no_memory(err);
	return draw(&subject, growth->flame_graph, err);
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

static void try_figure(struct explainer *explainer, struct figure *figure)
{
	struct growth *growth = calloc(1, sizeof(*growth));
	struct error why = { 0 };

	if ((growth ? explain_figure(explainer, figure, growth, &why) : error_no_memory(&why)) < 0)
		warn_of_failure(explainer->result, figure, &why);
	else if (explainer->saving)
		figure->costs = json_incref(growth->costs);
	else
		figure->growth = TAKE(growth);
	growth_free(growth);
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
			try_figure(&explainer, figure);
	resolver_done(&explainer.resolver);
	if (launcher->interruption)
		return error_plain(err, EINTR, "interrupted by a signal (%s)",
				   strsignal(launcher->interruption));
	return 0;
}
