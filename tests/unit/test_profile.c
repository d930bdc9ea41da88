/* Symbol tables, demangling, and Total and Self against a plain count. */
#include <string.h>

#include "recorder/profile/demangle.h"
#include "recorder/profile/rows.h"
#include "recorder/profile/short_name.h"
#include "recorder/profile/tree.h"
#include "recorder/symbols/symbols.h"
#include "unit.h"

#define FUNCTIONS 12

UNIT(symbols_have_ends_and_one_name)
{
	AUTO(symbols_done) struct symbols table = { 0 };

	symbols_add(&table, (struct symbol){ 300, 1000, .open_ended = true }, "assembly");
	symbols_add(&table, (struct symbol){ 100, 50, 2 }, "best");
	symbols_add(&table, (struct symbol){ 100, 50, 1 }, "alias");
	symbols_add(&table, (struct symbol){ 120, 1000, .open_ended = true }, "inner_label");
	symbols_add(&table, (struct symbol){ 400, 10 }, "");
	symbols_add(&table, (struct symbol){ 350, 1000, .open_ended = true }, "next_label");
	symbols_sort(&table);
	assert_null(symbols_find(&table, 99));
	assert_string_equal(symbols_find(&table, 100), "best");
	assert_string_equal(symbols_find(&table, 149), "best");
	assert_null(symbols_find(&table, 150));
	assert_string_equal(symbols_find_caller(&table, 150), "best");
	assert_string_equal(symbols_find_caller(&table, 300), "assembly");
	assert_string_equal(symbols_find_caller(&table, 350), "next_label");
	assert_string_equal(symbols_find(&table, 349), "assembly");
	assert_null(symbols_find(&table, 400));
	assert_null(symbols_find(&table, UINT64_MAX));
}

UNIT(a_function_with_no_symbol_does_not_call_from_its_neighbour)
{
	AUTO(symbols_done) struct symbols table = { 0 };

	symbols_add(&table, (struct symbol){ 100, 59 }, "first");
	symbols_add(&table, (struct symbol){ 160, 9 }, "restorer");
	symbols_add(&table, (struct symbol){ 400, 10 }, "exported");
	symbols_sort(&table);
	assert_string_equal(symbols_find_caller(&table, 160), "restorer");
	assert_null(symbols_find_caller(&table, 400));
	assert_null(symbols_find_caller(&table, 100));
}

static void assert_demangles(const char *name, const char *expected)
{
	AUTO(buf_done) struct buf out = { 0 };

	assert_true(demangle(&out, name));
	assert_string_equal(buf_text(&out), expected);
}

UNIT(cpp_and_rust_are_demangled)
{
#ifndef LREC_HAVE_LIBIBERTY
	print_message("built without libiberty\n");
	skip();
#endif
	assert_demangles("_ZN3app5parseEPKci", "app::parse(char const*, int)");
	assert_demangles("_Z3maxIiET_S0_S0_", "max<int>(int, int)");
	assert_demangles("_Znwm@plt", "operator new(unsigned long)@plt");
	assert_demangles("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write");
	assert_demangles("_RNvNtCs1234_3app4json5parse", "app::json::parse");
	assert_demangles("_Zebra", "_Zebra");
	assert_demangles("main", "main");
}

