"""Fill dist/ with the sdist, and with the wheels that Zig's Clang builds from it."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import ziglang

from tools.wheels.audit import check_wheel
from tools.wheels.targets import DIST, ROOT, WORK, Target, chosen_targets

ZIG = Path(ziglang.__file__).with_name("zig")
SOURCE = WORK / "source"

# Zig turns -O3 into -O2, and keeps a frame pointer, which only macOS requires. Without aligned
# loops, forward trees take a tenth longer.
OPTIMISATION = "-Xclang -O3 -falign-loops=64"
NO_FRAME_POINTER = " -fomit-frame-pointer"
# Zig compiles its C++ library anew for each kind of link, which takes minutes. With these flags,
# CMake's trial programs share the module's build of it.
LIKE_THE_MODULE = " -O3 -fPIC -s"
FLAGS = {
    "Linux": OPTIMISATION + NO_FRAME_POINTER + LIKE_THE_MODULE,
    "Windows": OPTIMISATION + NO_FRAME_POINTER,
    "Darwin": OPTIMISATION,
}


def run_module(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True)


def build_sdist() -> None:
    """Build the sdist and unpack it. Building the wheels from it shows that it is whole."""
    with tempfile.TemporaryDirectory() as folder:
        run_module("build", "--quiet", "--no-isolation", "--sdist", "--outdir", folder, ROOT)
        (sdist,) = Path(folder).iterdir()
        with tarfile.open(sdist) as archive:
            archive.extractall(folder, filter="data")
        shutil.rmtree(SOURCE, ignore_errors=True)
        # The sdist's files have a fixed date, by which the build could not tell that one changed.
        unpacked = Path(folder, sdist.name.removesuffix(".tar.gz"))
        shutil.copytree(unpacked, SOURCE, copy_function=shutil.copy)
        shutil.copy(sdist, DIST)


def zig_tool(name: str, *arguments: str) -> Path:
    """Write a script that runs a subcommand of Zig, since CMake wants one program per tool."""
    script = WORK / name
    script.write_text(f'#!/bin/sh\nexec "{ZIG}" {" ".join(arguments)} "$@"\n')
    script.chmod(0o755)
    return script


def python_definitions(target: Target) -> dict[str, object]:
    """Locate the target's Python.h, and on Windows the library that a module links to."""
    if target.is_running:
        return {"TARGET_PYTHON_INCLUDE": sysconfig.get_path("include")}
    prefix = target.install_python()
    if target.platform.system != "Windows":
        return {"TARGET_PYTHON_INCLUDE": prefix / "include" / f"python{target.python}"}
    return {
        "TARGET_PYTHON_INCLUDE": prefix / "include",
        "TARGET_PYTHON_LIBRARY": prefix / "libs" / f"python{target.abi_version}.lib",
        "TARGET_PYTHON_IS_FREE_THREADED": target.is_free_threaded,
    }


def build_wheel(target: Target) -> None:
    platform = target.platform
    definitions = {
        "CMAKE_SYSTEM_NAME": platform.system,
        "CMAKE_CXX_COMPILER": zig_tool(
            f"c++-{platform.name}", "c++", "-target", platform.zig_target
        ),
        "CMAKE_CXX_FLAGS": FLAGS[platform.system],
        "CMAKE_INTERPROCEDURAL_OPTIMIZATION": "OFF",  # so that pybind11 does not try it
        "CMAKE_AR": zig_tool("ar", "ar"),
        "CMAKE_RANLIB": zig_tool("ranlib", "ranlib"),
        "DOTPROD_OPTION": "-mcpu=generic+v8_2a+dotprod",
        "TARGET_PYTHON_SUFFIX": target.module_suffix,
        **python_definitions(target),
    }
    settings = [f"-Ccmake.define.{name}={value}" for name, value in definitions.items()]
    # A platform's wheels share a folder, so that its kernels are compiled once.
    settings += [f"-Cbuild-dir={WORK / platform.name}", "-Cinstall.strip=false"]
    with tempfile.TemporaryDirectory() as folder:
        run_module("build", "--no-isolation", "--wheel", "-o", folder, *settings, SOURCE)
        tags = ["--python-tag", target.python_tag, "--abi-tag", target.abi_tag]
        tags += ["--platform-tag", platform.wheel_tag]
        run_module("wheel", "tags", "--remove", *tags, *Path(folder).iterdir())
        (wheel,) = Path(folder).iterdir()
        check_wheel(wheel, target)
        shutil.copy(wheel, DIST)


if __name__ == "__main__":
    targets = chosen_targets(__doc__)
    DIST.mkdir(exist_ok=True)
    build_sdist()
    for each in targets:
        build_wheel(each)
