#include "recorder/stacks/frame.h"
#include "recorder/stacks/rule_make.h"

#define WORD sizeof(uint64_t)
#define USER_ADDRESS_MASK ((UINT64_C(1) << 48) - 1)   /* without arm64's signature */
#define SIGNATURE_FREE_MASK ((UINT64_C(1) << 36) - 1) /* what none of any size reaches */

/* Returns from the calling function if the walk ends. */
#define GO_ON(call)                          \
	do {                                 \
		enum walk_end end_ = (call); \
		if (end_ != WALK_GOES_ON)    \
			return end_;         \
	} while (0)

static inline void set_register(struct registers *registers, unsigned number, uint64_t value)
{
	registers->values[number] = value;
	registers->known |= register_bit(number);
}

/* The recipe's result, before any load. */
static inline enum walk_end locate(const struct walk_frame *frame, const struct rule *rule,
				   const struct recipe *recipe, uint64_t *ret)
{
	if (recipe->flags & RECIPE_EXPRESSION)
		return expression_run(frame, rule_operations(rule) + recipe->offset, recipe->base,
				      ret);
	if (!frame_knows(frame, recipe->base))
		return WALK_BAD_RULE;
	*ret = frame->walk->registers.values[recipe->base] + (uint64_t)(int64_t)recipe->offset;
	return WALK_GOES_ON;
}

static inline enum walk_end follow(const struct walk_frame *frame, const struct rule *rule,
				   const struct recipe *recipe, uint64_t *ret)
{
	GO_ON(locate(frame, rule, recipe, ret));
	return recipe->flags & RECIPE_LOADS ? frame_load(frame, *ret, WORD, ret) : WALK_GOES_ON;
}

/* Gives false if the caller's value is lost. That ends the walk only if a later rule needs it. */
static inline bool restore(const struct walk_frame *frame, const struct rule *rule,
			   const struct recipe *recipe, uint64_t *ret)
{
	if (locate(frame, rule, recipe, ret) != WALK_GOES_ON)
		return false;
	if (!(recipe->flags & RECIPE_LOADS))
		return true;
	/* In an epilogue, CFI still names the slots of registers that have been popped. */
	if (frame->interrupted && rule->kind == RULE_CALL && *ret < frame->floor) {
		*ret = frame->walk->registers.values[recipe->target];
		return frame_knows(frame, recipe->target);
	}
	return frame_load(frame, *ret, WORD, ret) == WALK_GOES_ON;
}

/* Where a rule has a frame record, which is the caller's frame pointer and then the return address:
 * its recipe for the first. Otherwise NULL. */
static const struct recipe *frame_record(const struct machine *machine, const struct rule *rule)
{
	for (const struct recipe *saved = rule->saved; saved < rule->saved + rule->saved_count;
	     saved++)
		if (saved->target == machine->fp && recipe_is_slot(saved) &&
		    recipe_is_slot(&rule->return_address) &&
		    rule->return_address.offset == saved->offset + (int64_t)WORD)
			return saved;
	return NULL;
}

/* On arm64 a frame pointer does not tell the caller's stack pointer. But it points at the caller's
 * own frame record, and the rule says how far below the CFA that lies. */
static enum walk_end cfa_from_record(const struct walk_frame *frame, const struct rule *rule,
				     uint64_t *ret)
{
	const struct machine *machine = frame->walk->machine;
	const struct recipe *record = frame_record(machine, rule);

	if (!record)
		return WALK_BAD_RULE;
	*ret = frame->walk->registers.values[machine->fp] - (uint64_t)(int64_t)record->offset;
	return WALK_GOES_ON;
}

static enum walk_end find_cfa(const struct walk_frame *frame, const struct rule *rule,
			      uint64_t *ret)
{
	unsigned sp = frame->walk->machine->sp;

	if (frame->by_pointer && !frame_knows(frame, sp) && !rule->cfa.flags &&
	    rule->cfa.base == sp)
		return cfa_from_record(frame, rule, ret);
	return follow(frame, rule, &rule->cfa, ret);
}

