/* Names that differ only in a suffix or a tier are one function. Then files are paired by their
 * paths, and within each pair of files, functions of one stem by their positions. */
#include "recorder/profile/match.h"

#include <string.h>

#include "recorder/profile/function_name.h"

/* With more pairs than this of one stem in one file, only those that have not moved are tried. */
#define PAIRS_MAX (1 << 20)

struct matched_function {
	enum match_side side;
	const char *name;
	uint32_t stem, file; /* in `texts` */
	int64_t line, column;
	bool anonymous;
	struct matched_function *partner;
	uint32_t label;
};

static struct matched_function *add_function(struct matcher *match, enum match_side side,
					     struct function_name *parts, uint32_t plain)
{
	AUTO_FREE struct matched_function *function = malloc(sizeof(*function));

	if (!function || ARRAY_RESERVE(match->functions, match->capacity, match->count + 1) < 0 ||
	    hashmap_put(&match->sides[side].by_plain, plain, function) < 0)
		return NULL;
	*function = (struct matched_function){
		side,
		.stem = labels_add(&match->texts, (struct label){ buf_text(&parts->stem) }),
		.file = labels_add(&match->texts, (struct label){ buf_text(&parts->file) }),
		.line = parts->line,
		.column = parts->column,
		.anonymous = parts->anonymous
	};
	return match->functions[match->count++] = TAKE(function);
}

int match_add(struct matcher *match, enum match_side side, uint32_t label)
{
	const struct label *title = label_at(match->labels, label_at(match->labels, label)->title);
	struct match_names *names = &match->sides[side];

	if (hashmap_get(&names->by_title, title->id))
		return 0;

	AUTO(function_name_done) struct function_name parts = { 0 };

	TRY(function_name_split(&parts, title->name));

	uint32_t plain = labels_add(&match->texts, (struct label){ buf_text(&parts.plain) });
	struct matched_function *function =
		hashmap_get(&names->by_plain, plain) ?: add_function(match, side, &parts, plain);

	if (!function || match->texts.failed)
		return -ENOMEM;
	/* It keeps its spelling, if it has only one. */
	function->name = function->name ? label_at(&match->texts, plain)->name : title->name;
	return hashmap_put(&names->by_title, title->id, function);
}

/* How many whole components end both paths. */
static size_t common_tail(const char *a, const char *b)
{
	size_t i = strlen(a), j = strlen(b), count = 0;

	while (i && j && a[--i] == b[--j])
		count += a[i] != '/' && (!i || a[i - 1] == '/') && (!j || b[j - 1] == '/');
	return count;
}

/* A file that only one side has. */
struct lone_file {
	const struct label *path;
	enum match_side side;
	struct lone_file *partner;
};

/* The unpaired file of the other side that has more of its path than any other, or NULL. */
static struct lone_file *most_alike(struct lone_file *files, size_t count,
				    const struct lone_file *file)
{
	struct lone_file *best = NULL;
	size_t longest = 0;

	for (struct lone_file *other = files; other < files + count; other++) {
		if (other->side == file->side || other->partner)
			continue;

		size_t length = common_tail(file->path->name, other->path->name);

		if (length >= longest)
			best = length > longest ? other : NULL;
		longest = MAX(longest, length);
	}
	return best;
}

/* Each pair that is made may settle a tie between others. */
static void pair_files(struct lone_file *files, size_t count)
{
	for (bool again = true; again;) {
		again = false;
		for (struct lone_file *file = files; file < files + count; file++) {
			struct lone_file *other =
				file->partner ? NULL : most_alike(files, count, file);

			if (other && most_alike(files, count, other) == file) {
				file->partner = other;
				other->partner = file;
				again = true;
			}
		}
	}
}

