#include "common/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct unit {
	const char *name;
	uint64_t factor;
};

int parse_number(const char *text, uint64_t *ret, struct error *err)
{
	bool hexadecimal = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';
	char *end;

	errno = 0;

	uint64_t value = strtoull(text, &end, hexadecimal ? 16 : 10);

	if (!isdigit((unsigned char)text[0]) || *end)
		return error_usage(err, "'%s' is not a whole number of 0 or more", text);
	if (errno)
		return error_usage(err, "%s does not fit in 64 bits", text);
	*ret = value;
	return 0;
}

/* Takes a decimal number and one of `units` off the front of *text. The last unit has no name, and
 * applies when no letter follows. */
static bool take_quantity(const char **text, const struct unit *units, bool any_case, uint64_t *ret)
{
	const char *at = *text;
	unsigned __int128 digits = 0;
	uint64_t divisor = 1;
	size_t letters = 0;

	if (!isdigit((unsigned char)*at))
		return false;
	for (; isdigit((unsigned char)*at) && digits <= UINT64_MAX; at++)
		digits = digits * 10 + (unsigned)(*at - '0');
	if (*at == '.' && isdigit((unsigned char)at[1]))
		for (at++; isdigit((unsigned char)*at) && divisor < NS_PER_SEC; at++, divisor *= 10)
			digits = digits * 10 + (unsigned)(*at - '0');
	if (isdigit((unsigned char)*at) || digits > UINT64_MAX)
		return false;
	while (isalpha((unsigned char)at[letters]))
		letters++;
	while (strlen(units->name) != letters ||
	       (any_case ? strncasecmp : strncmp)(at, units->name, letters) != 0)
		if (!*units++->name)
			return false;
	digits = digits * units->factor / divisor;
	*ret = (uint64_t)digits;
	*text = at + letters;
	return digits <= INT64_MAX;
}

int parse_size(const char *text, uint64_t *ret, struct error *err)
{
	static const struct unit units[] = {
		{ "B", 1 },           { "K", KIB },   { "KB", KIB },      { "KiB", KIB },
		{ "M", MIB },         { "MB", MIB },  { "MiB", MIB },     { "G", GIB },
		{ "GB", GIB },        { "GiB", GIB }, { "T", KIB * GIB }, { "TB", KIB * GIB },
		{ "TiB", KIB * GIB }, { "", 1 },
	};
	const char *at = text;
	uint64_t value;

	if (!take_quantity(&at, units, true, &value) || *at)
		return error_usage(err, "'%s' is not a size such as 512K, 100M or 2G", text);
	*ret = value;
	return 0;
}

int parse_duration(const char *text, uint64_t *ret, struct error *err)
{
	static const struct unit units[] = {
		{ "ns", 1 },
		{ "us", 1000 },
		{ "ms", NS_PER_MS },
		{ "s", NS_PER_SEC },
		{ "m", 60 * NS_PER_SEC },
		{ "h", 3600 * NS_PER_SEC },
		{ "d", 86400 * NS_PER_SEC },
		{ "", NS_PER_SEC },
	};
	const char *at = text;
	uint64_t total = 0;

	do {
		bool first = at == text;
		uint64_t part;

		/* "1h30" could mean minutes or seconds, so only a lone number may go without a
		 * unit. */
		if (!take_quantity(&at, units, false, &part) || part > INT64_MAX - total ||
		    (!isalpha((unsigned char)at[-1]) && (!first || *at)))
			return error_usage(
				err, "'%s' is not a duration such as 500ms, 10s, 30m, 2h or 7d",
				text);
		total += part;
	} while (*at);
	*ret = total;
	return 0;
}

struct unit_text format_count(uint64_t count)
{
	struct unit_text out = { { 0 } };
	char digits[24];
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count);
	char *to = out.text;

	for (int i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			*to++ = ',';
		*to++ = digits[i];
	}
	return out;
}

struct unit_text format_size(uint64_t bytes)
{
	struct unit_text out;
	double value = (double)bytes / 1024;
	const char *prefix = "KMGTPE";

	while (value >= 1023.95) {
		value /= 1024;
		prefix++;
	}
	if (bytes < KIB)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 " B", bytes);
	else
		snprintf(out.text, sizeof(out.text), "%.1f %ciB", value, *prefix);
	return out;
}

struct unit_text format_duration(uint64_t ns)
{
	struct unit_text out;
	unsigned minutes = (unsigned)(ns / NS_PER_SEC / 60);
	unsigned seconds = (unsigned)(ns / NS_PER_SEC % 60);

	if (ns < NS_PER_SEC)
		snprintf(out.text, sizeof(out.text), "%.1f ms", (double)ns / NS_PER_MS);
	else if (!minutes)
		snprintf(out.text, sizeof(out.text), "%.1f s", (double)ns / NS_PER_SEC);
	else if (minutes < 60)
		snprintf(out.text, sizeof(out.text), "%um%02us", minutes, seconds);
	else
		snprintf(out.text, sizeof(out.text), "%uh%02um%02us", minutes / 60, minutes % 60,
			 seconds);
	return out;
}
