/* The options that add fields to samples, and records beside them. */

#include "common/units.h"
#include "recorder/events/bit_names.h"
#include "recorder/events/event_options.h"
#include "recorder/options/groups.h"

#define FIELD(member) offsetof(struct event_options, member)

static int take_branches(void *field, const struct option_use *use, struct error *err)
{
	uint64_t *branches = field;

	if (use->negated) {
		*branches = 0;
		return 0;
	}
	if (*branches)
		return error_usage(err, "give -b or -j only once, with all the kinds in one list");
	return branches_parse(use->text ?: "any", branches, err);
}

static int take_registers(void *field, const struct option_use *use, struct error *err)
{
	uint64_t *mask = field;

	if (use->text)
		return registers_parse(use->text, mask, err);
	*mask = use->negated ? 0 : REGISTERS_ALL;
	return 0;
}

static int take_thresh(void *field, const struct option_use *use, struct error *err)
{
	uint64_t ms = 0;

	if (!use->negated)
		TRY(parse_number(use->text, &ms, err));
	*(struct off_cpu_thresh *)field =
		(struct off_cpu_thresh){ !use->negated,
					 MIN(ms, UINT64_MAX / NS_PER_MS) * NS_PER_MS };
	return 0;
}

static const struct option_spec specs[] = {
	{ 'b', "branch-any", NULL, take_branches, FIELD(branches), "the latest branches taken",
	  OPTION_NEGATABLE },
	{ 'j', "branch-filter", "LIST", take_branches, FIELD(branches),
	  "the latest branches of some kinds, such as any_call,u", OPTION_NEGATABLE },
	{ 'd', "data", NULL, option_flag, FIELD(data), "the data's address and source" },
	{ 0, "phys-data", NULL, option_flag, FIELD(phys_data), "the data's physical address" },
	{ 0, "data-page-size", NULL, option_flag, FIELD(data_page_size),
	  "the size of the data's page" },
	{ 0, "code-page-size", NULL, option_flag, FIELD(code_page_size),
	  "the size of the code's page" },
	{ 0, "sample-cpu", NULL, option_flag, FIELD(sample_cpu),
	  "the CPU (default with -a and -C)" },
	{ 0, "sample-identifier", NULL, option_flag, FIELD(sample_identifier),
	  "the event's id (default with several events)" },
	{ 'T', "timestamp", NULL, option_choice, FIELD(timestamp),
	  "the time (default, except with --per-thread)" },
	{ 'P', "period", NULL, option_choice, FIELD(period_field), "the period (default with -F)" },
	{ 'R', "raw-samples", NULL, option_flag, FIELD(raw), "the event's raw data, time and CPU" },
	{ 'W', "weight", NULL, option_flag, FIELD(weight),
	  "the cost that the hardware reports, such as a latency" },
	{ 0, "transaction", NULL, option_flag, FIELD(transaction),
	  "why a memory transaction ended" },
	{ 'I', "intr-regs", "[LIST]", take_registers, FIELD(intr_regs),
	  "the registers at the interrupt (default: all; '?' lists them)", OPTION_NEGATABLE },
	{ 0, "user-regs", "[LIST]", take_registers, FIELD(user_regs),
	  "the registers in user space, likewise", OPTION_NEGATABLE },
	{ 0, "running-time", NULL, option_flag, FIELD(running_time),
	  "with :S, how long each event was enabled and counting" },
	{ 's', "stat", NULL, option_flag, FIELD(stat),
	  "a record of each thread's counts at its exit" },
	{ 0, "switch-events", NULL, option_flag, FIELD(switch_events),
	  "a record of each context switch" },
	{ 0, "latency", NULL, option_flag, FIELD(latency),
	  "the same, for perf report --latency; not with -a" },
	{ 0, "off-cpu", NULL, option_flag, FIELD(off_cpu.on),
	  "where threads wait, and for how long; implies -g" },
	{ 0, "off-cpu-thresh", "MS", take_thresh, FIELD(off_cpu.thresh),
	  "write waits this long one by one, and sum shorter ones (default: 500)",
	  OPTION_NEGATABLE },
	{ 0, "off-cpu-kernel", NULL, option_flag, FIELD(off_cpu.kernel),
	  "the kernel's frames of each wait too" },
	{ 0, "namespaces", NULL, option_flag, FIELD(namespaces),
	  "records of the tasks' namespaces" },
	{ 0, "all-cgroups", NULL, option_flag, FIELD(all_cgroups),
	  "each sample's cgroup, and records of their names" },
	{ 0, "no-bpf-event", NULL, option_flag, FIELD(no_bpf_event),
	  "no records of BPF programs that are loaded" },
	{ 0, "buildid-mmap", NULL, option_choice, FIELD(buildid_mmap),
	  "have the kernel put build ids in mapping records (default: where that is safe)" },
};

const struct option_group field_option_group = { "What else to record", specs, ARRAY_SIZE(specs) };
