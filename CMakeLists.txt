cmake_minimum_required(VERSION 3.16)
project(lrec VERSION 0.1.0 LANGUAGES C
	DESCRIPTION "A low-overhead Linux recorder that writes perf.data")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
option(BUILD_TESTING "Build the tests (needs cmocka)" ON)
option(LREC_WERROR "Treat compiler warnings as errors" OFF)
option(LREC_STATIC "Link one binary that needs no library, not even the C library" OFF)
option(LREC_LIBDW "Unwind stacks with libdw" ON)
option(LREC_LIBPFM "Take vendor event names from libpfm4, if it is found" ON)
option(LREC_DEMANGLE "Demangle C++ and Rust names with libiberty, if it is found" ON)
option(LREC_PERF_LINK "Install a link named perf, in a folder of lrec's own" OFF)
set(LREC_SANITIZE "" CACHE STRING "A list for -fsanitize, such as address,undefined")

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
# Records are read in place, through whichever structure their type calls for.
add_compile_options(-fno-strict-aliasing -Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla
	-Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings -Wno-missing-field-initializers)
if(LREC_WERROR)
	add_compile_options(-Werror)
endif()
if(LREC_SANITIZE)
	add_compile_options(-fsanitize=${LREC_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer)
	add_link_options(-fsanitize=${LREC_SANITIZE})
endif()
if(CMAKE_EXE_LINKER_FLAGS MATCHES "(^| )-static(-pie)?( |$)")
	set(LREC_STATIC ON)
endif()
if(LREC_STATIC)
	add_compile_definitions(LREC_STATIC)
endif()

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Makes the target PkgConfig::NAME. A static library needs its own dependencies named too.
macro(lrec_require name module)
	pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${module})
	if(LREC_STATIC)
		set_property(TARGET PkgConfig::${name}
			PROPERTY INTERFACE_LINK_LIBRARIES ${${name}_STATIC_LDFLAGS})
	endif()
endmacro()

# Makes FOLDER the library lrec_NAME, after its last part. It can include its own headers and those
# of the libraries that follow, which are the level below, and no others: each library's include
# path is a folder that holds only a link to its own.
function(lrec_folder folder)
	get_filename_component(name ${folder} NAME)
	if(folder MATCHES "/commands/")
		set(name ${name}_command)
	endif()
	set(view ${PROJECT_BINARY_DIR}/include/${name})
	get_filename_component(parent ${view}/${folder} DIRECTORY)
	file(MAKE_DIRECTORY ${parent})
	file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
	file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c)
	add_library(lrec_${name} STATIC ${sources})
	target_include_directories(lrec_${name} PUBLIC ${view})
	target_link_libraries(lrec_${name} PUBLIC ${ARGN})
	set(LREC_FOLDER lrec_${name} PARENT_SCOPE)
endfunction()

add_subdirectory(common)
add_subdirectory(writer)
add_subdirectory(recorder)
add_subdirectory(scripts/packaging packaging)
if(BUILD_TESTING)
	enable_testing()
	add_subdirectory(tests)
endif()
