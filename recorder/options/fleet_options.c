#include <ctype.h>
#include <string.h>

#include "recorder/engine/settings.h"
#include "recorder/options/groups.h"

#define LABEL_LENGTH_MOST 1024

/* Keys are those that Prometheus and profile stores take. */
static int check_label(const char *text, size_t key_length, struct error *err)
{
	static const char *const taken[] = { "comm=", "namespace=", "pod=", "container=", "unit=" };
	bool plain = key_length && !isdigit((unsigned char)*text);

	for (size_t i = 0; i < key_length; i++)
		plain &= isalnum((unsigned char)text[i]) || text[i] == '_';
	if (!text[key_length] || !text[key_length + 1])
		return error_usage(err, "'%s' is not KEY=VALUE", text);
	if (!plain || key_length > LABEL_KEY_MOST)
		return error_usage(err,
				   "the key of '%s' must be up to %d letters, digits and "
				   "underscores, and not start with a digit",
				   text, LABEL_KEY_MOST);
	if (strlen(text + key_length + 1) > LABEL_LENGTH_MOST)
		return error_usage(err, "a value may have up to %d bytes", LABEL_LENGTH_MOST);
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		if (!strncmp(text, taken[i], key_length + 1))
			return error_usage(err,
					   "lrec profile gives each sample its own '%.*s'; choose "
					   "another key",
					   (int)key_length, text);
	return 0;
}

static int parse_label(void *field, const struct option_use *use, struct error *err)
{
	const char **labels = field;
	size_t key_length = strcspn(use->text, "="), at = 0;

	TRY(check_label(use->text, key_length, err));
	while (at < LABELS_MOST && labels[at] &&
	       strncmp(labels[at], use->text, key_length + 1) != 0)
		at++;
	if (at == LABELS_MOST)
		return error_usage(err, "there may be up to %d labels", LABELS_MOST);
	labels[at] = use->text;
	return 0;
}

#define FIELD(member) offsetof(struct fleet_options, member)

static const struct option_spec specs[] = {
	{ 0, "label", "KEY=VALUE", parse_label, FIELD(labels),
	  "mark each file; repeat it for more. The key host stands in for the host's name" },
	{ 0, "kubelet-logs", "DIR", option_text, FIELD(kubelet_logs),
	  "where --all-cgroups finds the names of pods/ and containers/ (default: /var/log)" },
};

const struct option_group fleet_option_group = { "Hosts and pods", specs, ARRAY_SIZE(specs) };
