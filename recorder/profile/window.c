#include "recorder/profile/window.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/units.h"

#define DAY 86400
#define NS_PER_DAY (DAY * NS_PER_SEC)
#define LAST_DAY (INT64_MAX / (int64_t)NS_PER_DAY - 2)

/* Longer than this, 14:05,14:03 is likelier a slip than a span across midnight. */
#define OVERNIGHT_MOST (NS_PER_DAY / 2)

static const char *skip_spaces(const char *at)
{
	return at + strspn(at, " \t");
}

/* Moves `*at` past `format`, if that is what comes. */
static bool take(const char **at, const char *format, struct tm *parts)
{
	struct tm taken = *parts;
	const char *end = strptime(*at, format, &taken);

	if (end) {
		*at = end;
		*parts = taken;
	}
	return end;
}

static uint64_t take_fraction(const char **at)
{
	uint64_t ns = 0, unit = NS_PER_SEC;

	if (**at == '.' && isdigit((unsigned char)(*at)[1]))
		while (isdigit((unsigned char)*++*at))
			ns += (uint64_t)(**at - '0') * (unit /= 10);
	return ns;
}

static int refuse(const char *text, struct error *err)
{
	int rc = error_usage(err, "'%s' is not a time", text);

	error_hint(err, "write 14:03:10, 2026-03-04T14:03:10, either with Z or +01:00 after it, "
			"@SECONDS since 1970, a timestamp, or +DURATION after the first sample");
	return rc;
}

static int take_zone(const char *text, const char *at, struct moment *moment, struct error *err)
{
	struct tm parts = { 0 };
	bool universal = !strncasecmp(at, "UTC", 3) || !strncasecmp(at, "GMT", 3);

	at += universal ? 3 : 0;
	moment->zoned = universal || *at;
	if (!*at || !strcasecmp(at, "Z"))
		return 0;
	if (*at == '+' || *at == '-') {
		if (!take(&at, "%z", &parts) || *at)
			return refuse(text, err);
		moment->offset = parts.tm_gmtoff;
		return 0;
	}
	if (universal || !isalpha((unsigned char)*at))
		return refuse(text, err);
	tzset();
	if (!strcasecmp(at, tzname[0]) || !strcasecmp(at, tzname[1])) {
		(void)snprintf(moment->abbreviation, sizeof(moment->abbreviation), "%s", at);
		return 0;
	}

	int rc = error_usage(err, "in '%s', %s is not a name of the local zone%s", text, at,
			     strchr(at, '/') ? "" : ", and such names are ambiguous");

	error_hint(err, "give an offset such as -05:00, or set TZ, as in TZ=%s",
		   strchr(at, '/') ? at : "America/Chicago");
	return rc;
}

static bool take_time_of_day(const char **at, bool basic, struct moment *moment)
{
	struct tm parts = { 0 };

	if (!take(at, "%H:%M", &parts) && !(basic && take(at, "%H%M", &parts)))
		return false;

	bool has_seconds = take(at, ":%S", &parts) || (basic && take(at, "%S", &parts));
	uint64_t fraction = has_seconds ? take_fraction(at) : 0;

	*at = skip_spaces(*at);
	if ((!strncasecmp(*at, "am", 2) || !strncasecmp(*at, "pm", 2)) &&
	    !isalpha((unsigned char)(*at)[2])) {
		if (parts.tm_hour < 1 || parts.tm_hour > 12)
			return false;
		parts.tm_hour = parts.tm_hour % 12 + (tolower((unsigned char)**at) == 'p' ? 12 : 0);
		*at += 2;
	}
	moment->ns =
		(uint64_t)((parts.tm_hour * 60 + parts.tm_min) * 60 + parts.tm_sec) * NS_PER_SEC +
		fraction;
	return true;
}

