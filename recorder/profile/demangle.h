/* recorder/profile/demangle.h: C++ and Rust names as their source has them. */
#pragma once
#include "common/buf.h"

/* Appends the name, demangled if it can be. Returns false for a mangled name in a build that has
 * no demangler. */
bool demangle(struct buf *out, const char *name);