static enum walk_end step_by_rule(struct walk_frame *frame, const struct rule *rule)
{
	const struct machine *machine = frame->walk->machine;
	struct registers *registers = &frame->walk->registers;
	uint64_t cfa, pc, restored[REGISTER_COUNT];
	uint64_t known = (registers->known & machine->preserved) | register_bit(machine->sp);

	GO_ON(find_cfa(frame, rule, &cfa));
	set_register(registers, REGISTER_CFA, cfa);
	GO_ON(follow(frame, rule, &rule->return_address, &pc));

	/* Every recipe sees the callee's registers. */
	for (size_t i = 0; i < rule->saved_count; i++) {
		uint64_t bit = register_bit(rule->saved[i].target);

		restored[i] = 0;
		known = restore(frame, rule, &rule->saved[i], &restored[i]) ? known | bit
									    : known & ~bit;
	}
	registers->values[machine->sp] = cfa;
	for (size_t i = 0; i < rule->saved_count; i++)
		registers->values[rule->saved[i].target] = restored[i];
	registers->known = known;
	set_register(registers, machine->pc, pc);

	/* Only a function that has yet to call another can have no frame. */
	uint64_t sp = registers->values[machine->sp];
	bool rises = sp > frame->floor || (sp == frame->floor && frame->interrupted);

	if (!frame_knows(frame, machine->sp) || (!rises && rule->kind != RULE_SIGNAL))
		return WALK_BAD_RULE;
	frame->floor = sp;
	frame->interrupted = rule->kind == RULE_SIGNAL;
	frame->by_pointer = false;
	return WALK_GOES_ON;
}

/* The same as step_by_rule() for the usual rule, with one check for all its slots. Gives false,
 * with nothing changed, for any other case. */
static inline bool step_by_slots(struct walk_frame *frame, const struct rule *rule)
{
	struct walk *walk = frame->walk;
	const struct machine *machine = walk->machine;
	uint64_t *values = walk->registers.values;

	if (!rule->slots_size || !frame_knows(frame, rule->cfa.base))
		return false;

	uint64_t cfa = values[rule->cfa.base] + (uint64_t)(int64_t)rule->cfa.offset;
	uint64_t offset = cfa - frame->stack_start;

	if (cfa <= frame->floor || cfa - frame->floor < rule->slots_size ||
	    offset > walk->stack_size || offset < rule->slots_size)
		return false;

	const uint8_t *top = walk->stack + offset;
	uint64_t known = (walk->registers.known & machine->preserved) | register_bit(machine->sp) |
			 register_bit(machine->pc);

	for (size_t i = 0, count = rule->saved_count; i < count; i++) {
		struct recipe saved = rule->saved[i];

		memcpy(&values[saved.target], top + saved.offset, WORD);
		known |= register_bit(saved.target);
	}
	memcpy(&values[machine->pc], top + rule->return_address.offset, WORD);
	values[machine->sp] = frame->floor = cfa;
	walk->registers.known = known;
	frame->interrupted = frame->by_pointer = false;
	return true;
}

/* On both machines a frame pointer leads to the caller's, and the return address follows that. */
static enum walk_end step_by_pointer(struct walk_frame *frame, const struct rule *rule)
{
	const struct machine *machine = frame->walk->machine;
	struct registers *registers = &frame->walk->registers;
	uint64_t fp = registers->values[machine->fp], next, pc;

	if (!frame_knows(frame, machine->fp))
		return WALK_NO_RULE;
	/* Code that keeps no frame pointer has 0 in that register often enough. */
	if (!fp)
		return frame->by_pointer || rule->kind == RULE_ENTRY ? WALK_ROOT : WALK_NO_RULE;
	if (fp % WORD || fp < frame->floor)
		return WALK_NO_RULE;

