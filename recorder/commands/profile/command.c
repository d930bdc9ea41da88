#include "recorder/commands/profile/command.h"

#include <string.h>
#include <sys/ioctl.h>

#include "common/notice.h"
#include "recorder/commands/profile/source.h"
#include "recorder/profile/advice.h"
#include "recorder/profile/listing.h"
#include "recorder/profile/slices.h"

static int find_files(struct capture_set *set, const struct text_list *paths,
		      const struct profile_options *options, struct error *err)
{
	for (size_t i = 0; i < paths->count; i++)
		TRY(capture_set_add(set, paths->items[i], err));
	return profile_options_check(options, set, err);
}

static int gather_all(struct profile *profile, struct capture_set *set,
		      const struct sample_choice *choice, struct resolver *resolver,
		      struct error *err)
{
	TRY(gather_set(profile, set, choice, resolver, err));
	advise(profile);
	return profile->warnings.failed ? error_no_memory(err) : 0;
}

static int refuse_event(const struct profile *profile, const char *whose, const char *word,
			struct error *err)
{
	AUTO(buf_done) struct buf names = { 0 };
	int rc = error_usage(err, "the %s has no event %s", whose, word);

	for (size_t i = 0; i < profile->event_count; i++)
		buf_printf(&names, "%s%s", i ? ", " : "", profile->events[i]->name);
	error_hint(err, "it has %s", names.size ? buf_text(&names) : "none");
	return rc;
}

static void warn_of_unpaired(struct profile *profile, const struct profile *other, const char *word,
			     const char *whose)
{
	for (size_t i = 0; i < profile->event_count; i++) {
		const char *name = profile->events[i]->name;

		if (event_is_chosen(word, name) && !profile_find_event(other, name))
			profile_warn(profile, "%s is not compared, since the %s lacks it", name,
				     whose);
	}
}

/* An export holds one event: the first that has samples. */
static int pick_event(const struct view *view, bool exporting, const struct profile_event **ret,
		      struct error *err)
{
	const struct profile_event *first = NULL, *best = NULL;
	size_t sampled = 0;

	for (size_t i = 0; i < view->profile->event_count; i++) {
		const struct profile_event *event = view->profile->events[i];

		if (!event_is_chosen(view->event, event->name))
			continue;
		first = first ?: event;
		if (view->base && !profile_find_event(view->base, event->name))
			continue;
		if (!best || (!best->samples && event->samples))
			best = event;
		sampled += event->samples > 0;
	}
	if (!first)
		return refuse_event(view->profile, "capture", view->event ?: "that samples", err);
	if (!best)
		return refuse_event(view->base, "base", first->name, err);
	if (exporting && sampled > 1)
		notice("exporting %s; --event chooses another", best->name);
	*ret = best;
	return 0;
}

/* A view whose frames are in the form that one output shows. */
struct formed_view {
	struct view view;
	struct formed_profile profile, base;
};

static void formed_view_done(struct formed_view *formed)
{
	formed_profile_done(&formed->profile);
	formed_profile_done(&formed->base);
}

static int form_view(const struct places *places, const struct view *view, enum frame_form form,
		     struct formed_view *ret, struct error *err)
{
	ret->view = *view;
	ret->view.profile = &ret->profile.profile;
	ret->view.base = view->base ? &ret->base.profile : NULL;
	if (profile_in_form(places, view->profile, form, &ret->profile) < 0 ||
	    (view->base && profile_in_form(places, view->base, form, &ret->base) < 0))
		return error_no_memory(err);
	return 0;
}

static int export(enum export_kind kind, const struct profile_options *options,
		  const struct places *places, const struct view *gathered, const char *event_name,
		  struct error *err)
{
	AUTO(outfile_done) struct outfile file = OUTFILE_INIT;
	AUTO(stream_done) struct stream out = { 0 };
	AUTO(formed_view_done) struct formed_view formed = { 0 };

	TRY(form_view(places, gathered, form_of_export(options, kind), &formed, err));

	const struct view *view = &formed.view;
	const struct profile_event *event = profile_find_event(view->profile, event_name);
	struct event_pair pair = pair_event(view, event);
	const char *path = options->exports[kind];
	struct pprof_merge merge = { 0 };

	TRY(outfile_open(&file, path, 0666, err));
	out.fd = file.fd;
	if (kind == EXPORT_PPROF)
		merge = view_pprof(view->profile, event, options->pprof_limits, &out.text);
	else if (kind == EXPORT_FLAME_GRAPH)
		view_flame_graph(&pair, &out.text);
	else
		(kind == EXPORT_FOLDED ? view_folded : view_speedscope)(&pair, &out);
	if (out.rc < 0)
		return error_set(err, -out.rc, "cannot write %s", path);
	if (merge.lost_places && !out.text.failed)
		notice("to fit --pprof-limit, addresses and lines are left out");
	if (merge.stacks && !out.text.failed)
		notice("to fit --pprof-limit, the %s lightest stacks, %.1f%% of the weight, have "
		       "[merged] in place of %s",
		       format_count(merge.stacks).text,
		       percent_of((double)merge.weight, event->weight), merge.loss);
	return out.text.failed ? error_no_memory(err)
			       : outfile_finish(&file, out.text.data, out.text.size, err);
}

