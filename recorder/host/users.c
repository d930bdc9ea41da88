#include "recorder/host/users.h"

#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "common/units.h"

#ifdef LREC_STATIC
#define WHERE_NAMES_ARE "a static lrec knows only the names in /etc/passwd: give the user's number"

static const struct passwd *look_up(const char *name, uid_t number)
{
	FILE *list = fopen("/etc/passwd", "re");
	const struct passwd *entry;

	if (!list)
		return NULL;
	do
		entry = fgetpwent(list);
	while (entry && (name ? strcmp(entry->pw_name, name) != 0 : entry->pw_uid != number));
	fclose(list);
	return entry;
}
#else
#define WHERE_NAMES_ARE "give a name that 'getent passwd' knows, or the user's number"

static const struct passwd *look_up(const char *name, uid_t number)
{
	return name ? getpwnam(name) : getpwuid(number);
}
#endif

int user_parse(const char *text, uid_t *ret, struct error *err)
{
	const struct passwd *entry = look_up(text, 0);
	uint64_t number = entry ? entry->pw_uid : 0;

	if (!entry && (parse_number(text, &number, err) < 0 || number >= UINT32_MAX)) {
		int rc = error_usage(err, "there is no user '%s'", text);

		error_hint(err, WHERE_NAMES_ARE);
		return rc;
	}
	*ret = (uid_t)number;
	return 0;
}

void user_add_name(struct buf *out, uid_t user)
{
	const struct passwd *entry = look_up(NULL, user);

	if (entry)
		buf_printf(out, "%s", entry->pw_name);
	else
		buf_printf(out, "%u", user);
}