/* Gives the base's functions the paths that their files have now. */
static int follow_files(struct matcher *match)
{
	struct file_use {
		bool sides[MATCH_SIDES];
		const struct lone_file *lone;
	};
	AUTO_FREE struct file_use *uses = calloc(match->texts.count + 1, sizeof(*uses));
	AUTO_FREE struct lone_file *files = calloc(match->count + 1, sizeof(*files));
	size_t count = 0;

	if (!uses || !files)
		return -ENOMEM;
	for (size_t i = 0; i < match->count; i++)
		uses[match->functions[i]->file].sides[match->functions[i]->side] = true;
	for (uint32_t id = 0; id < match->texts.count; id++) {
		if (uses[id].sides[MATCH_BASE] == uses[id].sides[MATCH_NOW])
			continue;
		uses[id].lone = &files[count];
		files[count++] =
			(struct lone_file){ label_at(&match->texts, id),
					    uses[id].sides[MATCH_NOW] ? MATCH_NOW : MATCH_BASE };
	}
	pair_files(files, count);
	for (size_t i = 0; i < match->count; i++) {
		const struct lone_file *file = uses[match->functions[i]->file].lone;

		if (file && file->partner && file->side == MATCH_BASE)
			match->functions[i]->file = file->partner->path->id;
	}
	return 0;
}

static int compare_positions(const struct matched_function *a, const struct matched_function *b)
{
	return COMPARE(a->line, b->line) ?: COMPARE(a->column, b->column);
}

static int compare_functions(const void *left, const void *right)
{
	const struct matched_function *a = *(void *const *)left, *b = *(void *const *)right;
	int order = COMPARE(a->file, b->file) ?: COMPARE(a->stem, b->stem);

	return order ?: COMPARE(a->side, b->side) ?: compare_positions(a, b);
}

/* That a function of the base may have moved to be one of now. An edit moves all that follows it by
 * one distance, so the moves by the same distance in a file are votes for each other. */
struct move {
	struct matched_function *from, *to;
	struct matched_function **siblings; /* the base's functions of that stem */
	size_t sibling_count;
	int64_t lines, columns;
	size_t votes;
	bool in_order; /* both sides have as many of that stem, and these have the same place */
};

struct moves {
	struct move *items;
	size_t count, capacity;
};

/* `functions` have one stem, and the base's come first. */
static int add_moves(struct moves *moves, struct matched_function **functions, size_t count)
{
	size_t base = 0;

	while (base < count && functions[base]->side == MATCH_BASE)
		base++;
	for (size_t i = 0; i < base; i++) {
		for (size_t j = base; j < count; j++) {
			struct matched_function *from = functions[i], *to = functions[j];
			struct move move = { from,
					     to,
					     functions,
					     base,
					     to->line - from->line,
					     to->column - from->column,
					     .in_order = count == 2 * base && j == base + i };

			/* With no name, no line and no column in common, nothing links them. */
			if ((from->anonymous && move.lines && move.columns) ||
			    (base * (count - base) > PAIRS_MAX && (move.lines || move.columns)))
				continue;
			TRY(ARRAY_RESERVE(moves->items, moves->capacity, moves->count + 1));
			moves->items[moves->count++] = move;
		}
	}
	return 0;
}

/* The shortest first. It gives 0 only for the same distance. */
static int compare_distances(const void *left, const void *right)
{
	const struct move *a = left, *b = right;
	int order = COMPARE(llabs(a->lines), llabs(b->lines))
			    ?: COMPARE(llabs(a->columns), llabs(b->columns));

	return order ?: COMPARE(b->lines, a->lines) ?: COMPARE(b->columns, a->columns);
}

static bool stays(const struct move *move)
{
	return !move->lines && !move->columns;
}

/* The likeliest first. */
static int compare_moves(const void *left, const void *right)
{
	const struct move *a = left, *b = right;
	int order = COMPARE(b->votes, a->votes) ?: COMPARE(stays(b), stays(a));

	return order ?: COMPARE(b->in_order, a->in_order) ?: compare_distances(a, b);
}

static bool overtakes_a_sibling(const struct move *move)
{
	for (size_t i = 0; i < move->sibling_count; i++) {
		const struct matched_function *sibling = move->siblings[i];

		if (sibling->partner && compare_positions(sibling, move->from) !=
						compare_positions(sibling->partner, move->to))
			return true;
	}
	return false;
}