static int parse_civil(const char *text, struct moment *ret, struct error *err)
{
	const char *at = text;
	size_t digits = strspn(text, "0123456789");
	struct tm date = { 0 };

	ret->kind = MOMENT_CIVIL;
	if (digits && digits <= 2 && text[digits] && strchr("/-.", text[digits]) &&
	    !strchr(text + digits, ':') == !strpbrk(text, " T")) {
		int rc = error_usage(err, "'%s' is ambiguous: the day or the month may come first",
				     text);

		error_hint(err, "write dates as YYYY-MM-DD");
		return rc;
	}
	ret->dated = digits == 8 ? take(&at, "%Y%m%d", &date)
				 : take(&at, "%Y-%m-%d", &date) || take(&at, "%Y/%m/%d", &date);
	if (ret->dated) {
		int day_of_month = date.tm_mday;

		ret->day = timegm(&date) / DAY;
		if (date.tm_mday != day_of_month)
			return error_usage(err, "'%s' is on a day that its month lacks", text);
		if (ret->day < 1 || ret->day > LAST_DAY)
			return error_usage(err, "'%s' is not between 1970 and 2262", text);
		at = toupper((unsigned char)*at) == 'T' ? at + 1 : skip_spaces(at);
	}
	if ((!ret->dated || isdigit((unsigned char)*at)) &&
	    !take_time_of_day(&at, digits == 8, ret))
		return refuse(text, err);
	return take_zone(text, skip_spaces(at), ret, err);
}

static int parse_epoch(const char *text, struct moment *ret, struct error *err)
{
	const char *at = text + 1 + strspn(text + 1, "0123456789");
	uint64_t seconds = strtoull(text + 1, NULL, 10), fraction = take_fraction(&at);

	if (*at || !isdigit((unsigned char)text[1]))
		return refuse(text, err);
	if (seconds / DAY > LAST_DAY)
		return error_usage(err, "'%s' is past 2262: @ takes seconds, not milliseconds",
				   text);
	*ret = (struct moment){ MOMENT_EPOCH, seconds * NS_PER_SEC + fraction };
	return 0;
}

static int parse_moment(const char *start, size_t length, struct moment *ret, struct error *err)
{
	while (length && isspace((unsigned char)start[length - 1]))
		length--;

	AUTO_FREE char *copy = strndup(start, length);

	if (!copy)
		return error_no_memory(err);

	const char *text = skip_spaces(copy);
	struct error not_a_duration;

	*ret = (struct moment){ MOMENT_OPEN };
	if (!*text)
		return 0;
	if (*text == '@')
		return parse_epoch(text, ret, err);
	ret->kind = *text == '+' ? MOMENT_RELATIVE : MOMENT_TIMESTAMP;
	if (*text == '+')
		return parse_duration(text + 1, &ret->ns, err);
	return parse_duration(text, &ret->ns, &not_a_duration) == 0 ? 0
								    : parse_civil(text, ret, err);
}

static bool is_wall(const struct moment *moment)
{
	return moment->kind == MOMENT_EPOCH || moment->kind == MOMENT_CIVIL;
}

bool time_request_is_wall(const struct time_request *request)
{
	return is_wall(&request->from) || is_wall(&request->to);
}

/* A zone after one end is that of both. */
static void share_zone(struct moment *moment, const struct moment *other)
{
	if (moment->zoned || !other->zoned || *other->abbreviation)
		return;
	moment->zoned = true;
	moment->offset = other->offset;
}

static int refuse_order(const char *text, struct error *err)
{
	return error_usage(err, "'%s' does not end after it starts", text);
}

int time_request_parse(const char *text, struct time_request *ret, struct error *err)
{
	size_t length = strcspn(text, ",");
	struct moment *from = &ret->from, *to = &ret->to;

	if (!text[length] || strchr(text + length + 1, ','))
		return error_usage(err,
				   "'%s' is not FROM,TO, such as 14:03,14:05 or 14:03:10,+10s "
				   "or +1s,+2.5s or +10s,",
				   text);
	ret->text = text;
	TRY(parse_moment(text, length, from, err));
	TRY(parse_moment(text + length + 1, strlen(text + length + 1), to, err));
	if (time_request_is_wall(ret) &&
	    (from->kind == MOMENT_RELATIVE || from->kind == MOMENT_TIMESTAMP ||
	     to->kind == MOMENT_TIMESTAMP)) {
		int rc = error_usage(err, "'%s' mixes the wall clock with the capture's own", text);

		error_hint(err, "after a wall-clock time, give another or +DURATION");
		return rc;
	}
	share_zone(from, to);
	share_zone(to, from);
	if (to->kind && from->kind != MOMENT_CIVIL && from->ns >= to->ns &&
	    (from->kind == to->kind || (!from->kind && to->kind == MOMENT_TIMESTAMP)))
		return refuse_order(text, err);
	return 0;
}

