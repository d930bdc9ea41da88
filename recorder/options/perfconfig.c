#include "recorder/options/perfconfig.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/notice.h"
#include "common/text.h"
#include "recorder/cli/option.h"

#define LARGEST_FILE MIB

static int set_build_id(struct perfconfig *config, const char *value, struct error *err)
{
	static const char *const names[] = { "cache", "no-cache", "skip", "mmap", "no-mmap" };
	int index = text_pick(value, names, ARRAY_SIZE(names), err);

	TRY(index);
	config->build_id = (enum perfconfig_build_id)index;
	return 0;
}

static int set_key(struct perfconfig *config, const char *key, const char *value, struct error *err)
{
	if (strcasecmp(key, "record.build-id") == 0)
		return set_build_id(config, value, err);
	if (strcasecmp(key, "record.call-graph") == 0 ||
	    strcasecmp(key, "call-graph.record-mode") == 0)
		return call_graph_parse(value, &config->call_graph, err);
	if (strcasecmp(key, "call-graph.dump-size") == 0)
		return call_graph_parse_size(value, &config->call_graph, err);
	if (strcasecmp(key, "record.debuginfod") == 0 && *value)
		return error_usage(err, "lrec makes no network requests");
	if (strcasecmp(key, "buildid.dir") == 0) {
		buf_clear(&config->cache_folder);
		buf_printf(&config->cache_folder, "%s", value);
	}
	return config->cache_folder.failed ? error_no_memory(err) : 0;
}

/* Removes a comment, quotes, and the white space around the text, in place. */
static char *bare(char *text)
{
	char *start = text + strspn(text, " \t");
	char *out = start, *end = start;
	bool quoted = false;

	for (const char *in = start; *in && (quoted || !strchr("#;", *in)); in++) {
		if (*in == '"') {
			quoted = !quoted;
			continue;
		}
		in += *in == '\\' && in[1];
		*out++ = *in;
		if (quoted || !isspace((unsigned char)*in))
			end = out;
	}
	*end = '\0';
	return start;
}

static void parse(struct perfconfig *config, const char *path, char *text)
{
	const char *section = "";

	for (int number = 1; text; number++) {
		char *line = strsep(&text, "\n");
		struct error err = { 0 };
		char key[64];

		line += strspn(line, " \t");
		if (*line == '[') {
			line++;
			section = strsep(&line, "]");
		}

		const char *name = line ? bare(strsep(&line, "=")) : "";

		snprintf(key, sizeof(key), "%s.%s", section, name);
		if (line && set_key(config, key, bare(line), &err) < 0)
			notice("%s:%d: %s is not used: %s", path, number, key, err.message);
	}
}

static void load(struct perfconfig *config, const char *path, bool must_be_own)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct stat status;

	if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size)
		return;
	/* Under sudo -E, the file's owner would choose where root writes. */
	if (must_be_own && status.st_uid && status.st_uid != geteuid()) {
		notice("%s is not used: it belongs to another user", path);
		return;
	}

	int rc = (uint64_t)status.st_size > LARGEST_FILE ? -EFBIG : file_read(&text, "%s", path);

	buf_add_zeros(&text, 1);
	if (rc < 0 || text.failed)
		notice("%s is not used: %s", path, strerror(rc < 0 ? -rc : ENOMEM));
	else
		parse(config, path, (char *)text.data);
}

static bool is_on(const char *variable)
{
	static const char *const offs[] = { "", "0", "no", "off", "false" };
	const char *value = getenv(variable);

	for (size_t i = 0; value && i < ARRAY_SIZE(offs); i++)
		if (strcasecmp(value, offs[i]) == 0)
			return false;
	return value;
}

void perfconfig_load(struct perfconfig *config)
{
	const char *only = getenv("PERF_CONFIG"), *home = getenv("HOME");
	char path[PATH_MAX];

	if (only) {
		load(config, only, false);
		return;
	}
	if (!is_on("PERF_CONFIG_NOSYSTEM"))
		load(config, "/etc/perfconfig", false);
	if (home && *home && !is_on("PERF_CONFIG_NOGLOBAL") &&
	    snprintf(path, sizeof(path), "%s/.perfconfig", home) < (int)sizeof(path))
		load(config, path, true);
}

void perfconfig_done(struct perfconfig *config)
{
	buf_done(&config->cache_folder);
}