	enum walk_end end = frame_load(frame, fp, WORD, &next);

	if (end == WALK_GOES_ON)
		end = frame_load(frame, fp + WORD, WORD, &pc);
	if (end != WALK_GOES_ON)
		return end == WALK_SHORT || !frame->walk->stack_size ? end : WALK_NO_RULE;
	if (!pc && !frame->by_pointer)
		return WALK_NO_RULE;
	registers->known = 0;
	set_register(registers, machine->fp, next);
	set_register(registers, machine->pc, pc);
	if (machine->link == REGISTER_NONE)
		set_register(registers, machine->sp, fp + 2 * WORD);
	frame->floor = fp + 2 * WORD;
	frame->interrupted = false;
	frame->by_pointer = true;
	return WALK_GOES_ON;
}

/* Whether a trampoline has made its frame, which has two words on both machines. It has while it
 * calls. Otherwise x86-64's stack pointer is aligned only then, and arm64's link register has
 * either been saved there or been set by the trampoline's own call. */
static bool trampoline_has_frame(const struct walk_frame *frame)
{
	const struct machine *machine = frame->walk->machine;
	const uint64_t *values = frame->walk->registers.values;
	uint64_t saved = 0;

	if (!frame->interrupted)
		return true;
	if (machine->link == REGISTER_NONE)
		return values[machine->sp] % (2 * WORD) == 0;
	return values[machine->link] == values[machine->pc] ||
	       (frame_load(frame, values[machine->sp] + WORD, WORD, &saved) == WALK_GOES_ON &&
		saved == values[machine->link]);
}

/* A tail call can leave an extension module as the caller. */
static bool lies_in_python(const struct walk_frame *frame, uint64_t caller)
{
	const struct walk *walk = frame->walk;
	const struct rule *rule;

	return walk->is_python(walk->context, caller) ||
	       (!frame->interrupted &&
		walk->is_python(walk->context, walk->frames[walk->count - 2]) &&
		walk->find(walk->context, caller, &rule) != WALK_UNMAPPED);
}

/* With -X perf, CPython calls each Python function through a copy of a few instructions, which have
 * no CFI. On x86-64 most versions keep no frame pointer there: they only align the stack. The code
 * is not at hand, so it is taken for one if, read as one, it lies between frames of CPython. */
static enum walk_end step_by_trampoline(struct walk_frame *frame, const struct rule *rule)
{
	const struct walk *walk = frame->walk;
	const struct machine *machine = walk->machine;
	const uint64_t *values = walk->registers.values;
	union rule_room room;
	uint64_t pc;

	if (!frame_knows(frame, machine->sp))
		return step_by_pointer(frame, rule);

	bool has_frame = trampoline_has_frame(frame);

	rule_for_trampoline(machine, has_frame,
			    machine->link != REGISTER_NONE ||
				    values[machine->fp] == values[machine->sp],
			    &room);
	set_register(&frame->walk->registers, REGISTER_CFA,
		     values[machine->sp] + (uint64_t)room.rule.cfa.offset);
	GO_ON(follow(frame, &room.rule, &room.rule.return_address, &pc));
	return lies_in_python(frame, (pc & USER_ADDRESS_MASK) - 1) ? step_by_rule(frame, &room.rule)
								   : step_by_pointer(frame, rule);
}

/* Takes the next caller from the kernel's chain. */
static enum walk_end step_by_chain(struct walk_frame *frame)
{
	struct walk *walk = frame->walk;

	if (frame->chain_used == walk->fp_chain_length || !walk->fp_chain[frame->chain_used])
		return frame->copy_end;
	walk->registers.known = 0;
	set_register(&walk->registers, walk->machine->pc, walk->fp_chain[frame->chain_used++]);
	frame->interrupted = false;
	frame->by_pointer = true;
	return WALK_GOES_ON;
}

