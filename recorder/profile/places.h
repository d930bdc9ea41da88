/* recorder/profile/places.h: frames that remember their address, and what the source has there.
 * While captures are gathered, a frame may be a place: a label that reads as its function's, and
 * stands for one address in it. Debug information is then read once for each image, and each
 * output takes the stacks in the form that it shows. */
#pragma once
#include "recorder/images/debuginfod.h"
#include "recorder/images/image.h"
#include "recorder/profile/profile.h"
#include "recorder/symbols/source.h"

#define CODE_RANGES_MAX 8

/* Which frames are places. Each kind makes more stacks distinct than the one before. */
enum place_use {
	PLACES_NONE,
	PLACES_WITH_DWARF,
	PLACES_ALL,
};

enum frame_form {
	FORM_PLACES, /* as gathered */
	FORM_FUNCTIONS,
	FORM_INLINED, /* each function after those that are inlined in it */
	FORM_LINES,   /* the lines of those, or the function where there are none */
};

struct code_range {
	uint64_t address, size, offset; /* as the image's own headers have them */
};

struct placed_image {
	struct image_ref *ref;
	struct build_id id;                        /* or empty */
	struct code_range ranges[CODE_RANGES_MAX]; /* the first is for offsets in none of them */
	size_t range_count;
	uint64_t modified; /* in nanoseconds, or 0 */
	bool is_copy;      /* from a cache, so it may be much older than that */
	bool has_dwarf, is_read;
	const char *missing; /* a file of its split DWARF, until that is warned of */
	struct code_place **places;
	size_t count, capacity;
	struct place_line *lines;
};

struct place_line {
	const char *file;          /* or "" */
	uint32_t line, first_line; /* the second is its function's. Either may be 0 */
	uint32_t inlined;          /* the label of its function, if it has a caller */
	const struct place_line *caller;
};

struct code_place {
	struct label label;
	struct placed_image *image;
	const struct code_range *range;
	uint64_t address;
	const struct place_line *line; /* the innermost. It is empty until the image is read */
};

/* Set the first four, and zero the rest. */
struct places {
	struct labels *labels; /* borrowed, and it owns each place */
	enum place_use use;
	bool weighs_leaves; /* for places_suggest() */
	struct source_limits limits;

	struct debuginfod servers;
	struct hashmap fetched; /* a set of images' keys */
	struct hashmap images, by_offset, leaves;
	bool failed; /* memory ran out */
};

void places_done(struct places *places);

/* Gives the place at an offset in an image, or `function` if no output needs one there. A kernel's
 * image has no file. */
uint32_t places_add(struct places *places, struct profile *profile, const struct image_ref *ref,
		    uint64_t offset, uint32_t function);

/* The same in two steps, without servers, for an address as the headers of the file at `path` have
 * it. The first gives NULL if there is no such file. */
struct placed_image *places_image_at(struct places *places, const char *path);
uint32_t places_add_address(struct places *places, struct placed_image *image, uint64_t address,
			    uint32_t function);

/* Asks the servers, if there are any, for what this host lacks of an image. */
void places_fetch(struct places *places, struct profile *profile, const struct image_ref *ref);

/* Reads what is not yet read. An image that fails is warned of, and keeps its plain functions.
 * Returns 0 or -ENOMEM. */
int places_read(struct places *places, struct profile *profile);

/* The same for one image, within other limits. */
int places_read_image(struct places *places, struct placed_image *image,
		      struct source_limits limits, struct error *err);

/* NULL if the label is none. */
static inline const struct code_place *place_of(const struct label *label)
{
	return label->function == label->id ? NULL
					    : CONTAINER_OF(label, const struct code_place, label);
}

/* The label of the function that a line of a place is in. */
static inline uint32_t place_function(const struct code_place *place, const struct place_line *line)
{
	return line->caller ? line->inlined : place->label.function;
}

/* The rest is in place_forms.c. The caller ends `ret`, whatever the result: 0 or -ENOMEM. */
int event_in_form(struct labels *labels, const struct profile_event *from, enum frame_form form,
		  struct profile_event *ret);

/* The same for all of a profile, in place. */
int profile_reform(struct profile *profile, enum frame_form form);

/* A profile with its events in another form. It borrows all else from the original. */
struct formed_profile {
	struct profile profile;
	struct profile_event *events; /* NULL if those are borrowed too */
};

int profile_in_form(const struct places *places, const struct profile *from, enum frame_form form,
		    struct formed_profile *ret);
void formed_profile_done(struct formed_profile *formed);

/* Notes the weight of a sample at a leaf's place. Returns 0 or -ENOMEM. */
int places_weigh(struct places *places, const struct profile_event *event, uint32_t leaf,
		 uint64_t weight);

/* Says so in a notice if most of the event's top row is inlined code. Returns 0 or -ENOMEM. */
int places_suggest(struct places *places, const struct profile_event *event);
