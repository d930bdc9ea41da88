#include "recorder/embed/kernel_names.h"

#include <fcntl.h>

#include "recorder/host/privilege.h"
#include "recorder/symbols/kallsyms.h"

#define CHECK_NS (10 * NS_PER_SEC)
#define URGENT_CHECK_NS (200 * NS_PER_MS)

struct kallsyms_job {
	struct job job;
	struct kernel_names *kernel;
	bool with_bpf, first, reread;
	uint64_t known_key, key;
	struct symbols core, modules;
	struct buf name;
	uint32_t lines;
	int rc;
};

/* NAME SIZE USERS DEPENDENTS STATE ADDRESS */
static void take_module(void *context, char *line)
{
	uint64_t *key = context;
	const char *address = strstr(line, " 0x");

	*key = hash_mix(*key + hash_bytes(line, strcspn(line, " "))) +
	       (address ? strtoull(address, NULL, 16) : 0);
}

static void take_symbol(void *context, char *text)
{
	struct kallsyms_job *job = context;
	struct kallsyms_line line;

	if (!kallsyms_parse(text, ++job->lines, &line))
		return;
	if (!line.module) {
		if (job->first)
			symbols_add(&job->core, line.symbol, line.name);
		return;
	}
	buf_clear(&job->name);
	if (job->with_bpf || strcmp(line.module, "[bpf]") != 0)
		buf_printf(&job->name, "%s\t%s", line.name, line.module);
	symbols_add(&job->modules, line.symbol, buf_text(&job->name));
}

static void run_check(struct job *base)
{
	struct kallsyms_job *job = CONTAINER_OF(base, struct kallsyms_job, job);

	privilege_raise(PRIVILEGE_KERNEL_SYMBOLS);
	lines_read("/proc/modules", take_module, &job->key);
	job->reread = job->first || job->key != job->known_key;
	if (job->reread)
		job->rc = lines_read(KALLSYMS_PATH, take_symbol, job);
	privilege_lower(PRIVILEGE_KERNEL_SYMBOLS);
	symbols_sort(&job->core);
	symbols_sort(&job->modules);
	buf_done(&job->name);
}

/* Each reading has two orders: the lower is for what hides the names of the reading before. */
static void keep_in_module(struct kernel_names *kernel, struct section_entry entry,
			   const struct touch *touch)
{
	struct kept_names *kept = &kernel->naming->kept;

	entry.order = 2 * kernel->readings - !*entry.name;
	entry.since = touch->first;
	kept_add(kept, kept_table(kept, (struct name_table_head){ NAMES_OF_MODULES }, touch->last),
		 &entry, touch->last);
}

static void name_in_module(struct kernel_names *kernel, const struct touch *touch)
{
	const struct symbols *modules = &kernel->modules;
	const struct symbol *needed[2];

	for (size_t i = symbols_needed(modules, touch->position, touch->is_return, needed); i--;)
		if (*symbols_name(modules, needed[i]))
			keep_in_module(kernel,
				       (struct section_entry){
					       needed[i]->start, symbols_extent(modules, needed[i]),
					       .name = symbols_name(modules, needed[i]) },
				       touch);
}

/* Nothing tells whether a sample came before the change or after, so where that matters it gets no
 * name. */
static void settle_doubts(struct kernel_names *kernel, const struct symbols *before)
{
	for (size_t i = 0; i < kernel->in_doubt.count; i++) {
		const struct touch *touch = &kernel->in_doubt.items[i];
		uint64_t address = touch->position - touch->is_return;
		const char *old = symbols_find(before, address);
		const char *now = symbols_find(&kernel->modules, address);

		if (old && now && strcmp(old, now) != 0)
			keep_in_module(kernel, (struct section_entry){ address, 1, .name = "" },
				       touch);
		else if (!old)
			name_in_module(kernel, touch);
	}
}

static void finish_check(struct job *base)
{
	AUTO_FREE struct kallsyms_job *job = CONTAINER_OF(base, struct kallsyms_job, job);
	struct kernel_names *kernel = job->kernel;

	kernel->checking = false;
	if (job->rc < 0)
		notice_at(naming_complaint(kernel->naming),
			  "the kernel's names are not embedded, since " KALLSYMS_PATH
			  " cannot be read: %s",
			  strerror(-job->rc));
	if (job->first)
		kernel->core = job->core;
	if (job->reread) {
		AUTO(symbols_done) struct symbols before = kernel->modules;

		kernel->modules = job->modules;
		kernel->modules_key = job->key;
		kernel->readings++;
		kernel->naming->kernel_bytes =
			symbols_bytes(&kernel->core) + symbols_bytes(&kernel->modules);
		settle_doubts(kernel, &before);
	}
	touches_done(&kernel->in_doubt);
	for (size_t i = 0; i < kernel->waiting.count; i++)
		kernel_names_touch(kernel, &kernel->waiting.items[i]);
	touches_done(&kernel->waiting);
}

void kernel_names_touch(struct kernel_names *kernel, const struct touch *touch)
{
	struct kept_names *kept = &kernel->naming->kept;

	if (kept_repeat(kept, 0, touch))
		return;
	if (!kernel->readings) {
		naming_defer(kernel->naming, &kernel->waiting, touch);
	} else if (symbols_find(&kernel->core, touch->position - touch->is_return)) {
		kept_add_symbols(
			kept,
			kept_table(kept, (struct name_table_head){ NAMES_OF_KERNEL }, touch->last),
			&kernel->core, touch);
	} else {
		name_in_module(kernel, touch);
		touches_add(&kernel->in_doubt, touch);
	}
}

bool kernel_names_tend(struct kernel_names *kernel, bool urgent)
{
	struct naming *naming = kernel->naming;
	uint64_t age = naming->now - kernel->checked_at;
	bool due = kernel->waiting.count ||
		   (kernel->in_doubt.count && age > (urgent ? URGENT_CHECK_NS : CHECK_NS));

	if (kernel->checking || !due)
		return kernel->checking && age < WORTH_WAITING_NS;

	struct kallsyms_job *job = malloc(sizeof(*job));

	if (!job) {
		shortage_note(-ENOMEM);
		return false;
	}
	*job = (struct kallsyms_job){ { run_check, finish_check },
				      kernel,
				      kernel->with_bpf,
				      !kernel->readings,
				      .known_key = kernel->modules_key };
	kernel->checking = true;
	kernel->checked_at = naming->now;
	worker_submit(naming->parsers, &job->job);
	return true;
}

void kernel_names_done(struct kernel_names *kernel)
{
	symbols_done(&kernel->core);
	symbols_done(&kernel->modules);
	touches_done(&kernel->waiting);
	touches_done(&kernel->in_doubt);
}
