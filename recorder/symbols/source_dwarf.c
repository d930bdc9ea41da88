/* Each unit that holds one of the addresses is walked once. Units are found by their own ranges,
 * since clang writes no .debug_aranges. */
#include <dwarf.h>
#include <gelf.h>
#include <string.h>

#include "common/hashmap.h"
#include "recorder/images/libdw.h"
#include "recorder/symbols/elf_symbols.h"
#include "recorder/symbols/source.h"

#define NESTING_MAX 1000
#define ORIGINS_MAX 16 /* references from an inlined call to its function's declaration */

/* Who has an address. The numbers after these are functions'. */
enum {
	OWNER_NONE,
	OWNER_UNIT, /* the one at hand */
	OWNER_FIRST_FUNCTION
};

struct reading {
	const struct source_query *query;
	struct source_table *table;
	struct hashmap texts; /* the offset of a name, by where libdw has what it was made of */
	uint32_t *owners;     /* by address */
	uint32_t last_function;

	/* Of the unit at hand. */
	struct buf indexes; /* of its addresses */
	size_t unowned;     /* those that are in no function yet */
	const char *folder;
	Dwarf_Files *files;
	bool thorough; /* functions are sought within types and other functions too */
};

/* A function, or a call that is inlined in one. */
struct scope {
	Dwarf_Die *die;
	struct scope *outer; /* NULL for a function */
	uint32_t owner;
	bool described;
	struct source_line line; /* but for its file and number */
};

/* Moves to the entry that this one is an instance or the definition of. Returns whether there is
 * one, or -EBADMSG. */
static int go_to_origin(Dwarf_Die *die)
{
	Dwarf_Attribute link;

	if (!libdw.dwarf_attr(die, DW_AT_abstract_origin, &link) &&
	    !libdw.dwarf_attr(die, DW_AT_specification, &link))
		return false;
	/* libdw would look for DWARF 5's reference to a supplement in the file itself. */
	if (link.form == DW_FORM_ref_sup4 || link.form == DW_FORM_ref_sup8)
		link.form = DW_FORM_GNU_ref_alt;
	return libdw.dwarf_formref_die(&link, die) ? true : -EBADMSG;
}

/* Its own, or that of an origin; or NULL. */
static Dwarf_Attribute *find_attribute(Dwarf_Die die, unsigned name, Dwarf_Attribute *ret)
{
	for (int i = 0; !libdw.dwarf_attr(&die, name, ret); i++)
		if (i == ORIGINS_MAX || go_to_origin(&die) <= 0)
			return NULL;
	return ret;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;

	return libdw.dwarf_formstring(find_attribute(*die, name, &attribute));
}

static uint32_t number_of(Dwarf_Die *die, unsigned name, uint32_t otherwise)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value;

	return libdw.dwarf_formudata(find_attribute(*die, name, &attribute), &value)
		       ? otherwise
		       : (uint32_t)value;
}

/* Returns whether the text is new. If so, the caller appends it and its NUL. */
static bool begin_text(struct reading *reading, const void *key, uint32_t *ret)
{
	uint32_t *offset = hashmap_get_or_add(&reading->texts, (uintptr_t)key, sizeof(*offset));
	bool is_new = offset && !*offset;

	reading->table->names.failed |= !offset;
	if (is_new)
		*offset = (uint32_t)reading->table->names.size;
	*ret = offset ? *offset : 0;
	return is_new;
}

static uint32_t add_path(struct reading *reading, const char *path)
{
	struct buf *names = &reading->table->names;
	size_t length = strlen(reading->folder);
	uint32_t offset = 0;

	if (!path || !begin_text(reading, path, &offset))
		return offset;
	if (*path != '/' && length &&
	    (strncmp(path, reading->folder, length) != 0 || path[length] != '/'))
		buf_printf(names, "%s/", reading->folder);
	buf_add(names, path, strlen(path) + 1);
	return offset;
}

