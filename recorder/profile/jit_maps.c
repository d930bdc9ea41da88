#include "recorder/profile/jit_maps.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>

#include "common/shortage.h"
#include "recorder/profile/waits.h"

#define MAP_SIZE_MAX (2 * GIB)
#define CLOCK_SLACK (2 * NS_PER_SEC)
#define MADE_LATER_MAX (3600 * NS_PER_SEC) /* a JVM writes its map when asked, or as it ends */

struct local_map {
	struct jit_map map;
	int rc; /* of reading it */
};

/* The map in lrec's own /tmp, and that of whichever process has the pid now. */
struct maps_of_pid {
	struct local_map here, running;
	uint64_t capture, born_at; /* that `chosen` is for */
	const struct code_list *chosen;
};

static uint64_t booted_at(void)
{
	return clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_BOOTTIME);
}

void jit_maps_begin(struct jit_maps *maps, struct profile *profile, const struct features *features,
		    uint64_t written_at)
{
	const char *host = features_string(features, FEATURE_HOSTNAME);
	const void *clock_body =
		features_body(features, FEATURE_CLOCK_DATA, sizeof(struct clock_feature));
	struct clock_feature clock;
	uint64_t times[2] = { 0 };
	const void *times_body = features_body(features, FEATURE_SAMPLE_TIME, sizeof(times));
	struct utsname own;

	maps->profile = profile;
	maps->capture++;
	maps->host = host && uname(&own) == 0 && strcmp(host, own.nodename) != 0 ? host : NULL;
	maps->ended_at = written_at ?: clock_ns(CLOCK_REALTIME);
	if (times_body)
		memcpy(times, times_body, sizeof(times));
	if (time_is_made_up(times[1]))
		times[1] = 0;
	/* The default clock counts from about the boot, but drifts. The file's time is late if it
	 * is a copy. */
	maps->began_at = MIN(booted_at(), maps->ended_at - MIN(times[1], maps->ended_at));
	if (!clock_body)
		return;
	memcpy(&clock, clock_body, sizeof(clock));
	maps->began_at = clock.wall_ns - clock.clock_ns;
	if (times[1])
		maps->ended_at = maps->began_at + times[1] + CLOCK_SLACK;
}

static void read_map(struct jit_maps *maps, struct local_map *local, int located)
{
	local->rc = located < 0 ? -ENOENT : jit_map_update(&local->map, MAP_SIZE_MAX);
	if (!local->rc)
		local->rc = jit_map_finish(&local->map);
	fd_close(&local->map.fd);
	fd_close(&local->map.folder);
	shortage_note(local->rc);
	maps->failed |= local->rc == -ENOMEM;
}

static struct maps_of_pid *find(struct jit_maps *maps, uint32_t pid)
{
	struct maps_of_pid *found = hashmap_get(&maps->by_pid, pid);

	if (found)
		return found;
	found = malloc(sizeof(*found));
	if (!found || hashmap_put(&maps->by_pid, pid, found) < 0) {
		free(found);
		maps->failed = true;
		return NULL;
	}
	*found = (struct maps_of_pid){ { JIT_MAP_INIT }, { JIT_MAP_INIT } };

	int located = jit_map_locate(&found->running.map, pid);

	read_map(maps, &found->running, found->running.map.contained ? located : -ENOENT);
	read_map(maps, &found->here, jit_map_locate_here(&found->here.map, pid));
	return found;
}

/* Why the map in /tmp cannot be the process's, or NULL. */
static const char *find_misfit(const struct jit_maps *maps, const struct maps_of_pid *found,
			       uint64_t born_at)
{
	const struct jit_map *map = &found->here.map;
	uint64_t holder = found->running.map.started_at;
	bool still_runs = holder && holder <= maps->ended_at;

	if (maps->ended_at < booted_at() && map->written_at > booted_at())
		return "the capture is from before this boot";
	if (map->written_at + CLOCK_SLACK < MAX(maps->began_at + born_at, still_runs ? holder : 0))
		return jit_map_refusal(-ESTALE);
	if (!still_runs && ((holder && map->written_at + CLOCK_SLACK >= holder) ||
			    map->created_at > maps->ended_at + MADE_LATER_MAX))
		return "it is that of a later process";
	return NULL;
}

static const struct code_list *choose(struct jit_maps *maps, const struct maps_of_pid *found,
				      uint32_t pid, uint64_t born_at)
{
	static const struct code_list unused;
	const struct jit_map *running = &found->running.map;
	bool contained = !maps->host && running->contained && running->started_at <= maps->ended_at;
	const struct local_map *local = contained ? &found->running : &found->here;
	const char *misfit = contained || local->rc ? NULL : find_misfit(maps, found, born_at);
	const char *where = contained ? " in its container" : "";

	pid = contained ? running->inner_pid : pid;
	if (local->rc == -ENOENT)
		return NULL;
	if (maps->host)
		profile_warn(maps->profile,
			     "/tmp/perf-%" PRIu32 ".map is not used, since the capture is from the "
			     "host %s; record with --embed-symbols",
			     pid, maps->host);
	else if (local->rc || misfit)
		profile_warn(maps->profile, "/tmp/perf-%" PRIu32 ".map%s is not %s, since %s", pid,
			     where, misfit ? "used" : "read", misfit ?: jit_map_refusal(local->rc));
	if (maps->host || local->rc || misfit)
		return &unused;
	if (local->map.bad_lines)
		profile_warn(maps->profile,
			     "line %zu of /tmp/perf-%" PRIu32
			     ".map%s is not START SIZE NAME, in hexadecimal and UTF-8; such lines "
			     "are left out (%zu in all)",
			     local->map.first_bad_line, pid, where, local->map.bad_lines);
	return &local->map.code;
}

const struct code_list *jit_maps_get(struct jit_maps *maps, uint32_t pid, uint64_t born_at)
{
	struct maps_of_pid *found = find(maps, pid);

	if (found && (found->capture != maps->capture || found->born_at != born_at)) {
		found->capture = maps->capture;
		found->born_at = born_at;
		found->chosen = choose(maps, found, pid, born_at);
	}
	return found ? found->chosen : NULL;
}

void jit_maps_done(struct jit_maps *maps)
{
	hashmap_for_each(slot, &maps->by_pid) {
		struct maps_of_pid *found = slot->value;

		jit_map_done(&found->here.map);
		jit_map_done(&found->running.map);
		free(found);
	}
	hashmap_done(&maps->by_pid);
}
