#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "recorder/cli/option.h"

int option_flag(void *field, const struct option_use *use, struct error *err UNUSED)
{
	*(bool *)field = !use->negated;
	return 0;
}

int option_choice(void *field, const struct option_use *use, struct error *err UNUSED)
{
	*(enum choice *)field = use->negated ? CHOICE_NO : CHOICE_YES;
	return 0;
}

int option_counter(void *field, const struct option_use *use, struct error *err UNUSED)
{
	unsigned *count = field;

	*count = use->negated ? 0 : *count + 1;
	return 0;
}

int option_text(void *field, const struct option_use *use, struct error *err UNUSED)
{
	*(const char **)field = use->text;
	return 0;
}

int option_number(void *field, const struct option_use *use, struct error *err)
{
	*(uint64_t *)field = 0;
	return use->negated ? 0 : parse_number(use->text, field, err);
}

static int take_positive(uint64_t *field, const struct option_use *use,
			 int (*parse)(const char *, uint64_t *, struct error *), struct error *err)
{
	*field = 0;
	if (use->negated)
		return 0;
	TRY(parse(use->text, field, err));
	return *field ? 0 : error_usage(err, "the value must be above 0");
}

int option_positive(void *field, const struct option_use *use, struct error *err)
{
	return take_positive(field, use, parse_number, err);
}

int option_size(void *field, const struct option_use *use, struct error *err)
{
	return take_positive(field, use, parse_size, err);
}

int option_duration(void *field, const struct option_use *use, struct error *err)
{
	return take_positive(field, use, parse_duration, err);
}
