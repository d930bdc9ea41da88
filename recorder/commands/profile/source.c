#include "recorder/commands/profile/source.h"

#include <string.h>

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/profile/source_advice.h"

static int parse_servers(void *field, const struct option_use *use, struct error *err)
{
	const char *servers = use->text ?: getenv(DEBUGINFOD_URLS) ?: "";

	*(const char **)field = use->negated ? NULL : servers;
	if (use->negated || strstr(servers, "://"))
		return 0;

	int rc = error_usage(err, "no server's URL is given");

	error_hint(err, "write --debuginfod=URL, or set " DEBUGINFOD_URLS);
	return rc;
}

static int parse_limits(void *field, const struct option_use *use, struct error *err)
{
	AUTO_FREE char *time = strdup(use->text);
	struct source_limits *limits = field;
	char *size = time;

	if (!time)
		return error_no_memory(err);
	strsep(&size, ",");
	*limits = SOURCE_LIMITS_DEFAULT;
	if (*time)
		TRY(parse_duration(time, &limits->ns, err));
	if (size)
		TRY(parse_size(size, &limits->memory, err));
	return limits->ns && limits->memory
		       ? 0
		       : error_usage(err, "allow some time and memory, as in 60s,4G");
}

#define FIELD(member) offsetof(struct source_options, member)

static const struct option_spec specs[] = {
	{ 0, "inline", NULL, option_choice, FIELD(inlined),
	  "give inlined functions their own rows and frames (default: in flame graphs and pprof)" },
	{ 0, "source", "FUNCTION", option_text, FIELD(function),
	  "print this function's source, with each line's share" },
	{ 0, "debuginfod", "[URLS]", parse_servers, FIELD(servers),
	  "fetch missing debug files from these servers (default: $" DEBUGINFOD_URLS ")",
	  OPTION_NEGATABLE },
	{ 0, "dwarf-limit", "TIME,SIZE", parse_limits, FIELD(limits),
	  "the CPU time and memory that one file's DWARF may take (default: 60s,4G)" },
};

const struct option_group source_option_group = { "Source", specs, ARRAY_SIZE(specs) };

enum frame_form form_of_export(const struct profile_options *options, enum export_kind kind)
{
	enum choice inlined = options->source.inlined;

	if (kind == EXPORT_PPROF)
		return FORM_PLACES;
	return inlined == CHOICE_YES || (!inlined && kind == EXPORT_FLAME_GRAPH) ? FORM_INLINED
										 : FORM_FUNCTIONS;
}

enum frame_form form_of_table(const struct profile_options *options)
{
	if (options->source.function)
		return FORM_PLACES;
	if (options->choice.by == BY_LINE)
		return FORM_LINES;
	return options->source.inlined == CHOICE_YES ? FORM_INLINED : FORM_FUNCTIONS;
}

static bool needs_dwarf(const struct profile_options *options)
{
	if ((options->narrowing.focus.count || options->narrowing.ignore.count ||
	     options->narrowing.callers || options->narrowing.callees) &&
	    options->source.inlined != CHOICE_NO)
		return true;
	for (enum export_kind kind = 0; kind < EXPORT_COUNT; kind++)
		if (options->exports[kind] && form_of_export(options, kind) != FORM_FUNCTIONS &&
		    options->source.inlined != CHOICE_NO)
			return true;
	return form_of_table(options) != FORM_FUNCTIONS;
}

/* A log gets one line for each transfer, and a terminal a line that moves. */
static void show_progress(const char *name, uint64_t done, uint64_t total)
{
	static bool announced;

	if (!name)
		say_status_clear();
	else if (!announced)
		notice("asking debuginfod about %s", name);
	else if (done)
		say_status("fetched %s of %s", format_size(done).text,
			   total ? format_size(total).text : "it");
	announced = name;
}

int source_prepare(const struct profile_options *options, struct places *places, struct error *err)
{
	const struct source_options *source = &options->source;

	if (source->limits.ns)
		places->limits = source->limits;
	if (needs_dwarf(options))
		places->use = PLACES_WITH_DWARF;
	if (options->exports[EXPORT_PPROF])
		places->use = PLACES_ALL;
	places->weighs_leaves = !source->inlined && !source->function &&
				options->choice.by == BY_SYMBOL && !options->json &&
				!options->quiet && !options->bases.count &&
				options->form == FORM_ROWS && options->order == ORDER_SELF &&
				!narrowing_is_asked(&options->narrowing);
	if (!source->servers)
		return 0;
	if (setenv(DEBUGINFOD_URLS, source->servers, true) < 0)
		return error_no_memory(err);
	return debuginfod_open(&places->servers, show_progress, err);
}

int source_read_all(const struct profile_options *options, struct places *places,
		    struct profile *profile, struct profile *base, struct error *err)
{
	/* A tree's stacks are cut at a function, which must be a frame by then. */
	bool cuts = options->source.inlined == CHOICE_YES &&
		    (options->narrowing.callers || options->narrowing.callees);
	bool is_asked = options->source.inlined == CHOICE_YES || options->choice.by == BY_LINE;

	if (!needs_dwarf(options))
		return 0;
	if (cuts && options->exports[EXPORT_PPROF])
		profile_warn(profile,
			     "with --inline and a tree, --pprof has no addresses or lines; "
			     "--focus keeps them");
	if (places_read(places, profile) < 0 || (is_asked && warn_of_no_dwarf(profile) < 0) ||
	    warn_of_unlike_builds(profile, base, options->choice.by == BY_LINE) < 0 ||
	    (cuts &&
	     (profile_reform(profile, FORM_INLINED) < 0 || profile_reform(base, FORM_INLINED) < 0)))
		return error_no_memory(err);
	return 0;
}
