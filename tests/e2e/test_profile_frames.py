"""`lrec profile` on call chains: whose each address is, and the advice on missing frames."""
import platform
import re
import struct

import made_profile as made
import pytest
from handmade import ROUND, record
from harness import needs
from made_profile import CONTEXT, KERNEL, USER, folded, warnings

FAULTS = ("-e", "page-faults:u", "-c", 1)
USER_CODE = 0x10000

# Each starts where the one before it ends.
FUNCTIONS = ["main", "left", "right", "helper", "leaf", "ends_in_a_call", "__restore_rt",
             "ends_in_a_system_call"]
KERNEL_FUNCTIONS = ["entry_SYSCALL_64", "ends_in_a_call", "innocent", "asm_sysvec_timer", "tick",
                    "ret_from_fork", "interrupted", "asm_exc_page_fault"]


def user(name, offset=8):
    return USER_CODE + 0x1000 + 256 * FUNCTIONS.index(name) + offset


def kernel(name, offset=8):
    return made.CODE + 256 * KERNEL_FUNCTIONS.index(name) + offset


@pytest.fixture
def stacks(lrec, shell, scratch):
    """Gives the stacks that lrec makes of some samples in a library of those functions."""
    needs.program("cc")
    (scratch / "code.s").write_text(".text\n" + "".join(
        f".type {name}, %function\n{name}: .skip 256\n.size {name}, 256\n" for name in FUNCTIONS))
    shell.run("cc", "-shared", "-nostdlib", "-Wl,--section-start=.text=0x1000",
              "-Wl,--build-id=0x" + "ab" * 20, "code.s", "-o", "code.so")
    path = str(scratch / "code.so")
    sideband = made.mmap(100, USER_CODE, 0x2000, path) + b"".join(
        made.ksymbol(kernel(name, 0), 256, name) for name in KERNEL_FUNCTIONS)

    def read(*samples, precise=0):
        made.write("perf.data", sideband + b"".join(samples),
                   {2: made.build_id(path, b"\xab" * 20)}, precise)
        return folded(lrec)

    return read


def test_a_call_that_ends_a_function_is_that_functions(stacks):
    assert stacks(made.sample([user("leaf", 0), user("helper", 256), user("main")], mode=USER),
                  made.sample([kernel("tick", 0), kernel("ends_in_a_call", 256)])) == {
        "main;helper;leaf": 1, "ends_in_a_call;tick": 1}


def test_no_call_comes_before_a_trampoline(stacks):
    assert stacks(made.sample([user("leaf"), user("__restore_rt", 0), user("main")], mode=USER),
                  made.sample([kernel("innocent"), kernel("ret_from_fork", 0)])) == {
        "main;__restore_rt;leaf": 1, "ret_from_fork;innocent": 1}


def test_an_interrupt_strikes_at_an_exact_address(stacks):
    assert stacks(made.sample([kernel("tick"), kernel("asm_sysvec_timer"), kernel("interrupted", 0),
                               kernel("ends_in_a_call", 256)])) == {
        "ends_in_a_call;interrupted;asm_sysvec_timer;tick": 1}


@pytest.mark.parametrize("entry, address, expected", [
    ("asm_exc_page_fault", user("leaf", 0), "leaf"), ("entry_SYSCALL_64", user("leaf", 0), "leaf"),
    ("entry_SYSCALL_64", user("ends_in_a_system_call", 256), "ends_in_a_system_call"),
    ("asm_exc_page_fault", user("ends_in_a_system_call", 256), "[unknown] code.so")])
def test_the_first_user_frame_under_the_kernel(stacks, entry, address, expected):
    assert stacks(made.sample([kernel(entry), CONTEXT[USER], address, user("main")])) == {
        f"main;{expected};{entry}": 1}


def skidded(*names, weight=1, before=()):
    """A sample in leaf(), whose interrupt came in the first of `names`."""
    return made.sample([user("leaf")], weight, mode=USER,
                       chain=[*before, CONTEXT[USER], *map(user, names)])


@pytest.mark.parametrize("precise", [1, 2, 3])
def test_the_interrupt_of_a_precise_sample_is_no_caller(stacks, precise):
    assert stacks(skidded("helper", "left", "main"), precise=precise) == {"main;left;leaf": 1}


