#include "recorder/host/target.h"
#include "recorder/options/groups.h"

#define FIELD(member) offsetof(struct target_options, member)

static const struct option_spec specs[] = {
	{ 'a', "all-cpus", NULL, option_flag, FIELD(all_cpus),
	  "record everything on every CPU; the default without a command" },
	{ 'C', "cpu", "LIST", option_text, FIELD(cpus),
	  "record everything on these CPUs, such as 0,2-3" },
	{ 'p', "pid", "LIST", option_text, FIELD(pids), "record these running processes" },
	{ 't', "tid", "LIST", option_text, FIELD(tids),
	  "record these running threads; implies -i" },
	{ 'u', "uid", "USER", option_text, FIELD(user), "record this user's running processes" },
	{ 0, "per-thread", NULL, option_flag, FIELD(per_thread),
	  "use a ring for each thread, not for each CPU; implies -i" },
	{ 'i', "no-inherit", NULL, option_choice, FIELD(no_inherit),
	  "do not follow new threads and child processes" },
};

const struct option_group target_option_group = { "What to record", specs, ARRAY_SIZE(specs) };