struct wall_text format_wall_time(uint64_t ns)
{
	time_t seconds = (time_t)(ns / NS_PER_SEC);
	struct wall_text result = { "" };
	struct tm parts;

	tzset();
	if (localtime_r(&seconds, &parts))
		(void)strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S%z", &parts);
	return result;
}

/* When a moment is: never if the clocks skip it, and twice if they go back over it. */
struct instants {
	uint64_t ns[2];
	size_t count;
};

static void add_instant(struct instants *instants, const struct moment *moment, time_t second)
{
	uint64_t ns = (uint64_t)MAX(second, 0) * NS_PER_SEC + moment->ns % NS_PER_SEC;

	if (!instants->count || instants->ns[0] != ns)
		instants->ns[instants->count++] = ns;
}

/* `day` is for a moment that has none. */
static struct instants instants_of(const struct moment *moment, int64_t day)
{
	time_t shown =
		(moment->dated ? moment->day : day) * DAY + (time_t)(moment->ns / NS_PER_SEC);
	struct instants instants = { 0 };

	if (moment->kind != MOMENT_CIVIL)
		return (struct instants){ { moment->ns }, 1 };
	if (moment->zoned && !*moment->abbreviation) {
		add_instant(&instants, moment, shown - moment->offset);
		return instants;
	}
	/* The offset is that of the day before or of the day after. mktime() would pick one. */
	for (time_t near = shown - DAY; near <= shown + DAY; near += 2 * (time_t)DAY) {
		struct tm around, there;
		time_t second = localtime_r(&near, &around) ? shown - around.tm_gmtoff : -1;

		if (second >= 0 && localtime_r(&second, &there) &&
		    there.tm_gmtoff == around.tm_gmtoff &&
		    (!*moment->abbreviation || !strcasecmp(there.tm_zone, moment->abbreviation)))
			add_instant(&instants, moment, second);
	}
	return instants;
}

/* The ways to read a request, weighed against the files. */
struct readings {
	const struct time_request *request;
	const struct time_span *covered;
	size_t count;
	struct time_span whole; /* from the first file to the last */

	struct time_span met[2]; /* the first that meet the files */
	size_t met_count;
	struct time_span nearest; /* of the rest */
	uint64_t distance;
	bool any, skipped;
};

static bool meets_a_file(const struct readings *readings, struct time_span span)
{
	for (size_t i = 0; i < readings->count; i++)
		if (time_spans_meet(span, readings->covered[i]))
			return true;
	return false;
}

static void offer(struct readings *readings, struct time_span span)
{
	const struct time_request *request = readings->request;
	struct time_span whole = readings->whole;
	/* With an end open, almost any day meets the files, so it is the other end that counts. */
	bool open = !request->from.kind || !request->to.kind;
	uint64_t end = request->from.kind ? span.from : span.to;
	uint64_t distance = end < whole.from ? whole.from - end : end - MIN(end, whole.to);

	readings->any = true;
	if (open ? !distance : meets_a_file(readings, span)) {
		if (readings->met_count < ARRAY_SIZE(readings->met))
			readings->met[readings->met_count++] = span;
	} else if (distance < readings->distance) {
		readings->distance = distance;
		readings->nearest = span;
	}
}

