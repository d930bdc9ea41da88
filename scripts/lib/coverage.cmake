# Included by scripts/coverage, to build for gcov.
add_compile_options(--coverage -fprofile-update=atomic)
add_link_options(--coverage)

# lrec ends by the signal that stopped it, and gcov writes its counts only at an exit.
file(CONFIGURE OUTPUT coverage_raise.c CONTENT [[
void __gcov_dump(void);
int __real_raise(int number);

int __wrap_raise(int number)
{
	__gcov_dump();
	return __real_raise(number);
}
]])
cmake_language(DEFER CALL target_sources lrec PRIVATE ${PROJECT_BINARY_DIR}/coverage_raise.c)
cmake_language(DEFER CALL target_link_options lrec PRIVATE LINKER:--wrap=raise)