/* Takes the moves of one file. */
static void choose_moves(struct move *moves, size_t count)
{
	qsort(moves, count, sizeof(*moves), compare_distances);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && !compare_distances(&moves[first], &moves[end]))
			end++;
		for (size_t i = first; i < end; i++)
			moves[i].votes = end - first;
	}
	qsort(moves, count, sizeof(*moves), compare_moves);
	for (const struct move *move = moves; move < moves + count; move++) {
		if (move->from->partner || move->to->partner ||
		    (move->votes == 1 && overtakes_a_sibling(move)))
			continue;
		move->from->partner = move->to;
		move->to->partner = move->from;
	}
}

static int pair_functions(struct matched_function **functions, size_t count)
{
	struct moves moves = { 0 };
	int rc = 0;

	qsort(functions, count, sizeof(struct matched_function *), compare_functions);
	for (size_t first = 0, end = 1; end <= count && rc == 0; end++) {
		bool ends_file = end == count || functions[end]->file != functions[first]->file;

		if (!ends_file && functions[end]->stem == functions[first]->stem)
			continue;
		rc = add_moves(&moves, functions + first, end - first);
		first = end;
		if (ends_file && moves.count) {
			choose_moves(moves.items, moves.count);
			moves.count = 0;
		}
	}
	free(moves.items);
	return rc;
}

/* Of a C++ name, less its parameters; or 0 if it has none. */
static size_t bare_length(const char *name)
{
	const char *at = strrchr(name, ')');
	size_t depth = 0;

	if (!at || strpbrk(at, ":."))
		return 0;
	while ((depth += (size_t)((*at == ')') - (*at == '('))) && at > name)
		at--;
	return (size_t)(at - name);
}

static bool is_only_inlined(const struct matched_function *function)
{
	return function->name[unmarked_length(function->name)];
}

/* GCC's DWARF has no parameters in the name of a function that is local to its unit, though its
 * symbol does. They are one, unless there are overloads. */
static int join_inlined(struct matcher *match)
{
	AUTO(hashmap_done) struct hashmap by_bare_name = { 0 };
	struct matched_function overloaded = { .stem = UINT32_MAX };

	for (size_t i = 0; i < match->count; i++) {
		struct matched_function *function = match->functions[i];
		const char *stem = label_at(&match->texts, function->stem)->name;
		size_t length = bare_length(stem);
		uint64_t key = hash_bytes(stem, length);
		const struct matched_function *known = hashmap_get(&by_bare_name, key);

		if (length)
			TRY(hashmap_put(&by_bare_name, key,
					known && known->stem != function->stem ? &overloaded
									       : function));
	}
	for (size_t i = 0; i < match->count; i++) {
		struct matched_function *function = match->functions[i];
		const char *stem = label_at(&match->texts, function->stem)->name;
		const struct matched_function *whole =
			hashmap_get(&by_bare_name, hash_bytes(stem, strlen(stem)));

		if (whole && whole != &overloaded && is_only_inlined(function) &&
		    is_only_inlined(function->partner ?: function))
			function->label = whole->label;
	}
	return 0;
}

int match_finish(struct matcher *match)
{
	if (!match->count)
		return 0;
	TRY(follow_files(match));
	TRY(pair_functions(match->functions, match->count));
	for (size_t i = 0; i < match->count; i++) {
		struct matched_function *function = match->functions[i];
		const struct matched_function *now =
			function->side == MATCH_NOW ? function : function->partner;

		/* Another function may have moved into the name of one that is gone. */
		function->label =
			labels_add(match->labels, now ? (struct label){ now->name }
						      : (struct label){ function->name, "gone" });
	}
	return match->labels->failed ? -ENOMEM : join_inlined(match);
}

const struct label *match_find(const struct matcher *match, enum match_side side, uint32_t label)
{
	uint32_t title = label_at(match->labels, label)->title;
	const struct matched_function *function = hashmap_get(&match->sides[side].by_title, title);

	return label_at(match->labels, function ? function->label : title);
}

void match_done(struct matcher *match)
{
	for (size_t i = 0; i < match->count; i++)
		free(match->functions[i]);
	free(match->functions);
	for (enum match_side side = 0; side < MATCH_SIDES; side++) {
		hashmap_done(&match->sides[side].by_title);
		hashmap_done(&match->sides[side].by_plain);
	}
	labels_done(&match->texts);
}