static void offer_days(struct readings *readings, int64_t from_day, int64_t to_day)
{
	const struct moment *from = &readings->request->from, *to = &readings->request->to;
	struct instants starts = instants_of(from, from_day), ends = instants_of(to, to_day);
	bool guesses_a_day = is_wall(from) && is_wall(to) &&
			     ((from->kind == MOMENT_CIVIL && !from->dated) ||
			      (to->kind == MOMENT_CIVIL && !to->dated));
	bool same_day = from->kind == to->kind &&
			(from->dated ? from->day : from_day) == (to->dated ? to->day : to_day);

	readings->skipped |= !starts.count || !ends.count;
	for (size_t i = 0; i < starts.count; i++) {
		for (size_t j = 0; j < ends.count; j++) {
			struct time_span span = { starts.ns[i],
						  to->kind ? ends.ns[j] : UINT64_MAX };

			span.to += to->kind == MOMENT_RELATIVE ? span.from : 0;
			/* Within the hour that comes twice, both ends are in the same one. */
			if (starts.count == ends.count && i != j && from->ns < to->ns)
				continue;
			if (span.from < span.to &&
			    (!guesses_a_day || same_day || span.to - span.from <= OVERNIGHT_MOST))
				offer(readings, span);
		}
	}
}

static bool lacks_a_day(const struct moment *moment)
{
	return moment->kind == MOMENT_CIVIL && !moment->dated;
}

static void offer_all(struct readings *readings)
{
	const struct moment *from = &readings->request->from, *to = &readings->request->to;
	const struct moment *fixed = lacks_a_day(from) ? to : from;
	int64_t first = (int64_t)(readings->whole.from / NS_PER_DAY);
	int64_t last = MIN((int64_t)(readings->whole.to / NS_PER_DAY), LAST_DAY - 2);

	if (!lacks_a_day(from) && !lacks_a_day(to)) {
		offer_days(readings, 0, 0);
		return;
	}
	if (is_wall(fixed) && !lacks_a_day(fixed))
		first = last = fixed->dated ? fixed->day : (int64_t)(fixed->ns / NS_PER_DAY);
	for (int64_t day = first - 2; day <= last + 1 && readings->met_count < 2; day++) {
		offer_days(readings, day, day);
		if (lacks_a_day(from) && lacks_a_day(to))
			offer_days(readings, day, day + 1);
	}
}

static int refuse_ambiguous(const struct readings *readings, struct error *err)
{
	const struct time_span *met = readings->met;
	bool by_end = met[0].from == met[1].from;
	uint64_t first = by_end ? met[0].to : met[0].from, next = by_end ? met[1].to : met[1].from;
	bool days = next - first > OVERNIGHT_MOST;
	int rc = error_usage(err, "'%s' is ambiguous, since %s: it could mean %s or %s",
			     readings->request->text,
			     days ? "the files cover it on several days"
				  : "the clocks went back and showed it twice",
			     format_wall_time(first).text, format_wall_time(next).text);

	error_hint(err, days ? "give the date too" : "give the offset too");
	return rc;
}

int time_request_place(const struct time_request *request, const struct time_span *covered,
		       size_t count, struct time_span *ret, struct error *err)
{
	struct readings readings = {
		request, covered, count, { count ? UINT64_MAX : 0 }, .distance = UINT64_MAX
	};

	for (size_t i = 0; i < count; i++)
		readings.whole = (struct time_span){ MIN(readings.whole.from, covered[i].from),
						     MAX(readings.whole.to, covered[i].to) };
	if (!count)
		readings.whole.from = readings.whole.to = clock_ns(CLOCK_REALTIME);
	tzset();
	offer_all(&readings);
	if (readings.met_count > 1)
		return refuse_ambiguous(&readings, err);
	if (!readings.met_count && readings.skipped)
		return error_usage(err,
				   "'%s' has a time that the local clocks did not show: they "
				   "went forward past it, or its zone was not in use then",
				   request->text);
	if (!readings.any) {
		int rc = refuse_order(request->text, err);

		error_hint(err, "without dates, a span across midnight may last up to 12 hours");
		return rc;
	}
	*ret = readings.met_count ? readings.met[0] : readings.nearest;
	return 0;
}