/* Appends the namespaces, types and functions that a declaration is in. */
static void add_qualifiers(struct buf *out, Dwarf_Die *declaration)
{
	Dwarf_Die outer, die, next;

	if (!libdw.dwarf_diecu(declaration, &outer, NULL, NULL))
		return;
	for (; libdw.dwarf_child(&outer, &die) == 0; outer = die) {
		while (libdw.dwarf_siblingof(&die, &next) == 0 && next.addr <= declaration->addr)
			die = next;
		if (die.addr >= declaration->addr)
			return;

		int tag = libdw.dwarf_tag(&die);

		if (tag != DW_TAG_lexical_block)
			buf_printf(out, "%s::",
				   text_of(&die, DW_AT_name)
					   ?: tag == DW_TAG_namespace ? "(anonymous namespace)"
								      : "{unnamed}");
	}
}

/* GCC gives no linkage name to a function that is local to its unit. */
static int add_function(struct reading *reading, Dwarf_Die *call, uint32_t *ret)
{
	const char *linked =
		text_of(call, DW_AT_linkage_name) ?: text_of(call, DW_AT_MIPS_linkage_name);
	Dwarf_Die die = *call;
	int rc = true;

	for (int i = 0; i < ORIGINS_MAX && rc > 0; i++)
		rc = go_to_origin(&die);
	if (rc)
		return -EBADMSG;
	if (!begin_text(reading, linked ?: die.addr, ret))
		return 0;

	const char *name = linked ?: text_of(call, DW_AT_name) ?: "{unnamed}";

	if (!linked)
		add_qualifiers(&reading->table->names, &die);
	buf_add(&reading->table->names, name, strlen(name) + 1);
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): scopes nest no deeper than the walk */
static int describe(struct reading *reading, struct scope *scope)
{
	if (scope->described)
		return 0;
	scope->described = true;
	scope->line.first_line = number_of(scope->die, DW_AT_decl_line, 0);
	if (!scope->outer)
		return 0;
	TRY(describe(reading, scope->outer));

	struct source_line call = scope->outer->line;

	call.file = add_path(reading,
			     libdw.dwarf_filesrc(reading->files,
						 number_of(scope->die, DW_AT_call_file, UINT32_MAX),
						 NULL, NULL));
	call.line = number_of(scope->die, DW_AT_call_line, 0);
	scope->line.caller = (uint32_t)source_line_count(reading->table);
	buf_add(&reading->table->lines, &call, sizeof(call));
	return add_function(reading, scope->die, &scope->line.function);
}