/* For a frame whose record the copy lacks. The kernel's chain has it if, retraced through the copy,
 * that chain comes to this very frame pointer. Otherwise the walk ends with `end`. */
static enum walk_end leave_copy(struct walk_frame *frame, enum walk_end end)
{
	const struct walk *walk = frame->walk;
	const uint64_t *values = walk->registers.values;
	uint64_t fp = frame->sampled_fp, pc;
	size_t used = 0;

	if (!frame_knows(frame, walk->machine->fp))
		return end;
	for (; used < walk->fp_chain_length && fp != values[walk->machine->fp]; used++)
		if (frame_load(frame, fp + WORD, WORD, &pc) != WALK_GOES_ON ||
		    frame_load(frame, fp, WORD, &fp) != WALK_GOES_ON ||
		    (pc ^ walk->fp_chain[used]) & SIGNATURE_FREE_MASK)
			return end;
	/* At a uprobe on a function's entry, the kernel begins with the caller that CFI gave. */
	if (!used && walk->fp_chain_length && walk->fp_chain[0] == values[walk->machine->pc])
		return end;
	frame->chain_used = used;
	frame->copy_end = end;
	return step_by_chain(frame);
}

/* Whether following the frame pointer gives what the rule would. */
static bool keeps_frame_pointer(const struct machine *machine, const struct rule *rule)
{
	if (rule->kind != RULE_CALL)
		return rule->kind == RULE_ABSENT || rule->kind == RULE_GO ||
		       rule->kind == RULE_GO_STRIPPED;

	const struct recipe *record = frame_record(machine, rule);

	return record && !rule->cfa.flags && rule->cfa.base == machine->fp &&
	       (int64_t)rule->cfa.offset + record->offset == 0;
}

/* Steps out of a function that was interrupted without a frame of its own, if this is one. Go puts
 * some frame records a little below the stack pointer. */
static bool step_out_of_go_leaf(struct walk_frame *frame, const struct rule *rule)
{
	struct walk *walk = frame->walk;
	uint64_t fp = walk->registers.values[walk->machine->fp], cfa, pc;
	const struct rule *callers;

	if (rule->kind != RULE_GO || !frame->interrupted ||
	    find_cfa(frame, rule, &cfa) != WALK_GOES_ON ||
	    (fp + 4 * WORD >= frame->floor && fp + WORD < cfa))
		return false;
	set_register(&walk->registers, REGISTER_CFA, cfa);
	return follow(frame, rule, &rule->return_address, &pc) == WALK_GOES_ON &&
	       walk->find(walk->context, pc - 1, &callers) != WALK_UNMAPPED &&
	       step_by_rule(frame, rule) == WALK_GOES_ON;
}

/* The runtime works on a stack of its own, and its frame pointers lead from there to the
 * goroutine's, which may lie anywhere. */
static enum walk_end step_in_go(struct walk_frame *frame, const struct rule *rule)
{
	const struct walk *walk = frame->walk;

	if (step_out_of_go_leaf(frame, rule))
		return WALK_GOES_ON;
	if (frame_knows(frame, walk->machine->fp) && !walk->registers.values[walk->machine->fp])
		return WALK_ROOT;

	enum walk_end end = step_by_pointer(frame, rule);

	return end == WALK_NO_RULE ? WALK_UNCOPIED : end;
}

static enum walk_end step_in_copy(struct walk_frame *frame, const struct rule *rule)
{
	switch (rule->kind) {
	case RULE_CALL:
	case RULE_SIGNAL:
		return step_by_rule(frame, rule);
	case RULE_ABSENT:
	case RULE_PADDING:
	case RULE_ENTRY:
		return step_by_pointer(frame, rule);
	case RULE_TRAMPOLINE:
		return step_by_trampoline(frame, rule);
	case RULE_GO:
	case RULE_GO_STRIPPED:
		return step_in_go(frame, rule);
	default:
		return WALK_BAD_RULE;
	}
}