static void say_warnings(const struct profile *profile, const char *side)
{
	for (const char *text = NULL; (text = profile_next_warning(profile, text));)
		notice("%s%s", side, text);
}

static int print_table(const struct profile_options *options, struct places *places,
		       const struct view *gathered, const struct profile_event *event,
		       struct error *err)
{
	AUTO(buf_done) struct buf table = { 0 };
	AUTO(formed_view_done) struct formed_view formed = { 0 };

	TRY(form_view(places, gathered, form_of_table(options), &formed, err));
	if (options->json)
		return json_save("-", view_as_json(&formed.view), err);
	if (options->source.function) {
		view_listing_head(&formed.view, event, &table);
		TRY(listing_add(places, event, options->source.function, &table, err));
	} else {
		view_table(&formed.view, &table);
	}
	TRY(table.failed ? error_no_memory(err)
			 : outfile_replace("-", 0666, table.data, table.size, err));
	return places_suggest(places, profile_find_event(formed.view.profile, event->name)) < 0
		       ? error_no_memory(err)
		       : 0;
}

static int show(const struct profile_options *options, struct places *places,
		const struct view *view, struct error *err)
{
	const struct profile_event *event = NULL;
	bool exporting = false, displaced = options->quiet;

	for (enum export_kind kind = 0; kind < EXPORT_COUNT; kind++) {
		exporting |= options->exports[kind] != NULL;
		displaced |= options->exports[kind] && outfile_is_same(options->exports[kind], "-");
	}
	TRY(pick_event(view, exporting, &event, err));
	for (enum export_kind kind = 0; kind < EXPORT_COUNT; kind++)
		if (options->exports[kind])
			TRY(export(kind, options, places, view, event->name, err));
	if (options->json || !displaced)
		return print_table(options, places, view, event, err);
	if (view->profile->lost)
		notice("the capture lost %s records", format_count(view->profile->lost).text);
	return 0;
}

static size_t terminal_width(void)
{
	struct winsize window;

	return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 ? window.ws_col : 0;
}

static int choose_slice(struct view *view, struct profile *profile,
			const struct sample_choice *choice, struct error *err)
{
	bool has_waits = false;

	for (size_t i = 0; i < profile->event_count; i++)
		has_waits |= profile->events[i]->has_waits && profile->events[i]->history.count;
	view->slice = choice->slice ?: MAX(slice_width(profile, 0), has_waits ? NS_PER_SEC : 0);
	if (has_waits && (view->slice < NS_PER_SEC || choice->history == HISTORY_THREADS))
		profile_warn(profile, "waits under --off-cpu-thresh are summed each second, so "
				      "their times within it are rough");
	if (slice_count(view->profile, view->slice) <= SLICES_MAX)
		return 0;

	int rc = error_usage(err, "--timeline would have %s slices, and may have %s",
			     format_count(slice_count(view->profile, view->slice)).text,
			     format_count(SLICES_MAX).text);

	error_hint(err, "give a longer slice or none, or a span with --time");
	return rc;
}

static int run(const struct profile_options *options, struct error *err)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(profile_done) struct profile profile = { &labels };
	AUTO(profile_done) struct profile base = { &labels };
	AUTO(resolver_done) struct resolver resolver = { 0 };
	struct file_choice base_choice = options->files;
	AUTO(capture_set_done) struct capture_set files = { &options->files };
	AUTO(capture_set_done) struct capture_set base_files = { &base_choice };
	struct view view = { .profile = &profile,
			     .base = options->bases.count ? &base : NULL,
			     .event = options->choice.wall ? WALL_EVENT : options->choice.event,
			     .by = options->choice.by,
			     .order = options->order,
			     .top = options->top,
			     .width = terminal_width(),
			     .normalize = options->normalize,
			     .form = options->form,
			     .short_names = options->short_names,
			     .is_terminal = isatty(STDOUT_FILENO) };

	if (options->cache && access(options->cache, X_OK) < 0)
		profile_warn(&profile, "the build-id cache %s cannot be used: %s", options->cache,
			     strerror(errno));
	if (options->base_time.text)
		base_choice.time = options->base_time;
	TRY(find_files(&files, &options->inputs, options, err));
	TRY(find_files(&base_files, &options->bases, options, err));
	resolver_init(&resolver, &labels, options->cache);
	TRY(source_prepare(options, &resolver.places, err));
	TRY(gather_all(&profile, &files, &options->choice, &resolver, err));
	if (view.base) {
		TRY(gather_all(&base, &base_files, &options->choice, &resolver, err));
		warn_of_unpaired(&profile, &base, view.event, "base");
		warn_of_unpaired(&base, &profile, view.event, "capture");
	}
	TRY(source_read_all(options, &resolver.places, &profile, &base, err));

	int rc = narrow_profile(&profile, view.base ? &base : NULL, &options->narrowing, err)
			 ?: choose_slice(&view, &profile, &options->choice, err);

	/* They may tell why a function is not found. */
	say_warnings(&profile, "");
	say_warnings(&base, "in the base, ");
	return rc ?: show(options, &resolver.places, &view, err);
}

int profile_main(int argc, char **argv, struct error *err)
{
	AUTO(profile_options_done) struct profile_options options = { 0 };
	int rc = profile_options_parse(&options, argc, argv, err);

	return rc ? MIN(rc, 0) : run(&options, err);
}