def test_a_precise_sample_gets_the_caller_that_other_samples_show(stacks):
    in_kernel = [CONTEXT[KERNEL], kernel("tick"), kernel("entry_SYSCALL_64")]
    assert stacks(skidded("left", "main", weight=1),  # it has returned
                  skidded("helper", "right", "left", "main", weight=2),  # and left() has gone on
                  skidded("helper", "leaf", "left", "main", weight=4),  # it has called
                  skidded("leaf", "left", "main", weight=8, before=in_kernel),
                  precise=2) == {"main;left;leaf": 15}


def test_a_precise_sample_in_the_kernel_keeps_its_user_frames(stacks):
    sample = made.sample([kernel("tick")], chain=[CONTEXT[USER], user("leaf"), user("main")])
    assert stacks(sample, precise=2) == {"main;leaf;tick": 1}


@pytest.mark.parametrize("shape, expected", [
    ("signal", "sigreturn|__restore_rt|unknown"), ("last_call", "^shape_last_call;never_returns$")])
def test_real_chains_of_frame_pointers(lrec, workload, shape, expected):
    needs.recording()
    lrec(*FAULTS, "-g", workload("stack_shapes_no_cfi"), "--faults", shape, 500)
    stacks = folded(lrec)
    assert re.search(expected, re.search(r"\bmain;(.*);burn", max(stacks, key=stacks.get))[1])


@pytest.mark.parametrize("shape", ["plain", "thread"])
def test_code_without_frame_pointers_is_noticed(lrec, workload, shape):
    needs.recording()
    needs.that(platform.machine() == "x86_64", "elsewhere such code may leave the register alone")
    program = workload("stack_shapes")
    lrec(*FAULTS, "-g", program, "--faults", shape, 2000)
    done = lrec("profile")
    assert re.search(f"without frame pointers, such as {program}, .* --call-graph unwind\n",
                     done.stderr)
    assert not re.search(r" -g\b", done.stdout + done.stderr)
    lrec(*FAULTS, "-c", 7, "--call-graph", "unwind", program, "--faults", shape, 2000)
    assert not warnings(lrec)


@pytest.mark.parametrize("graph, shape", [
    ("fp", "plain 2000"), ("fp", "thread 2000"), ("fp", "deep 2000 300"), ("fp,2", "plain 2000")])
def test_code_with_frame_pointers_gets_no_advice(lrec, workload, graph, shape):
    needs.recording()
    lrec(*FAULTS, "--call-graph", graph, workload("stack_shapes_no_cfi"), "--faults",
         *shape.split())
    assert not warnings(lrec)


def test_a_copy_that_is_too_short_gets_a_size_that_is_enough(lrec, workload):
    needs.recording()
    program = [workload("stack_shapes"), "--faults", "deep", 200, 20]
    lrec(*FAULTS, "--call-graph", "dwarf,64", *program)
    lrec(*FAULTS, "-c", 3, "--call-graph", re.search(r"dwarf,\d{5}", warnings(lrec))[0], *program)
    assert "too short" not in warnings(lrec)


def test_deferred_chains_are_joined(lrec):
    """Two samples share a chain, which is first in the file. The third's never comes."""
    def sampled(cookie, weight, time):
        return made.sample([made.CODE], weight, time=time,
                           chain=[made.CONTEXT[made.KERNEL], made.CODE, 2 ** 64 - 640, cookie])

    chain = record(22, struct.pack("=4Q", 7, 2, 0x1010, 0x2010) + made.trailer(100, 30), made.USER)
    sideband = (made.ksymbol(made.CODE, 16, "read") + made.mmap(100, 0x1000, 256, "/lib")
                + made.mmap(100, 0x2000, 256, "/app"))
    made.write("perf.data", sideband + chain + sampled(7, 1, 10) + ROUND
               + sampled(7, 2, 20) + ROUND + sampled(8, 4, 40), defers=True)
    assert folded(lrec) == {"[unknown] app;[unknown] lib;read": 3, "read": 4}
    assert "1 samples of perf.data have only kernel frames" in warnings(lrec)
