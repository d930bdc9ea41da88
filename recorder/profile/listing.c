#include "recorder/profile/listing.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/text.h"
#include "recorder/profile/pattern.h"

#define CONTEXT_LINES 3
#define GAP_LINES_MAX 40 /* a longer run with no samples is left out */
#define SOURCE_SIZE_MAX (64 * MIB)
#define TAB_WIDTH 8

struct listed_line {
	const struct placed_image *image;
	const char *file;       /* each path is stored once */
	uint32_t number, first; /* the second is its function's */
	uint64_t total, self;
	const struct stack *last; /* that was added to the total */
};

struct source_listing {
	const struct labels *labels;
	const char *name;
	uint8_t *verdicts; /* by label: 0, or 1 plus whether the name means it */
	struct spellings spellings;
	bool has_unknowns;
	struct hashmap lines;
	const struct label *without_lines; /* a function that the name means */
};

static bool is_listed(struct source_listing *listing, uint32_t function)
{
	uint8_t *verdict = &listing->verdicts[function];

	if (!*verdict) {
		spellings_set(&listing->spellings, label_at(listing->labels, function)->name);
		*verdict = 1 + spellings_match(&listing->spellings, listing->name);
	}
	return *verdict > 1;
}

static int add_frame(struct source_listing *listing, const struct stack *stack, size_t index)
{
	const struct label *label = label_at(listing->labels, stack->frames[index]);
	const struct code_place *place = place_of(label);

	listing->has_unknowns |= label->unknown != 0;
	if (is_listed(listing, label->function))
		listing->without_lines = label;
	for (const struct place_line *from = place ? place->line : NULL; from;
	     from = from->caller) {
		if (!*from->file || !is_listed(listing, place_function(place, from)))
			continue;

		struct listed_line *line = hashmap_get_or_add(
			&listing->lines, hash_mix((uintptr_t)from->file) + from->line,
			sizeof(*line));

		if (!line)
			return -ENOMEM;
		if (!line->file)
			*line = (struct listed_line){ place->image, from->file, from->line,
						      from->first_line };
		line->total += line->last == stack ? 0 : stack->weight;
		line->self += index || from != place->line ? 0 : stack->weight;
		line->last = stack;
	}
	return 0;
}

static int compare_lines(const void *left, const void *right)
{
	const struct listed_line *a = left, *b = right;

	return strcmp(a->file, b->file) ?: (a->number > b->number) - (a->number < b->number);
}

static const char *doubt_of(const struct stat *source, const struct placed_image *image)
{
	uint64_t modified =
		(uint64_t)source->st_mtim.tv_sec * NS_PER_SEC + (uint64_t)source->st_mtim.tv_nsec;

	if (image->modified && modified > image->modified)
		return "is newer than the program";
	return image->is_copy ? "cannot be dated against the program, which is a cached copy"
			      : NULL;
}

/* Reads the file, and says in the heading what speaks against it. */
static void add_heading(struct places *places, const struct listed_line *line, struct buf *text,
			struct buf *out)
{
	AUTO_CLOSE int fd = image_open_source(line->file);
	struct stat status = { 0 };
	const char *doubt =
		fd >= 0 && fstat(fd, &status) == 0 ? doubt_of(&status, line->image) : NULL;
	int fetched = fd < 0 || doubt ? debuginfod_fetch(&places->servers, DEBUGINFOD_SOURCE,
							 &line->image->id, line->file)
				      : -ENOENT;

	if (fetched >= 0) {
		fd_close(&fd);
		fd = fetched;
		doubt = NULL;
	}

	int rc = fd < 0                                       ? fd
		 : fstat(fd, &status) < 0                     ? -errno
		 : (uint64_t)status.st_size > SOURCE_SIZE_MAX ? -EFBIG
							      : file_read_rest(fd, text);

	buf_printf(out, "\n");
	text_add_printable(out, line->file);
	if (rc < 0)
		buf_printf(out, " cannot be read: %s",
			   rc == -ESTALE ? "it is empty, or no regular file" : strerror(-rc));
	else if (doubt)
		buf_printf(out, " %s, so its lines may have moved", doubt);
	buf_printf(out, "\n%8s %8s %6s\n", "Total", "Self", "Line");
}

