/* Holds docs/compatibility.md to the option table, and the table to perf's rules of spelling. */
#include <stdio.h>
#include <string.h>

#include "common/file.h"
#include "recorder/options/record_options.h"
#include "unit.h"
#include "writer/encoder.h"

#define for_each_option(section, spec)                                                   \
	for (const struct option_section *section = record_option_table.sections;        \
	     section < record_option_table.sections + record_option_table.section_count; \
	     section++)                                                                  \
		for (const struct option_spec *spec = (section)->group->specs;           \
		     spec < (section)->group->specs + (section)->group->count; (spec)++)

static const char *fate_of(const struct option_group *group)
{
	if (group == &refused_option_group)
		return "refused";
	return group == &accepted_option_group ? "accepted" : "works";
}

/* The first two cells of the option's row. */
static void row_of(const struct option_group *group, const struct option_spec *spec,
		   struct buf *row)
{
	buf_printf(row, "\n| ");
	if (spec->letter)
		buf_printf(row, "`-%c`%s", spec->letter, spec->name ? " " : "");
	if (spec->name)
		buf_printf(row, "`--%s`", spec->name);
	buf_printf(row, " | %s |", fate_of(group));
}

UNIT(the_page_and_the_table_agree)
{
	AUTO(buf_done) struct buf page = { 0 };
	size_t rows = 0;

	assert_int_equal(file_read_text(&page, "%s/docs/compatibility.md", SOURCE_ROOT), 0);

	const char *table = strstr(buf_text(&page), "\n## Options");

	assert_non_null(table);
	for (const char *at = table; (at = strstr(at, "\n| `-")); at++)
		rows++;
	for_each_option(section, spec)
	{
		AUTO(buf_done) struct buf row = { 0 };

		row_of(section->group, spec, &row);
		if (strstr(table, buf_text(&row)))
			rows--;
		else if (!spec->name || perf_has_option(spec->name) ||
			 strcmp(fate_of(section->group), "works") != 0)
			fail_msg("the page lacks %s", buf_text(&row));
	}
	assert_int_equal(rows, 0); /* any that is left names no option, or gives another fate */
}

/* Parses one or two words. */
static int parse(struct record_options *options, const char *word, const char *next,
		 struct error *err)
{
	const char *argv[] = { "lrec", word, next, NULL };
	int first;

	return options_parse(&record_option_table, options, next ? 3 : 2, (char **)argv, &first,
			     err);
}

static bool is_shared(const struct option_spec *owner, size_t length)
{
	for_each_option(section, spec)
	{
		if (!spec->name || spec == owner)
			continue;

		bool negative = strncmp(spec->name, "no-", 3) == 0;

		/* A whole name wins, even one of lrec's own. */
		if (strlen(spec->name) == length && strncmp(spec->name, owner->name, length) == 0)
			return true;
		if (perf_has_option(spec->name) &&
		    (strncmp(spec->name, owner->name, length) == 0 ||
		     (negative && strncmp(spec->name + 3, owner->name, length) == 0)))
			return true;
	}
	return false;
}

UNIT(a_prefix_that_is_unique_in_perf_is_not_ambiguous)
{
	size_t tried = 0;

	for_each_option(section, spec)
	{
		if (!spec->name || !perf_has_option(spec->name) ||
		    strncmp(spec->name, "no", 2) == 0)
			continue;
		for (size_t length = 1; length <= strlen(spec->name); length++) {
			AUTO(record_options_done) struct record_options options = { 0 };
			struct error err = { 0 };
			char word[64];

			if (is_shared(spec, length) && spec->name[length])
				continue;
			snprintf(word, sizeof(word), "--%.*s", (int)length, spec->name);
			/* Any complaint is about the value, and so names the option in full. */
			if (parse(&options, word, NULL, &err) < 0)
				assert_contains(err.message, spec->name);
			assert_null(strstr(err.message, "ambiguous"));
			tried++;
		}
	}
	assert_true(tried > 300);
}

UNIT(a_preferred_prefix_takes_its_value)
{
	AUTO(record_options_done) struct record_options options = { 0 };
	struct error err = { 0 };

	assert_int_equal(parse(&options, "--max", "2K", &err), 0);
	assert_int_equal(options.settings.output.max_size, 2048);
	assert_int_equal(parse(&options, "--rea=7", "--ver", &err), 0);
	assert_int_equal(options.settings.capture.realtime_priority, 7);
	assert_int_equal(options.general.verbose, 1);
	assert_int_equal(parse(&options, "--sample-", NULL, &err), -EINVAL);
	assert_contains(err.message, "ambiguous");
}

UNIT(what_perf_negates_has_a_no_form)
{
	/* perf refuses these, or crashes. */
	static const char exceptions[] = " event filter exclude-perf cgroup freq mmap-pages "
					 "switch-output-event synth ";

	for_each_option(section, spec)
	{
		AUTO(record_options_done) struct record_options options = { 0 };
		struct error err = { 0 };
		char word[64];

		if (!spec->name || !perf_has_option(spec->name))
			continue;
		snprintf(word, sizeof(word), " %s ", spec->name);
		if (strstr(exceptions, word))
			continue;
		snprintf(word, sizeof(word), "--no-%s", spec->name);
		if (parse(&options, word, NULL, &err) != 0)
			fail_msg("%s: %s", word, err.message);
	}
}

UNIT(a_no_form_undoes_a_value)
{
	AUTO(record_options_done) struct record_options options = { 0 };
	struct error err = { 0 };

	assert_int_equal(parse(&options, "-p1", "--no-pid", &err), 0);
	assert_null(options.settings.target.pids);
	assert_int_equal(parse(&options, "-c5", "--no-count", &err), 0);
	assert_int_equal(options.settings.events.period, 0);
	assert_int_equal(parse(&options, "-B", "--buildid", &err), 0);
	assert_false(options.settings.sideband.no_buildid);
}

UNIT(an_optional_value_must_be_attached)
{
	AUTO(record_options_done) struct record_options options = { 0 };
	struct error err = { 0 };

	assert_int_equal(parse(&options, "-z", "5", &err), 0);
	assert_int_equal(options.settings.output.compression.level, ENCODER_LEVEL_AUTO);
	assert_int_equal(parse(&options, "-qz5", NULL, &err), 0);
	assert_int_equal(options.settings.output.compression.level, 5);
	assert_int_equal(parse(&options, "-z=3", "--threads=0/0:1-2/1:3/3", &err), 0);
	assert_int_equal(options.settings.output.compression.level, 3);
	assert_int_equal(thread_spec_workers(&options.settings.capture.threads), 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_page_and_the_table_agree),
		cmocka_unit_test(a_prefix_that_is_unique_in_perf_is_not_ambiguous),
		cmocka_unit_test(a_preferred_prefix_takes_its_value),
		cmocka_unit_test(what_perf_negates_has_a_no_form),
		cmocka_unit_test(a_no_form_undoes_a_value),
		cmocka_unit_test(an_optional_value_must_be_attached),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
