/* Sizes, durations, CPU lists, text, the hash map and shortages. */
#include "common/cpuset.h"
#include "common/file.h"
#include "common/hashmap.h"
#include "common/shortage.h"
#include "common/text.h"
#include "common/units.h"
#include "unit.h"

typedef int parse_fn(const char *text, uint64_t *ret, struct error *err);

static uint64_t parsed(parse_fn *parse, const char *text)
{
	struct error err;
	uint64_t value = 0;

	if (parse(text, &value, &err) < 0)
		fail_msg("%s", err.message);
	return value;
}

static void assert_refused(parse_fn *parse, const char *const *texts)
{
	for (; *texts; texts++) {
		struct error err = { 0 };
		uint64_t value = 7;

		if (parse(*texts, &value, &err) != -EINVAL || !err.usage || value != 7)
			fail_msg("'%s' was not refused", *texts);
	}
}

UNIT(numbers)
{
	assert_int_equal(parsed(parse_number, "010"), 10);
	assert_int_equal(parsed(parse_number, "0x1F"), 31);
	assert_int_equal(parsed(parse_number, "18446744073709551615"), UINT64_MAX);
	assert_refused(parse_number, (const char *[]){ "", "-1", "+1", " 1", "1 ", "1.0", "0x",
						       "1e3", "18446744073709551616", NULL });
}

UNIT(sizes)
{
	assert_int_equal(parsed(parse_size, "4096"), 4096);
	assert_int_equal(parsed(parse_size, "64k"), 65536);
	assert_int_equal(parsed(parse_size, "1.5GiB"), 1610612736);
	assert_int_equal(parsed(parse_size, "2T"), UINT64_C(2199023255552));
	assert_refused(parse_size,
		       (const char *[]){ "", "K", "1,5M", "1.M", "1X", "-1K", "1K1", "99999999999T",
					 "999999999999999999999999", NULL });
	assert_string_equal(format_size(1023).text, "1023 B");
	assert_string_equal(format_size(MIB - 1).text, "1.0 MiB");
	assert_string_equal(format_size(UINT64_MAX).text, "16.0 EiB");
	assert_string_equal(format_count(1234567).text, "1,234,567");
}

UNIT(durations)
{
	assert_int_equal(parsed(parse_duration, "2"), 2000000000);
	assert_int_equal(parsed(parse_duration, "0.25s"), 250000000);
	assert_int_equal(parsed(parse_duration, "250ms"), 250000000);
	assert_int_equal(parsed(parse_duration, "1h30m"), 5400 * NS_PER_SEC);
	assert_refused(parse_duration, (const char *[]){ "", "m", "1M", "1h30", "1.5.5", "1 s",
							 "-1s", "999999999d", NULL });
	assert_string_equal(format_duration(1800 * NS_PER_SEC).text, "30m00s");
	assert_string_equal(format_duration(3725 * NS_PER_SEC).text, "1h02m05s");
}

UNIT(cpu_lists)
{
	static const char *const bad[] = { "a",   "1,",   ",1",
					   "3-1", "1-",   "-1",
					   "1 2", "8192", "0-99999999999999999999" };
	AUTO(buf_done) struct buf text = { 0 };
	struct cpuset set;
	struct error err;

	assert_int_equal(cpuset_parse("8191,0,63-65,2,1", &set, &err), 0);
	assert_int_equal(cpuset_count(&set), 7);
	cpuset_format(&set, &text);
	assert_string_equal(buf_text(&text), "0-2,63-65,8191");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(cpuset_parse(bad[i], &set, &err), -EINVAL);
}

static void assert_becomes(void (*add)(struct buf *, const char *), const char *text,
			   const char *expected)
{
	AUTO(buf_done) struct buf out = { 0 };

	add(&out, text);
	assert_string_equal(buf_text(&out), expected);
}

UNIT(text_stays_text)
{
	assert_becomes(text_add_printable, "é\033[2J\n\xc2\x9b", "é\\x1b[2J\\x0a\\xc2\\x9b");
	assert_becomes(text_add_utf8, "a\n\xff\xc0\x80\xed\xa0\x80\xe2\x82",
		       "a\n\\xff\\xc0\\x80\\xed\\xa0\\x80\\xe2\\x82");
	assert_becomes(text_add_shell_word, "./a-b=c", "./a-b=c");
	assert_becomes(text_add_shell_word, "", "''");
	assert_becomes(text_add_shell_word, "it's $x", "'it'\\''s $x'");
}

UNIT(the_nearest_name_must_be_near)
{
	struct nearest swapped = { "cylces" }, far = { "zzzzzz" };

	assert_true(nearest_offer(&swapped, "cycles"));
	assert_false(nearest_offer(&swapped, "bus-cycles"));
	assert_int_equal(swapped.distance, 1);
	assert_false(nearest_offer(&far, "cycles"));
}

UNIT(the_hash_map_agrees_with_an_array)
{
	AUTO(hashmap_done) struct hashmap map = { 0 };
	void *model[200] = { 0 };
	uint64_t seed = 1;
	size_t count = 0;

	for (int step = 0; step < 20000; step++) {
		uint64_t key = random_below(&seed, ARRAY_SIZE(model));

		assert_ptr_equal(hashmap_get(&map, key), model[key]);
		count -= model[key] != NULL;
		if (random_below(&seed, 2)) {
			assert_ptr_equal(hashmap_remove(&map, key), model[key]);
			model[key] = NULL;
		} else {
			model[key] = &model[random_below(&seed, ARRAY_SIZE(model))];
			assert_int_equal(hashmap_put(&map, key, model[key]), 0);
			count++;
		}
		assert_int_equal(map.count, count);
	}
}

UNIT(a_shortage_is_reported_once)
{
	AUTO(buf_done) struct buf text = { 0 };
	struct error err;

	assert_int_equal(file_read(&text, "/nonexistent"), -ENOENT);
	assert_int_equal(shortage_check(&err), 0);
	assert_int_equal(shortage_note(-EMFILE), -EMFILE);
	assert_int_equal(shortage_check(&err), -EMFILE);
	assert_contains(err.hint, "ulimit -n");
	assert_int_equal(shortage_check(&err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(numbers),
		cmocka_unit_test(sizes),
		cmocka_unit_test(durations),
		cmocka_unit_test(cpu_lists),
		cmocka_unit_test(text_stays_text),
		cmocka_unit_test(the_nearest_name_must_be_near),
		cmocka_unit_test(the_hash_map_agrees_with_an_array),
		cmocka_unit_test(a_shortage_is_reported_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
