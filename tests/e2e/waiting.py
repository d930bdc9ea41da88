"""Shell commands that wait for a condition, so that a capture lasts until it has enough."""


def until_it_has_run(pid):
    """Ends once a process has used 50 ms more of CPU time, however busy the machine is."""
    ticks = f"$(cut -d' ' -f14,15 --output-delimiter=+ /proc/{pid}/stat)"
    return f"goal=$(({ticks} + 6)); until [ $(({ticks})) -ge $goal ]; do sleep 0.02; done"


def until_cached(build_id, folder="~/.debug"):
    entry = f"{folder}/.build-id/{build_id[:2]}/{build_id[2:]}/elf"
    return f"until [ -e {entry} ]; do sleep 0.01; done"


def while_it_runs(pid):
    """lrec's last arguments, to record a running process for 50 ms of its CPU time."""
    return "-p", pid, "--", "sh", "-c", until_it_has_run(pid)