static enum walk_end step(struct walk_frame *frame, const struct rule *rule)
{
	const struct machine *machine = frame->walk->machine;

	if (step_by_slots(frame, rule))
		return WALK_GOES_ON;
	if (rule->kind == RULE_ROOT)
		return WALK_ROOT;
	if (frame->chain_used)
		return keeps_frame_pointer(machine, rule) ? step_by_chain(frame) : frame->copy_end;

	enum walk_end end = step_in_copy(frame, rule);

	return (end == WALK_SHORT || end == WALK_UNCOPIED) && keeps_frame_pointer(machine, rule)
		       ? leave_copy(frame, end)
		       : end;
}

/* arm64 signs a return address in the bits above the address space, whose size no sample tells.
 * Each size that Linux can have is tried, the largest first, until the address is one of code. */
static enum walk_end find_unsigned(const struct walk_frame *frame, uint64_t *address,
				   const struct rule **ret)
{
	static const uint8_t address_bits[] = { 52, 48, 47, 42, 39, 36 };
	const struct walk *walk = frame->walk;

	for (size_t i = 0; i < ARRAY_SIZE(address_bits); i++) {
		if (!(*address >> address_bits[i]))
			continue;
		*address &= (UINT64_C(1) << address_bits[i]) - 1;

		enum walk_end end = walk->find(walk->context, *address, ret);

		if (end != WALK_UNMAPPED)
			return end;
	}
	return WALK_UNMAPPED;
}

/* Adds the frame that a step has led to, if it is one. */
static enum walk_end add_caller(struct walk_frame *frame, const struct rule **ret)
{
	struct walk *walk = frame->walk;
	uint64_t pc = walk->registers.values[walk->machine->pc];
	uint64_t address = pc - !frame->interrupted;

	if (!pc && !frame->interrupted)
		return WALK_ROOT;

	enum walk_end end = walk->find(walk->context, address, ret);

	if (end == WALK_UNMAPPED && walk->machine == &machine_arm64 && !frame->interrupted)
		end = find_unsigned(frame, &address, ret);
	if (end == WALK_UNMAPPED)
		return frame->by_pointer ? WALK_NO_RULE : end;
	if (walk->count == walk->capacity)
		return WALK_TOO_DEEP;

	/* The kernel and makecontext() plant the start of a function where a return address would
	 * be. A signal's trampoline has CFI from a byte earlier, for unwinders that step back as
	 * here. */
	enum rule_kind kind = end == WALK_GOES_ON && !frame->interrupted ? (*ret)->kind : RULE_CALL;

	walk->frames[walk->count++] = address + (kind == RULE_SIGNAL || kind == RULE_PADDING);
	return kind == RULE_PADDING ? WALK_ROOT : end;
}

static enum walk_end walk_from(struct walk_frame *frame)
{
	struct walk *walk = frame->walk;
	const struct machine *machine = walk->machine;
	uint64_t pc = walk->registers.values[machine->pc];
	const struct rule *rule;

	if (!frame_knows(frame, machine->pc) || !frame_knows(frame, machine->sp))
		return WALK_BAD_RULE;
	if (!walk->capacity)
		return WALK_TOO_DEEP;
	walk->frames[walk->count++] = pc;
	GO_ON(walk->find(walk->context, pc, &rule));
	for (;;) {
		GO_ON(step(frame, rule));
		GO_ON(add_caller(frame, &rule));
	}
}

enum walk_end walk_stack(struct walk *walk)
{
	uint64_t sp = walk->registers.values[walk->machine->sp];
	struct walk_frame frame = { walk, sp, sp, true,
				    .sampled_fp = walk->registers.values[walk->machine->fp] };

	walk->count = 0;

	enum walk_end end = walk_from(&frame);

	walk->reach = frame.chain_used ? UINT64_MAX : frame.floor - sp;
	return end;
}
