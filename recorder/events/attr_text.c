#include "recorder/events/attr_text.h"

#include <inttypes.h>

static void add_field(struct buf *out, const char *name, uint64_t value, bool hexadecimal)
{
	if (value)
		buf_printf(out, hexadecimal ? " %s=%#" PRIx64 : " %s=%" PRIu64, name, value);
}

#define NUMBER(field) add_field(out, #field, (uint64_t)perf->field, false)
#define MASK(field) add_field(out, #field, perf->field, true)
#define FLAG(field)                 \
	{                           \
#field, perf->field \
	}

static void add_flags(const struct perf_event_attr *perf, struct buf *out)
{
	const struct {
		const char *name;
		bool set;
	} flags[] = {
		FLAG(disabled),
		FLAG(inherit),
		FLAG(pinned),
		FLAG(exclusive),
		FLAG(exclude_user),
		FLAG(exclude_kernel),
		FLAG(exclude_hv),
		FLAG(exclude_idle),
		FLAG(mmap),
		FLAG(comm),
		FLAG(freq),
		FLAG(inherit_stat),
		FLAG(enable_on_exec),
		FLAG(task),
		FLAG(mmap_data),
		FLAG(sample_id_all),
		FLAG(exclude_host),
		FLAG(exclude_guest),
		FLAG(exclude_callchain_kernel),
		FLAG(exclude_callchain_user),
		FLAG(mmap2),
		FLAG(comm_exec),
		FLAG(use_clockid),
		FLAG(context_switch),
		FLAG(namespaces),
		FLAG(ksymbol),
		FLAG(bpf_event),
		FLAG(cgroup),
		FLAG(build_id),
	};

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].set)
			buf_printf(out, " %s", flags[i].name);
}

void attr_format(const union attr *attr, struct buf *out)
{
	const struct perf_event_attr *perf = &attr->perf;

	buf_printf(out, "type=%u config=%#llx", perf->type, perf->config);
	MASK(config1);
	MASK(config2);
	add_field(out, "config3", ATTR_CONFIG3(attr), true);
	NUMBER(size);
	add_field(out, perf->freq ? "sample_freq" : "sample_period", perf->sample_period, false);
	MASK(sample_type);
	MASK(read_format);
	NUMBER(precise_ip);
	MASK(bp_type);
	MASK(branch_sample_type);
	MASK(sample_regs_user);
	MASK(sample_regs_intr);
	NUMBER(sample_stack_user);
	NUMBER(sample_max_stack);
	NUMBER(clockid);
	add_flags(perf, out);
}
