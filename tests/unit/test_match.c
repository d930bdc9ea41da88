/* Which names of two profiles are one function, and which are not. */
#include <stdio.h>

#include "recorder/profile/match.h"
#include "unit.h"

/* A function's name in the base and now. NULL where a side has no sample of it. */
typedef const char *const name_pair[MATCH_SIDES];

static uint32_t label_of(struct labels *labels, const char *name)
{
	return labels_add(labels, (struct label){ name });
}

/* The names of a row are one function, and those of two rows are not. */
static void assert_matches(const name_pair *rows, size_t count)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(match_done) struct matcher match = { &labels };

	for (size_t i = 0; i < MATCH_SIDES * count; i++)
		if (rows[i / 2][i % 2])
			assert_int_equal(
				match_add(&match, i % 2, label_of(&labels, rows[i / 2][i % 2])), 0);
	assert_int_equal(match_finish(&match), 0);
	for (size_t i = 0; i < MATCH_SIDES * count; i++) {
		for (size_t j = 0; j < i; j++) {
			const char *a = rows[i / 2][i % 2], *b = rows[j / 2][j % 2];

			if (a && b &&
			    (match_find(&match, i % 2, label_of(&labels, a)) ==
			     match_find(&match, j % 2, label_of(&labels, b))) != (i / 2 == j / 2))
				fail_msg("'%s' and '%s' are wrongly %s", a, b,
					 i / 2 == j / 2 ? "apart" : "one");
		}
	}
}

#define MATCHES(...)                                       \
	do {                                               \
		const name_pair rows_[] = { __VA_ARGS__ }; \
		assert_matches(rows_, ARRAY_SIZE(rows_));  \
	} while (0)

UNIT(suffixes_and_hashes_are_one_function)
{
	MATCHES({ "crunch.constprop.0", "crunch" }, { "a.part.0.isra.3.cold", "a.lto_priv.1" },
		{ "b.llvm.1234567890123", "b.__uniq.987.cold.1" }, { "nested.0", "nested.12" },
		{ "ns::f(int) [clone .isra.0] [clone .cold]", "ns::f(int)" },
		{ "core::fmt::write::h0123456789abcdef", "core::fmt::write::hfedcba9876543210" },
		{ "_ZN1a1b17h0123456789abcdefE", "_ZN1a1b17hfedcba9876543210E.llvm.7" },
		{ "pthread_create@@GLIBC_2.34", "pthread_create" },
		{ "bpf_prog_0123456789abcdef_filter", "bpf_prog_fedcba9876543210_filter" });
}

UNIT(names_that_only_look_alike_stay_apart)
{
	MATCHES({ "f(int)", NULL }, { NULL, "f(long)" }, { "step_1", NULL }, { NULL, "step_2" },
		{ "main.init.0", NULL }, { NULL, "main.init.1" }, { "main.f.func1", NULL },
		{ NULL, "main.f.func2" }, { "g._omp_fn.0", NULL }, { NULL, "g._omp_fn.1" },
		{ "g() [clone ._omp_fn.0]", NULL }, { NULL, "g()" }, { "sum.avx2", NULL },
		{ NULL, "sum.default" }, { "puts@plt", NULL }, { NULL, "puts" },
		{ "a::hdeadbeef", NULL }, { NULL, "a" }, { ".cold", NULL }, { NULL, ".part.0" },
		{ "bpf_prog_0123456789abcdef", NULL }, { NULL, "bpf_prog_fedcba9876543210" },
		{ "long W.f(int)", NULL }, { NULL, "long W.f(long)" }, { "RegExp:a:1", NULL },
		{ NULL, "RegExp:a:2" });
}

UNIT(tiers_are_one_function)
{
	MATCHES({ "JS:~f /a/v.js:1:11", "JS:*f /a/v.js:1:11" },
		{ "LazyCompile:*get g /a b/v.js:2", "JS:^get g /a b/v.js:2:78" },
		{ "JS:o+'on node:fs:3:1", "JS:*'on node:fs:3:1" },
		{ "JS:sum-3-liftoff", "JS:sum-4-turbofan" },
		{ "void [A] P::M()[QuickJitted]", "void [A] P::M()[OptimizedTier1]" });
}

UNIT(the_jvms_generated_classes_lose_their_addresses)
{
	MATCHES({ "long W$$Lambda$1/0x00007f8318000a08.run()",
		  "long W$$Lambda$2/0x00007f11a4000c30.run()" },
		{ "long W$$Lambda$2/0x00007f8318000c30.run()",
		  "long W$$Lambda$3/0x00007f11a4000e58.run()" },
		{ "int V$$Lambda/0x00007f8318001000.get()",
		  "int V$$Lambda/0x00007011a4001000.get()" },
		{ "int V$$Lambda/0x00007f8318001200.get()",
		  "int V$$Lambda/0x00007011a4001200.get()" });
}

