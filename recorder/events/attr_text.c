#include "recorder/events/attr_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char flag_names[] =
	"disabled inherit pinned exclusive exclude_user exclude_kernel exclude_hv exclude_idle "
	"mmap comm freq inherit_stat enable_on_exec task watermark precise_ip precise_ip mmap_data "
	"sample_id_all exclude_host exclude_guest exclude_callchain_kernel exclude_callchain_user "
	"mmap2 comm_exec use_clockid context_switch write_backward namespaces ksymbol bpf_event "
	"aux_output cgroup text_poke build_id inherit_thread remove_on_exec sigtrap "
	"defer_callchain defer_output";

struct unit_text attr_bit_name(const char *names, unsigned bit)
{
	struct unit_text name;

	for (unsigned i = 0; i < bit && *names; i++) {
		names += strcspn(names, " ");
		names += *names == ' ';
	}
	if (*names)
		snprintf(name.text, sizeof(name.text), "%.*s", (int)strcspn(names, " "), names);
	else
		snprintf(name.text, sizeof(name.text), "bit%u", bit);
	return name;
}

struct unit_text attr_flag_name(unsigned bit)
{
	return attr_bit_name(flag_names, bit);
}

static void add_field(struct buf *out, const char *name, uint64_t value, bool hexadecimal)
{
	if (value)
		buf_printf(out, hexadecimal ? " %s=%#" PRIx64 : " %s=%" PRIu64, name, value);
}

#define NUMBER(field) add_field(out, #field, (uint64_t)perf->field, false)
#define MASK(field) add_field(out, #field, perf->field, true)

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

	union attr flags = *attr;

	flags.perf.precise_ip = 0;
	for (unsigned bit = 0; bit < 64; bit++)
		if (flags.words[ATTR_FLAGS_WORD] >> bit & 1)
			buf_printf(out, " %s", attr_flag_name(bit).text);
}
