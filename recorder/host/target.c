#include "recorder/host/target.h"

#include <limits.h>
#include <string.h>

#include "common/notice.h"
#include "common/units.h"
#include "recorder/host/proc.h"
#include "recorder/host/users.h"

static int choose_cpus(struct target *target, const char *list, struct error *err)
{
	AUTO(buf_done) struct buf online = { 0 };

	if (cpuset_parse(list, &target->cpus, err) < 0)
		return error_prefix(err, "-C");
	if (!cpuset_count(&target->cpus))
		return error_usage(err, "-C: the list of CPUs is empty");
	target->every_cpu = false;
	cpuset_for_each(cpu, &target->cpus) {
		if (cpuset_has(&target->online, cpu))
			continue;

		int rc = error_usage(err, "-C: CPU %d is not online", cpu);

		cpuset_format(&target->online, &online);
		error_hint(err, "the online CPUs are %s", buf_text(&online));
		return rc;
	}
	return 0;
}

static int choose_task(struct target *target, const char *word, bool whole, struct error *err)
{
	const char *kind = whole ? "process" : "thread";
	struct thread_owner owner;
	uint64_t id;

	if (parse_number(word, &id, err) < 0 || !id || id > INT_MAX)
		return error_usage(err, "-%c: '%s' is not a %s id", kind[0], word, kind);

	int rc = thread_owner((pid_t)id, &owner);

	if (rc == -ESRCH)
		return error_plain(err, ESRCH, "there is no %s %s", kind, word);
	if (rc < 0)
		return error_set(err, -rc, "cannot look at %s %s", kind, word);
	if (owner.pid == getpid())
		return error_usage(err, "-%c: %s is lrec itself", kind[0], word);
	if (thread_list_add(&target->chosen, owner.pid, whole ? 0 : (pid_t)id) < 0)
		return error_no_memory(err);
	return 0;
}

static int choose_tasks(struct target *target, const char *list, bool whole, struct error *err)
{
	if (!list)
		return 0;

	AUTO_FREE char *copy = strdup(list);

	if (!copy)
		return error_no_memory(err);
	for (char *rest = copy; rest;)
		TRY(choose_task(target, strsep(&rest, ","), whole, err));
	return 0;
}

static int choose_user(struct target *target, const char *name, struct error *err)
{
	if (user_parse(name, &target->user, err) < 0)
		return error_prefix(err, "-u");
	target->by_user = true;
	return 0;
}

/* Scripts written for perf rely on which target wins, so a clash is a note and no error. */
static void say_override(const char *winner, const char *loser, bool clash)
{
	if (clash)
		notice("%s overrides %s", winner, loser);
}

static int resolve_tasks(const struct target_options *options, struct target *target,
			 struct error *err)
{
	const char *winner = options->pids ? "-p" : options->tids ? "-t" : "-u";

	if (proc_is_foreign()) {
		int rc = error_plain(err, ENOENT,
				     "%s needs /proc, which is that of another pid namespace",
				     winner);

		error_hint(err, "mount this one's, as unshare --mount-proc does");
		return rc;
	}
	if (access("/proc/self", F_OK) < 0 && errno == ENOENT)
		return error_plain(err, ENOENT, "%s needs /proc, which is not mounted", winner);
	target->kind = TARGET_TASKS;
	say_override(winner, "-a", options->all_cpus);
	say_override(winner, "-C", options->cpus);
	if (!options->pids && !options->tids)
		return choose_user(target, options->user, err);
	say_override(winner, "-u", options->user);
	TRY(choose_tasks(target, options->pids, true, err));
	return choose_tasks(target, options->tids, false, err);
}

static int resolve(const struct target_options *options, bool has_command, struct target *target,
		   struct error *err)
{
	TRY(cpuset_online(&target->online, err));
	target->cpus = target->online;
	target->every_cpu = true;
	if (options->pids || options->tids || options->user) {
		TRY(resolve_tasks(options, target, err));
	} else if (options->all_cpus || options->cpus || !has_command) {
		target->kind = TARGET_CPUS;
		say_override(options->cpus ? "-C" : "-a", "--per-thread", options->per_thread);
		if (options->cpus)
			TRY(choose_cpus(target, options->cpus, err));
	}
	target->per_thread = options->per_thread && target->kind != TARGET_CPUS;
	if (target->per_thread)
		say_override("--per-thread", "--inherit", options->no_inherit == CHOICE_NO);
	else if (options->no_inherit == CHOICE_DEFAULT)
		target->inherit = !options->tids;
	else
		target->inherit = options->no_inherit == CHOICE_NO;
	return 0;
}

int target_resolve(const struct target_options *options, bool has_command, struct target *ret,
		   struct error *err)
{
	struct target target = { .kind = TARGET_COMMAND };
	int rc = resolve(options, has_command, &target, err);

	if (rc < 0)
		target_done(&target);
	else
		*ret = target;
	return rc;
}

void target_done(struct target *target)
{
	thread_list_done(&target->chosen);
	free(TAKE(target->pids));
	target->pid_count = target->pid_capacity = 0;
}

int target_list_threads(const struct target *target, struct thread_list *out, struct error *err)
{
	int rc = target->by_user ? thread_list_add_user(out, target->user) : 0;

	for (size_t i = 0; i < target->chosen.count && (rc == 0 || rc == -ESRCH); i++) {
		struct thread_id chosen = target->chosen.items[i];

		rc = chosen.tid ? thread_list_add(out, chosen.pid, chosen.tid)
				: thread_list_add_process(out, chosen.pid);
	}
	return rc < 0 && rc != -ESRCH ? error_set(err, -rc, "cannot list the threads to record")
				      : 0;
}
