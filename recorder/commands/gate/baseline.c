#include "recorder/commands/gate/baseline.h"

#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/text.h"
#include "recorder/commands/gate/conditions.h"

#define FORMAT_NAME "lrec-gate-baseline"
#define FORMAT_VERSION 1

#define damaged(err, ...) error_plain(err, EBADMSG, __VA_ARGS__)

void benchmark_done(struct benchmark *benchmark)
{
	conditions_done(&benchmark->conditions);
	figure_list_done(&benchmark->figures);
}

static int blame_file(const char *path, struct error *err)
{
	if (!*err->hint)
		error_hint(err, "mend or restore it, or delete it and --save a new one");
	return error_prefix(err, "%s is not a usable baseline", path);
}

/* JSON's grammar takes any line end, but no byte-order mark. */
static int skip_mark(FILE *file, struct error *err)
{
	int first = getc(file);

	if (first == EOF && !ferror(file))
		return damaged(err, "it is empty");
	if (first == 0xff || first == 0xfe) {
		int rc = damaged(err, "it is in UTF-16 or UTF-32");

		error_hint(err, "save it as UTF-8");
		return rc;
	}
	if (first != 0xef) {
		ungetc(first, file);
		return 0;
	}

	int second = getc(file), third = getc(file);

	return second == 0xbb && third == 0xbf ? 0 : damaged(err, "it is not JSON");
}

static int check_format(const json_t *document, struct error *err)
{
	const char *format = json_string_value(json_object_get(document, "format"));
	double version = json_number_value(json_object_get(document, "version"));

	if (!format || strcmp(format, FORMAT_NAME))
		return damaged(err, "it lacks \"format\": \"" FORMAT_NAME "\"");
	if (version > FORMAT_VERSION) {
		int rc = damaged(err, "it has version %g, and this lrec reads %d", version,
				 FORMAT_VERSION);

		error_hint(err, "upgrade lrec");
		return rc;
	}
	if (version != FORMAT_VERSION)
		return damaged(err, "its \"version\" is not the number %d", FORMAT_VERSION);
	if (!json_is_object(json_object_get(document, "benchmarks")))
		return damaged(err, "it has no object \"benchmarks\"");
	return 0;
}

static int parse_document(FILE *file, json_t **ret, struct error *err)
{
	json_error_t fault;

	TRY(skip_mark(file, err));
	*ret = json_loadf(file, JSON_REJECT_DUPLICATES, &fault);
	if (ferror(file))
		return error_set(err, errno, "it cannot be read");
	if (!*ret)
		return damaged(err, "line %d: %s", fault.line, fault.text);
	return check_format(*ret, err);
}

static int read_document(const char *path, json_t **ret, struct error *err)
{
	FILE *file = fopen(path, "re");

	if (!file) {
		int rc = error_set(err, errno, "cannot open the baseline %s", path);

		if (rc == -ENOENT)
			error_hint(err, "make it with --save, on the code to compare with");
		return rc;
	}

	int rc = parse_document(file, ret, err);

	fclose(file);
	return rc < 0 ? blame_file(path, err) : 0;
}

static int read_values(const json_t *array, struct series *ret, struct error *err)
{
	size_t count = json_array_size(array);

	if (!count || count > RUNS_MOST)
		return damaged(err, "\"values\" is not a list of 1 to %d numbers", RUNS_MOST);
	for (size_t i = 0; i < count; i++) {
		const json_t *item = json_array_get(array, i);
		double value = json_number_value(item);

		/* Some tools rewrite 1000 as 1000.0 or 1e3. */
		if (!json_is_number(item) || value < 0 || value >= 0x1p64 || value != floor(value))
			return damaged(err, "value %zu is not a whole number of 0 or more", i + 1);
		if (series_add(ret, (uint64_t)value) < 0)
			return error_no_memory(err);
	}
	return 0;
}

static int read_costs(const json_t *figure, const char *key, json_t **ret, struct error *err)
{
	*ret = json_incref(json_object_get(figure, key));
	if (*ret && !growth_costs_are_sound(*ret))
		return damaged(err, "\"%s\" is not an object of numbers of 0 or more", key);
	return 0;
}

static int read_figure(const char *name, json_t *object, struct figure_list *figures,
		       struct error *err)
{
	AUTO(figure_done) struct figure figure = { 0 };
	const char *event, *selector, *source, *levels;
	json_t *values, *filter = NULL;
	json_error_t fault;
	int noisy;

	if (json_unpack_ex(object, &fault, 0, "{s:s, s:s, s?o, s:s, s:s, s:b, s:o}", "event",
			   &event, "selector", &selector, "filter", &filter, "source", &source,
			   "levels", &levels, "noisy", &noisy, "values", &values) < 0)
		return damaged(err, "%s", fault.text);
	if (filter && !json_is_null(filter) && !json_is_string(filter))
		return damaged(err, "\"filter\" is not a string");
	figure = (struct figure){ .name = strdup(name),
				  .event = strdup(event),
				  .selector = strdup(selector),
				  .levels = strdup(levels),
				  .noisy = noisy };
	if (json_is_string(filter) && !(figure.filter = strdup(json_string_value(filter))))
		return error_no_memory(err);
	while (strcmp(source, source_names[figure.source]))
		if (++figure.source == SOURCE_COUNT)
			return damaged(err, "'%s' is not a source", source);
	TRY(read_values(values, &figure.now, err));
	figure.now.exact = figure.source == SOURCE_VALGRIND && series_repeats(&figure.now);
	TRY(read_costs(object, "functions", &figure.costs.by_symbol, err));
	TRY(read_costs(object, "source_functions", &figure.costs.by_source, err));
	return figure_list_append(figures, &figure, err);
}