static void add_code(struct buf *out, char *code)
{
	size_t start = out->size;

	code[strcspn(code, "\r")] = '\0';
	for (char *piece; (piece = strsep(&code, "\t"));) {
		text_add_printable(out, piece);
		if (code)
			buf_printf(out, "%*s", (int)(TAB_WIDTH - (out->size - start) % TAB_WIDTH),
				   "");
	}
}

static void add_row(struct buf *out, const struct listed_line *line, uint64_t whole,
		    uint32_t number, char *code)
{
	if (line)
		buf_printf(out, "%7.2f%% %7.2f%%", percent_of((double)line->total, whole),
			   percent_of((double)line->self, whole));
	buf_printf(out, "%*" PRIu32 "%s", line ? 7 : 24, number,
		   (code && *code) || !number ? "  " : "");
	if (!number)
		buf_printf(out, "(code that the compiler gave no line)");
	else if (code)
		add_code(out, code);
	buf_printf(out, "\n");
}

/* Takes the lines of one file. Each is shown with its function's text before it. */
static void add_file(struct places *places, const struct listed_line *line,
		     const struct listed_line *end, uint64_t whole, struct buf *out)
{
	AUTO(buf_done) struct buf text = { 0 };
	uint32_t number = 0, shown = 0, until = 0;

	add_heading(places, line, &text, out);
	if (!line->number)
		add_row(out, line++, whole, 0, NULL);
	for (char *rest = text.size ? (char *)buf_text(&text) : NULL;
	     rest && *rest && (line < end || number < until);) {
		char *code = strsep(&rest, "\n");
		uint32_t ahead =
			line < end ? line->number - ++number : ++number - until + UINT32_MAX / 2;

		if (number > until && ahead > CONTEXT_LINES &&
		    (ahead > GAP_LINES_MAX || !line->first || number < line->first))
			continue;
		if (shown && shown + 1 != number)
			buf_printf(out, "%24s\n", "...");
		shown = number;
		until = ahead ? until : number + CONTEXT_LINES;
		add_row(out, ahead ? NULL : line++, whole, number, code);
	}
	for (; line < end; line++)
		add_row(out, line, whole, line->number, NULL);
	out->failed |= text.failed;
}

static int refuse(const struct source_listing *listing, const struct profile_event *event,
		  struct error *err)
{
	const struct label *function = listing->without_lines;
	int rc = function ? error_plain(err, ENODATA, "%s in %s has no lines", function->name,
					function->detail)
			  : error_plain(err, ENODATA, "no function named %s has samples of %s%s",
					listing->name, event->name,
					listing->has_unknowns ? UNLESS_UNNAMED : "");

	error_hint(err,
		   function ? "build it with -g, install its debug package, or give --debuginfod"
			    : "--inline --top 0 lists those that have");
	return rc;
}

static int add_lines(struct source_listing *listing, struct places *places,
		     const struct profile_event *event, struct buf *out)
{
	stacks_for_each(stack, event)
		for (size_t i = 0; i < stack->depth; i++)
			TRY(add_frame(listing, stack, i));

	AUTO_FREE struct listed_line *lines = calloc(listing->lines.count + 1, sizeof(*lines));
	size_t count = 0;

	if (!lines)
		return -ENOMEM;
	hashmap_for_each(slot, &listing->lines)
		lines[count++] = *(struct listed_line *)slot->value;
	qsort(lines, count, sizeof(*lines), compare_lines);
	for (size_t first = 0, end = 1; end <= count; end++) {
		if (lines[end].file == lines[first].file)
			continue;
		add_file(places, lines + first, lines + end, event->weight, out);
		first = end;
	}
	return out->failed || spellings_failed(&listing->spellings) ? -ENOMEM : 0;
}

int listing_add(struct places *places, const struct profile_event *event, const char *name,
		struct buf *out, struct error *err)
{
	AUTO_FREE uint8_t *verdicts = calloc(places->labels->count + 1, 1);
	struct source_listing listing = { places->labels, name, verdicts };
	int rc = verdicts ? add_lines(&listing, places, event, out) : -ENOMEM;
	size_t count = listing.lines.count;

	hashmap_done_with_values(&listing.lines);
	spellings_done(&listing.spellings);
	if (rc < 0)
		return error_no_memory(err);
	return count ? 0 : refuse(&listing, event, err);
}
