#include "recorder/commands/gate/explain.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "recorder/cli/say.h"
#include "recorder/commands/gate/explain_record.h"
#include "recorder/commands/gate/growth.h"
#include "recorder/commands/gate/wording.h"
#include "recorder/host/privilege.h"
#include "recorder/profile/advice.h"
#include "recorder/profile/gather.h"
#include "recorder/profile/view.h"

#define WORD_MOST 100 /* bytes of a name that go into a file's */

struct explainer {
	const struct gate_options *options;
	struct gate_result *result;
	struct launcher *launcher; /* while stacks are taken */
	struct valgrind *valgrind;
	struct resolver resolver; /* while they are read */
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

	buf_printf(&path, "%s/", explainer->options->explain);
	add_file_word(&path, explainer->result->name);
	buf_printf(&path, ".");
	add_file_word(&path, figure->name);
	buf_printf(&path, ".%s", suffix);
	return path.failed ? NULL : strdup(buf_text(&path));
}

/* Whether the functions are for a baseline, rather than to explain a failure. */
static bool is_saving(const struct explainer *explainer)
{
	return explainer->options->save && explainer->result->verdict <= VERDICT_PASS;
}

static bool compares_with_versus(const struct explainer *explainer)
{
	return explainer->options->versus && !is_saving(explainer);
}

static int begin_growth(const struct explainer *explainer, struct figure *figure, struct error *err)
{
	figure->growth = calloc(1, sizeof(*figure->growth));
	if (figure->growth)
		figure->growth->flame_graph =
			make_path(explainer, figure, is_saving(explainer) ? "base.svg" : "svg");
	return figure->growth && figure->growth->flame_graph ? 0 : error_no_memory(err);
}

static int record_figure(struct explainer *explainer, struct figure *figure, struct error *err)
{
	AUTO_FREE char *base = make_path(explainer, figure, "base.data");

	TRY(begin_growth(explainer, figure, err));

	const char *now = figure->growth->capture =
		make_path(explainer, figure, is_saving(explainer) ? "base.data" : "data");

	if (!now || !base)
		return error_no_memory(err);
	say_status("recording %s", figure->name);
	TRY(explain_record(explainer->launcher, figure, SIDE_NOW, now, err));
	if (compares_with_versus(explainer))
		TRY(explain_record(explainer->launcher, figure, SIDE_BASE, base, err));
	if (gate_has_region(explainer->options))
		result_say(explainer->result,
			   "the functions for %s are those of the whole run, not of the region",
			   figure->name);
	return 0;
}

static void pass_warnings(const struct profile *profile, struct gate_result *result)
{
	for (const char *text = NULL; (text = profile_next_warning(profile, text));)
		result_warn(result, "%s", text);
}

int explain_read_places(struct places *places, struct gate_result *result)
{
	AUTO(profile_done) struct profile warned = { 0 };

	TRY(places_read(places, &warned));
	pass_warnings(&warned, result);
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
	pass_warnings(profile, explainer->result);
	return 0;
}

static const struct function_costs *stored_costs(const struct explainer *explainer,
						 const struct figure *figure)
{
	if (explainer->result->baseline && !figure->base_costs.by_symbol)
		result_say(explainer->result,
			   "the baseline has no functions for %s; save it with --explain to see "
			   "which grew",
			   figure->name);
	return &figure->base_costs;
}

static int draw(const struct event_pair *pair, enum frame_form form, const char *path,
		struct error *err)
{
	AUTO(buf_done) struct buf picture = { 0 };
	AUTO(profile_event_done) struct profile_event now = { 0 };
	AUTO(profile_event_done) struct profile_event base = { 0 };

	if (event_in_form(pair->labels, pair->now, form, &now) < 0 ||
	    (pair->base && event_in_form(pair->labels, pair->base, form, &base) < 0))
		return error_no_memory(err);
	view_flame_graph(
		&(struct event_pair){ pair->labels, &now, pair->base ? &base : NULL, pair->scale },
		&picture);
	if (picture.failed)
		return error_no_memory(err);
	return outfile_replace(path, 0666, picture.data, picture.size, err);
}

