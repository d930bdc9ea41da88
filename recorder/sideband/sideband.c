#include "recorder/sideband/sideband.h"

#include "common/units.h"
#include "recorder/cli/say.h"
#include "recorder/sideband/filter.h"
#include "recorder/sideband/synth.h"

struct sideband {
	struct sideband_setup setup;
	unsigned written;
	struct filter filter;
	struct stage *first;
	uint64_t unreadable;
};

unsigned sideband_kinds_asked(const struct sideband_options *options)
{
	return sideband_kinds_written(options);
}

static void say_cost(unsigned written)
{
	static const char *const costs[SIDEBAND_ALL + 1] = {
		[0] = "no sideband: samples will have no process names or user-space symbols",
		[SIDEBAND_TASK] = "no mmap or comm sideband: samples will have no process names "
				  "or user-space symbols",
		[SIDEBAND_COMM] = "no mmap or task sideband: samples will have no user-space "
				  "symbols, and new threads and forked children no names",
		[SIDEBAND_COMM | SIDEBAND_TASK] =
			"no mmap sideband: samples will have no user-space symbols",
		[SIDEBAND_MMAP] = "no comm or task sideband: samples will have no process names, "
				  "and forked children no symbols until they exec",
		[SIDEBAND_MMAP | SIDEBAND_TASK] =
			"no comm sideband: samples will have no process names",
		[SIDEBAND_MMAP | SIDEBAND_COMM] =
			"no task sideband: new threads will have no names, and forked children "
			"no names or symbols until they exec",
	};

	if (costs[written])
		say("%s", costs[written]);
}

int sideband_new(const struct sideband_setup *setup, struct stage *next, struct sideband **ret,
		 struct error *err)
{
	struct sideband *sideband = calloc(1, sizeof(*sideband));

	if (!sideband)
		return error_no_memory(err);
	sideband->setup = *setup;
	sideband->written = sideband_kinds_written(setup->options);
	filter_init(&sideband->filter, sideband->written, next);
	sideband->first = &sideband->filter.stage;
	say_cost(sideband->written);
	*ret = sideband;
	return 0;
}

void sideband_free(struct sideband *sideband)
{
	free(sideband);
}

struct stage *sideband_stage(struct sideband *sideband)
{
	return sideband->first;
}

int sideband_start(struct sideband *sideband, struct error *err)
{
	const struct schema *schema = sideband->setup.schema;
	const struct target *target = sideband->setup.target;
	AUTO(synth_done)
	struct synth synth = { schema->events[0], sideband->first, sideband->written };
	struct perf_event_header finished = { RECORD_FINISHED_INIT, 0, sizeof(finished) };
	bool kernel = false;

	for (size_t i = 0; i < schema->count; i++) {
		const struct schema_event *event = schema->events[i];

		kernel |= !event->attr.perf.exclude_kernel && !schema_event_is_dummy(event);
		synth.data_mappings |= event->attr.perf.mmap_data;
	}
	if (kernel) {
		struct kernel_text text = kernel_text_find();

		if (!text.start)
			say("kernel addresses are hidden, so kernel symbols may not resolve: that "
			    "takes CAP_SYSLOG, and kernel.kptr_restrict below 2");
		synth_kernel_text(&synth, &text);
	}
	if (kernel && (sideband->written & SIDEBAND_MMAP)) {
		synth_modules(&synth);
		synth_bpf_symbols(&synth);
	}
	if (target->kind == TARGET_COMMAND)
		synth_comm(&synth, target->command, target->command, "perf-exec");
	else if (synth.kinds && target->kind == TARGET_CPUS)
		TRY(synth_all_processes(&synth, err));
	for (size_t i = 0; synth.kinds && i < target->pid_count; i++)
		synth_process(&synth, target->pids[i]);
	buf_add(&synth.out, &finished, sizeof(finished));
	sideband->unreadable = synth.unreadable;
	return synth_flush(&synth, 0, err);
}

void sideband_lost(struct sideband *sideband UNUSED)
{
}

bool sideband_features(struct sideband *sideband UNUSED, struct features *features UNUSED)
{
	return false;
}

bool sideband_is_pruned(const struct sideband *sideband UNUSED)
{
	return false;
}

void sideband_report(const struct sideband *sideband)
{
	if (sideband->unreadable)
		say("%s running processes could not be read, so their samples lack symbols: that "
		    "takes CAP_SYS_PTRACE",
		    format_count(sideband->unreadable).text);
}

json_t *sideband_summary(const struct sideband *sideband)
{
	return json_pack("{so}", "unreadable_processes", json_count(sideband->unreadable));
}
