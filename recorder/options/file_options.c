#include "recorder/options/file_options.h"

#include <string.h>

int option_time(void *field, const struct option_use *use, struct error *err)
{
	return time_request_parse(use->text, field, err);
}

static int add_word(struct word_list *words, const char *start, size_t length, struct error *err)
{
	AUTO_FREE char *word = strndup(start, length);

	if (!word || ARRAY_RESERVE(words->items, words->capacity, words->count + 1) < 0)
		return error_no_memory(err);
	words->items[words->count++] = TAKE(word);
	return 0;
}

int option_words(void *field, const struct option_use *use, struct error *err)
{
	for (const char *at = use->text;; at++) {
		at += strspn(at, " ");

		size_t length = strcspn(at, ",");

		if (!length)
			return error_usage(err, "'%s' has an empty name", use->text);
		TRY(add_word(field, at, length, err));
		at += length;
		if (!*at)
			return 0;
	}
}

static int parse_label(void *field, const struct option_use *use, struct error *err)
{
	if (!strchr(use->text, '=') || *use->text == '=')
		return error_usage(err, "'%s' is not KEY=VALUE", use->text);
	return add_word(field, use->text, SIZE_MAX, err);
}

#define FIELD(member) offsetof(struct file_choice, member)

static const struct option_spec specs[] = {
	{ 0, "time", "FROM,TO", option_time, FIELD(time),
	  "only this span, as in 14:03,14:05 or 14:03:10,+10s. Also ISO 8601, @SECONDS since 1970, "
	  "timestamps, or +DURATION after the first sample; either end may be empty" },
	{ 0, "host", "NAME,...", option_words, FIELD(hosts), "only the files of these hosts" },
	{ 0, "label", "KEY=VALUE", parse_label, FIELD(labels),
	  "only the files that were recorded with this label" },
};

const struct option_group file_option_group = { "When and where", specs, ARRAY_SIZE(specs) };

void word_list_done(struct word_list *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->items[i]);
	free((void *)words->items);
}

void file_choice_done(struct file_choice *choice)
{
	word_list_done(&choice->hosts);
	word_list_done(&choice->labels);
}