static int rank_and_draw(const struct explainer *explainer, struct figure *figure,
			 const struct event_pair *pair, struct error *err)
{
	struct growth *growth = figure->growth;
	AUTO(function_costs_done) struct function_costs versus = { 0 };

	growth->event = strdup(pair->now->name);
	growth->in_ns = pair->now->in_ns;
	if (!growth->event || growth_costs(pair->labels, pair->now, &growth->costs) < 0 ||
	    (pair->base && growth_costs(pair->labels, pair->base, &versus) < 0))
		return error_no_memory(err);

	const struct function_costs *before =
		pair->base || is_saving(explainer) ? &versus : stored_costs(explainer, figure);
	bool unlike = before->by_symbol && !before->by_source != !growth->costs.by_source;

	if (unlike)
		result_say(explainer->result,
			   "inlined functions count as their callers for %s, since %s",
			   figure->name,
			   before->by_source ? "the command has no debug information"
			   : pair->base      ? "the --versus command has no debug information"
					     : "the baseline does not list them");
	if (!is_saving(explainer) && growth_rank(growth, before) < 0)
		return error_no_memory(err);
	TRY(draw(pair, unlike && pair->base ? FORM_FUNCTIONS : FORM_INLINED, growth->flame_graph,
		 err));
	if (is_saving(explainer)) {
		figure->costs = function_costs_share(&growth->costs);
		growth_free(TAKE(figure->growth));
	}
	return 0;
}

static int explain_recorded(struct explainer *explainer, struct figure *figure, struct error *err)
{
	struct event_pair pair = { explainer->resolver.labels, .scale = 1 };
	AUTO(profile_done) struct profile now = { 0 };
	AUTO(profile_done) struct profile base = { 0 };

	TRY(read_capture(explainer, figure->growth->capture, &now, err));
	pair.now = now.events[0];
	if (compares_with_versus(explainer)) {
		AUTO_FREE char *path = make_path(explainer, figure, "base.data");

		TRY(read_capture(explainer, path, &base, err));
		pair.base = base.events[0];
	}
	if (explain_read_places(&explainer->resolver.places, explainer->result) < 0)
		return error_no_memory(err);
	return rank_and_draw(explainer, figure, &pair, err);
}

static int explain_counted(struct explainer *explainer, struct figure *figure, struct error *err)
{
	struct valgrind *valgrind = explainer->valgrind;
	struct event_pair pair = { &valgrind->labels, &valgrind->stacks[SIDE_NOW], .scale = 1 };

	if (compares_with_versus(explainer))
		pair.base = &valgrind->stacks[SIDE_BASE];
	TRY(begin_growth(explainer, figure, err));
	return rank_and_draw(explainer, figure, &pair, err);
}

/* A note is one line, and the hint may quote several of the recorder's. */
static void warn_of_failure(struct gate_result *result, const struct figure *figure,
			    struct error *why)
{
	AUTO(buf_done) struct buf hint = { 0 };

	wording_hint(why, &hint);
	result_warn(result, "--explain could not record %s: %s%s%s", figure->name, why->message,
		    hint.size ? "; " : "", buf_text(&hint));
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

static bool is_wanted(const struct explainer *explainer, const struct figure *figure)
{
	if (figure->missing || !is_saving(explainer))
		return !figure->missing && figure->verdict == VERDICT_REGRESSION;
	/* Valgrind's functions already tell where the time goes. */
	return !explainer->valgrind || !figure->noisy || figure->named;
}

int explain_take(struct launcher *launcher, struct valgrind *valgrind, struct gate_result *result,
		 struct error *err)
{
	struct explainer explainer = { launcher->options, result, launcher, valgrind };

	figures_for_each(figure, &result->figures)
		if (!launcher->interruption && is_wanted(&explainer, figure))
			try_step(&explainer, figure,
				 figure->source == SOURCE_VALGRIND ? explain_counted
								   : record_figure);
	return launcher_check(launcher, err);
}

void explain_read(const struct gate_options *options, struct gate_result *result)
{
	AUTO(labels_done) struct labels labels = { 0 };
	struct explainer explainer = { options, result };

	privilege_shed();
	resolver_init(&explainer.resolver, &labels, NULL);
	explainer.resolver.places.use = PLACES_WITH_DWARF;
	figures_for_each(figure, &result->figures)
		if (figure->growth && figure->growth->capture)
			try_step(&explainer, figure, explain_recorded);
	resolver_done(&explainer.resolver);
}
