"""Makes the guest's root filesystem, build-guest/root, and its initramfs."""
import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / "build-guest"
GUEST_ROOT = WORK / "root"
KERNELS = {"host": WORK / "kernel", "bullseye": WORK / "bullseye/kernel"}

# From tests/workloads/. Every tests/guest/*.c is built too.
WORKLOADS = ("execs", "lesser_kernel", "minor_faults", "refuse", "spin", "waits")
MODULES = ("virtio_ring", "virtio", "virtio_mmio", "virtio_blk", "overlay")
LIBRARY_FOLDERS = ("lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu")
PROGRAM_FOLDERS = ("bin", "sbin", "usr/bin", "usr/sbin")


def find(name: str, folders: tuple[str, ...]) -> Path:
    for folder in folders:
        if (path := WORK / "run" / folder / name).exists():
            return path
    raise SystemExit(f"no package in tests/guest/packages.txt has {name}")


def add_with_libraries(source: Path, folder: str) -> None:
    copy = GUEST_ROOT / folder / source.name
    if copy.exists():
        return
    shutil.copy(source, copy)
    dynamic = subprocess.check_output(["aarch64-linux-gnu-readelf", "-d", source], text=True)
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic):
        add_with_libraries(find(name, LIBRARY_FOLDERS), "lib")


def add_programs() -> None:
    add_with_libraries(WORK / "lrec/lrec", "bin")
    for line in (HERE / "packages.txt").read_text().splitlines():
        for name in line.split()[2:] if line.startswith("run ") else ():
            add_with_libraries(find(name, PROGRAM_FOLDERS), "bin")
    for source in [*HERE.glob("*.c"), *(ROOT / f"tests/workloads/{n}.c" for n in WORKLOADS)]:
        subprocess.check_call([
            "aarch64-linux-gnu-gcc", "-static", "-O2", "-g", "-D_GNU_SOURCE", "-pthread",
            "-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer",
            "-fno-optimize-sibling-calls", "-o", GUEST_ROOT / "bin" / source.stem, source])


def add_modules() -> None:
    """The names sort in the order of loading. Those built into the kernel have no file."""
    for kernel in KERNELS.values():
        release, = kernel.glob("**/lib/modules/*")
        folder = GUEST_ROOT / "modules" / release.name
        folder.mkdir()
        for order, name in enumerate(MODULES):
            for module in release.rglob(f"{name}.ko*"):
                shutil.copy(module, folder / f"{order}-{module.name}")


def main() -> None:
    shutil.rmtree(GUEST_ROOT, ignore_errors=True)
    for folder in ("", "bin", "dev", "etc", "lib", "modules", "proc", "sys", "tmp"):
        (GUEST_ROOT / folder).mkdir()
    add_programs()
    add_modules()
    shutil.copy(HERE / "init", GUEST_ROOT / "init")
    subprocess.check_call(
        "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 >../initrd",
        shell=True, cwd=GUEST_ROOT)


if __name__ == "__main__":
    main()