/* The index of the first address that is not below `address`. */
static size_t first_from(const struct source_query *query, uint64_t address)
{
	size_t low = 0, high = query->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (query->addresses[middle] < address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int take_address(struct reading *reading, struct scope *scope, size_t index)
{
	uint32_t *owner = &reading->owners[index];

	if (!scope && *owner == OWNER_NONE) {
		*owner = OWNER_UNIT;
		buf_add(&reading->indexes, &index, sizeof(index));
	}
	if (!scope || *owner != (scope->outer ? scope->owner : OWNER_UNIT))
		return 0;
	reading->unowned -= !scope->outer;
	*owner = scope->owner;
	TRY(describe(reading, scope));

	struct source_line *line = source_line_at(reading->table, index);

	*line = (struct source_line){ line->file, line->line, scope->line.function,
				      scope->line.first_line, scope->line.caller };
	return 0;
}

/* Gives a scope, or for NULL the unit, its addresses. Linkers move the ranges of code that they
 * discard to 0 or 1, where a long one would reach real code. */
static int take_ranges(struct reading *reading, Dwarf_Die *die, struct scope *scope)
{
	const struct source_query *query = reading->query;
	Dwarf_Addr base, start, end;
	ptrdiff_t at = 0;

	while ((at = libdw.dwarf_ranges(die, at, &base, &start, &end)) > 0)
		for (size_t i = first_from(query, start);
		     start > 1 && i < query->count && query->addresses[i] < end; i++)
			TRY(take_address(reading, scope, i));
	return at < 0 ? -EBADMSG : 0;
}

static int walk(struct reading *reading, Dwarf_Die *parent, struct scope *outer, unsigned depth);

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static int visit(struct reading *reading, Dwarf_Die *die, struct scope *outer, unsigned depth)
{
	struct scope scope = { die };

	switch (libdw.dwarf_tag(die)) {
	case DW_TAG_subprogram:
		scope.owner = ++reading->last_function;
		TRY(take_ranges(reading, die, &scope));
		if (scope.described)
			return walk(reading, die, &scope, depth);
		return reading->thorough ? walk(reading, die, NULL, depth) : 0;
	case DW_TAG_inlined_subroutine:
		if (!outer)
			return 0;
		scope = (struct scope){ die, outer, outer->owner };
		TRY(take_ranges(reading, die, &scope));
		return walk(reading, die, &scope, depth);
	case DW_TAG_class_type:
	case DW_TAG_structure_type:
	case DW_TAG_union_type:
	case DW_TAG_enumeration_type:
		return reading->thorough || outer ? walk(reading, die, NULL, depth) : 0;
	case DW_TAG_namespace:
	case DW_TAG_module:
	case DW_TAG_lexical_block:
	case DW_TAG_try_block:
	case DW_TAG_catch_block:
		return walk(reading, die, outer, depth);
	case DW_TAG_invalid:
		return -EBADMSG;
	default:
		return 0;
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static int walk(struct reading *reading, Dwarf_Die *parent, struct scope *outer, unsigned depth)
{
	Dwarf_Die die;
	int rc = depth < NESTING_MAX ? libdw.dwarf_child(parent, &die) : -1;

	for (; rc == 0 && (outer || reading->unowned); rc = libdw.dwarf_siblingof(&die, &die))
		TRY(visit(reading, &die, outer, depth + 1));
	return rc < 0 ? -EBADMSG : 0;
}

static int read_lines(struct reading *reading, Dwarf_Die *unit)
{
	const size_t *indexes = (const void *)reading->indexes.data;
	Dwarf_Attribute attribute;
	Dwarf_Lines *lines;
	size_t count;

	reading->files = NULL;
	if (!libdw.dwarf_attr(unit, DW_AT_stmt_list, &attribute))
		return 0;
	if (libdw.dwarf_getsrclines(unit, &lines, &count) ||
	    libdw.dwarf_getsrcfiles(unit, &reading->files, &count))
		return -EBADMSG;
	for (size_t i = 0; i < reading->unowned; i++) {
		Dwarf_Line *row =
			libdw.dwarf_getsrc_die(unit, reading->query->addresses[indexes[i]]);
		int number;

		if (row && libdw.dwarf_lineno(row, &number) == 0)
			*source_line_at(reading->table, indexes[i]) = (struct source_line){
				add_path(reading, libdw.dwarf_linesrc(row, NULL, NULL)),
				(uint32_t)number
			};
	}
	return 0;
}

/* With split DWARF, `unit` has the lines, and another file has the functions. */
static int read_unit(struct reading *reading, Dwarf_CU *handle, Dwarf_Die *unit, uint8_t type)
{
	Dwarf_Die root = *unit;

	buf_clear(&reading->indexes);
	TRY(take_ranges(reading, unit, NULL));
	reading->unowned = reading->indexes.size / sizeof(size_t);
	if (!reading->unowned || reading->indexes.failed)
		return reading->indexes.failed ? -ENOMEM : 0;
	reading->folder = text_of(unit, DW_AT_comp_dir) ?: "";
	TRY(read_lines(reading, unit));
	if (type == DW_UT_skeleton &&
	    libdw.dwarf_cu_info(handle, NULL, NULL, NULL, &root, NULL, NULL, NULL))
		return -EBADMSG;
	if (!root.addr)
		reading->table->missing = add_path(reading, text_of(unit, DW_AT_dwo_name) ?: text_of(unit, DW_AT_GNU_dwo_name) ?: "a .dwo file");
	for (int pass = 0; root.addr && pass < 2 && reading->unowned; pass++) {
		reading->thorough = pass;
		TRY(walk(reading, &root, NULL, 0));
	}
	for (size_t i = 0; i < reading->indexes.size / sizeof(size_t); i++)
		reading->owners[((const size_t *)reading->indexes.data)[i]] = OWNER_FIRST_FUNCTION;
	return 0;
}

__attribute__((noreturn)) static void end_for_memory(void)
{
	_exit(ENOMEM);
}

static bool is_needless(const char *section)
{
	static const char *const kinds[] = { "debug_loc", "debug_mac", "debug_pub", "debug_frame",
					     "debug_aranges" };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (strstr(section, kinds[i]))
			return true;
	return false;
}

/* libdw unpacks every section that it knows, and passes over one that fails. */
static int open_dwarf(int fd, Dwarf **ret, struct error *err)
{
	Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
	GElf_Shdr header;

	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
		const char *name = elf_section_name(elf, &header);

		if (is_needless(name)) {
			header.sh_type = SHT_NOBITS;
			gelf_update_shdr(section, &header);
		} else if (strstr(name, ".debug_") && (header.sh_flags & SHF_COMPRESSED) &&
			   elf_compress(section, 0, 0) < 0) {
			return error_plain(err, EBADMSG, "libelf cannot unpack its %s: %s", name,
					   elf_errmsg(-1));
		}
	}
	*ret = libdw.dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	if (!*ret)
		return -EBADMSG;
	libdw.dwarf_new_oom_handler(*ret, end_for_memory);
	return 0;
}

static int read_units(struct reading *reading, struct error *err)
{
	Dwarf *dwarf = NULL, *supplement = NULL;
	Dwarf_CU *handle = NULL;
	Dwarf_Die unit;
	uint8_t type;
	int rc;

	TRY(open_dwarf(reading->query->fd, &dwarf, err));
	if (reading->query->supplement_fd >= 0) {
		TRY(open_dwarf(reading->query->supplement_fd, &supplement, err));
		libdw.dwarf_setalt(dwarf, supplement);
	}
	while ((rc = libdw.dwarf_get_units(dwarf, handle, &handle, NULL, &type, &unit, NULL)) ==
	       0) {
		if (!unit.addr || libdw.dwarf_tag(&unit) == DW_TAG_invalid)
			return -EBADMSG;
		if (type == DW_UT_compile || type == DW_UT_skeleton)
			TRY(read_unit(reading, handle, &unit, type));
	}
	return rc < 0 ? -EBADMSG : 0;
}

int source_parse_dwarf(const struct source_query *query, struct source_table *table,
		       struct error *err)
{
	AUTO_FREE uint32_t *owners = calloc(query->count + 1, sizeof(*owners));
	struct reading reading = { query, table, .owners = owners,
				   .last_function = OWNER_FIRST_FUNCTION };

	buf_add_zeros(&table->lines, query->count * sizeof(struct source_line));
	buf_add_zeros(&table->names, 1);
	if (!owners || table->lines.failed)
		return -ENOMEM;
	errno = 0;

	int rc = read_units(&reading, err);

	/* The libraries go on without much that they cannot allocate, but leave malloc's errno. */
	if (errno == ENOMEM || table->lines.failed || table->names.failed)
		rc = -ENOMEM;
	hashmap_done_with_values(&reading.texts);
	buf_done(&reading.indexes);
	if (rc == -EBADMSG && !err->code)
		return error_plain(err, EBADMSG, "its DWARF is damaged: %s",
				   libdw.dwarf_errmsg(0) ?: "it cannot be followed");
	return rc;
}