/* Each parameter is a pair of the one before. */
UNIT(a_name_that_would_explode_stays_mangled)
{
	AUTO(buf_done) struct buf name = { 0 };
	AUTO(buf_done) struct buf out = { 0 };

	buf_printf(&name, "_Z1f1PIiiE");
	for (const char *digit = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"; *digit; digit++)
		buf_printf(&name, "S_IS%c_S%c_E", *digit, *digit);
	demangle(&out, buf_text(&name));
	assert_string_equal(buf_text(&out), buf_text(&name));
}

UNIT(short_names_keep_what_names_the_function)
{
	static const char *const cases[][2] = {
		{ "std::__cxx11::basic_string<char, std::char_traits<char> >::append(char const*)",
		  "std::basic_string::append" },
		{ "app::Map<int, void (*)(int)>::at[abi:cxx11](int) const & [clone .cold]",
		  "app::Map::at [clone .cold]" },
		{ "(anonymous namespace)::run(int) (inlined)",
		  "(anonymous namespace)::run (inlined)" },
		{ "f(int)::{lambda(int)#1}::operator()(int) const", "f::{lambda#1}::operator()" },
		{ "std::operator<< <std::char_traits<char> >(std::ostream&, char)",
		  "std::operator<<" },
		{ "A<B<int> >::operator<(A const&)", "A::operator<" },
		{ "A::operator>>(int&)", "A::operator>>" },
		{ "A::operator*() const", "A::operator*" },
		{ "A::operator[](int)", "A::operator[]" },
		{ "A<int>::operator->()", "A::operator->" },
		{ "operator new(unsigned long)@plt", "operator new@plt" },
		{ "start@@GLIBC_2.34", "start" },
		{ "sleep@GLIBC_2.2.5 (inlined)", "sleep (inlined)" },
		{ "f<((1)>(2))>(int)", "f" },
		{ "<alloc::vec::Vec<T,A> as core::ops::Drop>::drop",
		  "<alloc::vec::Vec as core::ops::Drop>::drop" },
		{ "app::call::<fn(u8) -> u8>::{closure#0}", "app::call::{closure#0}" },
		{ "core::slice::<impl [T]>::sort", "core::slice::<impl [T]>::sort" },
		{ "main.(*Server).run", "main.(*Server).run" },
		{ "main.(*List[go.shape.[]int]).Push", "main.(*List).Push" },
		{ "main.Sum[...].func1", "main.Sum.func1" },
		{ "void app.Main.<init>(java.lang.String)", "void app.Main.<init>" },
		{ "py::<module>:/srv/app/main.py", "py::<module>:main.py" },
		{ "JS:*f /srv/my app/v.js:4:14", "JS:*f v.js:4:14" },
		{ "JS:~ node:internal/timers:1:2", "JS:~ node:internal/timers:1:2" },
		{ "half<open(int)", "half<open(int)" },
		{ "", "" },
	};
	AUTO(buf_done) struct buf out = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(short_name(&out, cases[i][0], NAME_SHORT), cases[i][1]);
	assert_string_equal(short_name(&out, "A<B<int> >::f(C<int>)", NAME_WITH_PARAMETERS),
			    "A::f(C)");
	assert_string_equal(short_name(&out, "A<B<int>, int>::f()", NAME_WITH_ARGUMENTS),
			    "A<B, int>::f()");
}

static void add_random_stack(struct profile_event *event, struct stack *stack, uint64_t *seed,
			     struct weights expected[FUNCTIONS])
{
	bool present[FUNCTIONS] = { 0 };

	stack->weight = 1 + random_below(seed, 1000);
	stack->samples = 1;
	stack->depth = 1 + (uint32_t)random_below(seed, 6);
	for (size_t i = 0; i < stack->depth; i++) {
		stack->frames[i] = (uint32_t)random_below(seed, FUNCTIONS);
		present[stack->frames[i]] = true;
	}
	expected[stack->frames[0]].self += stack->weight;
	for (size_t i = 0; i < FUNCTIONS; i++)
		if (present[i])
			weights_add_total(&expected[i], stack);
	assert_int_equal(profile_count(event, stack), 0);
}

/* Each node's children lie side by side, and with its Self they fill it. */
static void assert_adds_up(const struct tree *tree)
{
	AUTO_FREE uint64_t *sums = calloc(tree->count, sizeof(*sums));

	for (size_t i = 1; i < tree->count; i++) {
		assert_int_equal(tree->nodes[i].offset, sums[tree->nodes[i].parent]);
		sums[tree->nodes[i].parent] += tree->nodes[i].now.total;
	}
	for (size_t i = 0; i < tree->count; i++)
		assert_int_equal(sums[i] + tree->nodes[i].now.self, tree->nodes[i].now.total);
}

/* A tree that leaves out light nodes has all the others, where they were. */
static void assert_prunes(const struct tree *whole, const struct event_pair *pair)
{
	AUTO(tree_done) struct tree tree = { .least = 1.0 / 256 };
	size_t at = 0;

	assert_int_equal(tree_make(&tree, pair, (struct path_shape){ .with_comm = true }), 0);
	for (const struct node *node = whole->nodes; node < whole->nodes + whole->count; node++) {
		if (node->now.total * 256 < pair->now->weight)
			continue;
		assert_ptr_equal(tree.nodes[at].title, node->title);
		assert_int_equal(tree.nodes[at].offset, node->offset);
		assert_memory_equal(&tree.nodes[at++].now, &node->now, sizeof(node->now));
	}
	assert_int_equal(at, tree.count);
	assert_in_range(at, FUNCTIONS, whole->count / 2);
	assert_int_equal(tree.count + tree.omitted, whole->count);
}

UNIT(random_stacks_add_up)
{
	AUTO(labels_done) struct labels labels = { 0 };
	AUTO(profile_done) struct profile profile = { &labels };
	AUTO(rows_done) struct rows rows = { 0 };
	AUTO(tree_done) struct tree tree = { 0 };
	AUTO_FREE struct stack *stack = stack_new();
	struct profile_event *event = profile_add_event(&profile, "event");
	struct event_pair pair = { &labels, event };
	struct weights expected[FUNCTIONS] = { 0 };
	uint64_t seed = 1;

	for (int i = 0; i < FUNCTIONS; i++)
		assert_int_equal(
			labels_add(&labels, (struct label){ (char[]){ (char)('a' + i), 0 } }), i);
	for (int i = 0; i < 5000; i++)
		add_random_stack(event, stack, &seed, expected);
	assert_in_range(event->stacks.count, 1000, 4000);
	assert_int_equal(rows_make(&rows, &pair, BY_SYMBOL, ORDER_SELF), 0);
	assert_int_equal(rows.count, FUNCTIONS);
	for (size_t i = 0; i < rows.count; i++) {
		assert_memory_equal(&rows.items[i].now, &expected[rows.items[i].label->id],
				    sizeof(*expected));
		assert_true(!i || rows.items[i - 1].now.self >= rows.items[i].now.self);
	}
	assert_int_equal(tree_make(&tree, &pair, (struct path_shape){ .with_comm = true }), 0);
	assert_int_equal(tree.nodes[0].now.total, event->weight);
	assert_adds_up(&tree);
	assert_prunes(&tree, &pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(symbols_have_ends_and_one_name),
		cmocka_unit_test(a_function_with_no_symbol_does_not_call_from_its_neighbour),
		cmocka_unit_test(cpp_and_rust_are_demangled),
		cmocka_unit_test(a_name_that_would_explode_stays_mangled),
		cmocka_unit_test(short_names_keep_what_names_the_function),
		cmocka_unit_test(random_stacks_add_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