static int read_benchmark(const json_t *object, struct benchmark *ret, struct error *err)
{
	json_t *figures = json_object_get(object, "figures"), *figure;
	const json_t *conditions = json_object_get(object, "conditions");
	const char *name;

	if (!json_object_size(figures) || !json_is_object(conditions))
		return damaged(err, "it needs \"conditions\" and \"figures\"");
	json_object_foreach(figures, name, figure) {
		if (read_figure(name, figure, &ret->figures, err) < 0)
			return error_prefix(err, "%s", name);
	}
	return conditions_from_json(conditions, &ret->conditions, err);
}

static int refuse_name(const char *path, const char *name, json_t *benchmarks, struct error *err)
{
	AUTO(buf_done) struct buf list = { 0 };
	const char *other;
	json_t *unused;

	json_object_foreach(benchmarks, other, unused) {
		buf_printf(&list, "%s%s", list.size ? ", " : "", other);
	}

	int rc = error_plain(err, ENOENT, "%s has no benchmark named '%s'", path, name);

	error_hint(err, "add it with --save, or give --name one of: %s", buf_text(&list));
	return rc;
}

int baseline_load(const char *path, const char *name, struct benchmark *ret, struct error *err)
{
	AUTO(buf_done) struct buf key = { 0 };
	json_auto_t *document = NULL;

	TRY(read_document(path, &document, err));
	text_add_utf8(&key, name);

	json_t *benchmarks = json_object_get(document, "benchmarks");
	const json_t *benchmark = json_object_get(benchmarks, buf_text(&key));

	if (!benchmark)
		return refuse_name(path, name, benchmarks, err);
	if (read_benchmark(benchmark, ret, err) == 0)
		return 0;
	error_prefix(err, "benchmark '%s'", name);
	return blame_file(path, err);
}

int baseline_list(const char *path, json_t **ret, struct error *err)
{
	json_auto_t *document = NULL;

	TRY(read_document(path, &document, err));
	*ret = json_incref(json_object_get(document, "benchmarks"));
	return 0;
}

/* The file's document, or a new one if there is nothing in it to keep. */
static int document_to_extend(const char *path, json_t **ret, struct error *err)
{
	struct stat status;

	if (!outfile_is_stream(path) && stat(path, &status) == 0 && status.st_size)
		return read_document(path, ret, err);
	*ret = JSON_OBJECT({ "format", json_string(FORMAT_NAME) },
			   { "version", json_integer(FORMAT_VERSION) },
			   { "benchmarks", json_object() }, );
	return *ret ? 0 : error_no_memory(err);
}

int baseline_check_save(const char *path, struct error *err)
{
	json_auto_t *document = NULL;

	TRY(outfile_check(path, err));
	return document_to_extend(path, &document, err);
}

/* Takes over `value`. */
static int set_member(json_t *object, const char *name, json_t *value)
{
	json_auto_t *key = json_text(name);

	return json_object_set_new(object, json_string_value(key), value);
}

/* With no date or host name in it, saving again changes only what was measured. */
static json_t *benchmark_to_json(const struct gate_result *result)
{
	json_t *figures = json_object();

	figures_for_each(figure, &result->figures) {
		if (figure->missing)
			continue;

		json_t *stored =
			JSON_OBJECT({ "event", json_text(figure->event) },
				    { "selector", json_text(figure->selector) },
				    { "filter", json_text(figure->filter) },
				    { "source", json_string(source_names[figure->source]) },
				    { "levels", json_text(figure->levels) },
				    { "unit", json_string(unit_names[figure->unit]) },
				    { "noisy", json_boolean(figure->noisy) },
				    { "values", series_to_json(&figure->now) }, );

		if (figure->costs.by_symbol)
			json_set(&stored, "functions", json_incref(figure->costs.by_symbol));
		if (figure->costs.by_source)
			json_set(&stored, "source_functions", json_incref(figure->costs.by_source));
		if (set_member(figures, figure->name, stored) < 0)
			json_decref(TAKE(figures));
	}
	return JSON_OBJECT({ "conditions", conditions_to_json(&result->conditions) },
			   { "figures", figures }, );
}

/* The lock is on the folder, since a save replaces the file. Where the filesystem has no such
 * locks the file is still never torn, but one of two simultaneous saves can be lost. */
static int lock_folder(const struct outfile *out)
{
	AUTO_FREE char *copy = out->temporary ? strdup(out->path) : NULL;
	int fd = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	if (fd >= 0)
		TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
	return fd;
}

int baseline_save(const char *path, const struct gate_result *result, struct error *err)
{
	AUTO(outfile_done) struct outfile out = OUTFILE_INIT;
	json_auto_t *document = NULL;

	TRY(outfile_open(&out, path, 0666, err));

	AUTO_CLOSE int lock UNUSED = lock_folder(&out);

	TRY(document_to_extend(path, &document, err));
	if (set_member(json_object_get(document, "benchmarks"), result->name,
		       benchmark_to_json(result)) < 0)
		return error_no_memory(err);
	return json_finish(&out, TAKE(document), err);
}