UNIT(files_are_followed_to_other_folders)
{
	MATCHES({ "py::run:/old/a/util.py", "py::run:/ci/new/a/util.py" },
		{ "py::run:/old/b/util.py", "py::run:/ci/new/b/util.py" },
		{ "py::run:/old/util.py", "py::run:/ci/new/util.py" },
		{ "JS:*f /old/v.js:1:1", "JS:*f file:///new/v.js:3:1" },
		{ "py::run:/old/x.py", NULL }, { NULL, "py::run:/ci/new/y.py" });
	/* One has not moved, and the other could be either. */
	MATCHES({ "py::f:/a/u.py", "py::f:/a/u.py" }, { "py::g:/a/u.py", NULL },
		{ NULL, "py::g:/b/u.py" }, { "py::h:/a/v.py", NULL }, { NULL, "py::h:/b/v.py" },
		{ NULL, "py::h:/c/v.py" });
}

UNIT(functions_are_followed_to_other_positions)
{
	/* One lands where its neighbour was. */
	MATCHES({ "JS:* v.js:4:9", "JS:* v.js:5:9" }, { "JS:* v.js:5:9", "JS:* v.js:6:9" });
	/* The same, and the neighbour is no longer sampled. */
	MATCHES({ "JS:*f v.js:1:9", "JS:*f v.js:2:9" }, { "JS:* v.js:4:9", "JS:* v.js:5:9" },
		{ "JS:* v.js:5:9", NULL });
	/* Several edits. */
	MATCHES({ "JS:*m v.js:4:3", "JS:*m v.js:14:3" }, { "JS:*m v.js:8:3", "JS:*m v.js:19:5" });
	/* No edit, and other samples. */
	MATCHES({ "JS:* v.js:4:9", NULL }, { "JS:* v.js:10:9", "JS:* v.js:10:9" },
		{ NULL, "JS:* v.js:20:9" });
	MATCHES({ "JS:* v.js:4:9", NULL }, { NULL, "JS:* v.js:20:31" });
	/* Minified. */
	MATCHES({ "JS:* v.js:1:90", "JS:* v.js:1:120" }, { "JS:* v.js:1:120", "JS:* v.js:1:150" });
}

/* Lines are put in at one place of a file that is mostly callbacks, and each side misses some. */
UNIT(a_random_edit_is_followed)
{
	for (uint64_t round = 1; round <= 50; round++) {
		char text[40][MATCH_SIDES][48];
		const char *rows[40][MATCH_SIDES];
		uint64_t seed = round, line = 0;
		uint64_t edit = random_below(&seed, 40), added = 1 + random_below(&seed, 9);

		for (uint64_t i = 0; i < 40; i++) {
			line += 1 + random_below(&seed, 20);
			for (int side = 0; side < MATCH_SIDES; side++) {
				(void)snprintf(text[i][side], sizeof(text[i][side]),
					       "JS:*%s /%s/v.js:%d:%d", i % 4 ? "" : "render",
					       side ? "new" : "old",
					       (int)(line + (side && i >= edit ? added : 0)),
					       (int)(1 + i % 23));
				rows[i][side] =
					side && !random_below(&seed, 8) ? NULL : text[i][side];
			}
		}
		assert_matches((const name_pair *)rows, 40);
	}
}

/* Names made of the pieces that the parsers look for, in any order. */
UNIT(any_name_matches_itself)
{
	static const char *const pieces[] = { "JS:",       "py::",
					      "*",         "o",
					      " ",         " /",
					      "/",         ":",
					      ":7",        "f",
					      ".",         ".cold",
					      ".1",        " [clone ",
					      "]",         "@",
					      "@A",        "$1",
					      "/0x",       "(",
					      "bpf_prog_", "0123456789abcdef",
					      "::h",       "99999999999999999999",
					      "\xff" };
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(match_done) struct matcher match = { &labels };
	uint64_t seed = 1;
	uint32_t ids[20000];

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		AUTO(buf_done) struct buf name = { 0 };

		for (uint64_t left = random_below(&seed, 8); left--;)
			buf_printf(&name, "%s", pieces[random_below(&seed, ARRAY_SIZE(pieces))]);
		ids[i] = label_of(&labels, buf_text(&name));
		assert_int_equal(match_add(&match, MATCH_BASE, ids[i]), 0);
		assert_int_equal(match_add(&match, MATCH_NOW, ids[i]), 0);
	}
	assert_int_equal(match_finish(&match), 0);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		if (match_find(&match, MATCH_BASE, ids[i]) != match_find(&match, MATCH_NOW, ids[i]))
			fail_msg("'%s' is not itself", label_at(&labels, ids[i])->name);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(suffixes_and_hashes_are_one_function),
		cmocka_unit_test(names_that_only_look_alike_stay_apart),
		cmocka_unit_test(tiers_are_one_function),
		cmocka_unit_test(the_jvms_generated_classes_lose_their_addresses),
		cmocka_unit_test(files_are_followed_to_other_folders),
		cmocka_unit_test(functions_are_followed_to_other_positions),
		cmocka_unit_test(a_random_edit_is_followed),
		cmocka_unit_test(any_name_matches_itself),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
