#include "recorder/stacks/runtimes.h"

#include <string.h>

#define PYTHON_MINOR_FIRST 12

const struct runtime runtime_java = { "Java",
				      "-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
				      "-XX:+PreserveFramePointer" };
const struct runtime runtime_node = { "Node",
				      "--perf-basic-prof --interpreted-frames-native-stack" };
const struct runtime runtime_python = { "Python", "-X perf", .interprets = true };

/* What follows `prefix` in `text`, or NULL. */
static const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* A version may follow the name, or " (deleted)". */
static bool is_named(const char *file, const char *name)
{
	const char *rest = after(file, name);

	return rest && strchr(". ", *rest);
}

const struct runtime *runtime_of_file(const char *path)
{
	const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
	const char *minor = after(after(file, "lib") ?: file, "python3.");

	if (minor)
		return strtol(minor, NULL, 10) >= PYTHON_MINOR_FIRST ? &runtime_python : NULL;
	if (is_named(file, "libjvm.so"))
		return &runtime_java;
	if (is_named(file, "node") || is_named(file, "nodejs") || is_named(file, "libnode.so"))
		return &runtime_node;
	return NULL;
}

const struct runtime *runtime_of_space(const struct space *space)
{
	space_for_each(mapping, space) {
		const struct runtime *runtime = runtime_of_file(mapping->file->path);

		if (runtime)
			return runtime;
	}
	return NULL;
}
