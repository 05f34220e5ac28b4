"""Install the wheels in dist/ outside the checkout, and run the tests that need no torch."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.wheels.targets import ROOT, Target, chosen_targets

TESTS = ["tests/trees", "tests/compat", "tests/storage/test_without_torch.py"]
REQUIREMENTS = ["pytest", "scipy", "networkx", "apted", "six", "lxml"]
# pip judges pytest's conditional requirements by this interpreter, and not by the target.
REQUIREMENTS += ["colorama", "exceptiongroup", "tomli", "typing_extensions"]
#: Pure Python, but published without a wheel.
SOURCE_REQUIREMENTS = ["zss"]
NEWEST_GLIBC_OF_REQUIREMENTS = 28
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"


def install(target: Target, folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
    pip += ["--disable-pip-version-check", "--root-user-action=ignore", "--no-warn-conflicts"]
    subprocess.run([*pip, "--no-deps", *SOURCE_REQUIREMENTS], check=True)
    if not target.is_running:
        pip += ["--only-binary=:all:", "--python-version", target.version, "--abi", target.abi_tag]
        tags = target.platform.wheel_tag.split(".")
        if target.platform.system == "Linux":
            for minor in range(18, NEWEST_GLIBC_OF_REQUIREMENTS + 1):
                tags.append(f"manylinux_2_{minor}_{target.platform.machine}")
        pip += [f"--platform={tag}" for tag in tags]
    subprocess.run([*pip, "--upgrade", target.wheel(), *REQUIREMENTS], check=True)


def needed_program(name: str, packages: str) -> str:
    program = shutil.which(name)
    if program is None:
        sys.exit(f"{name} is missing; on Debian, run: apt-get install {packages}")
    return program


def python_under_qemu(target: Target) -> Path:
    """Write a script that stands in for python, so that the tests can start it too."""
    qemu = needed_program("qemu-aarch64", "qemu-user libc6-arm64-cross")
    programs = target.install_python() / "bin"
    script = programs / "emulated-python"
    command = [qemu, "-L", ARM_LIBRARIES, "-0", str(script), str(programs / "python")]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    return script


def interpreter(target: Target) -> list[str | Path] | None:
    """Return the command that runs the target's Python here, if there is one."""
    if target.is_running:
        return [sys.executable]
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        return None
    if target.platform.is_native:
        return [target.install_python() / "bin" / "python"]
    if target.platform.system == "Linux":
        return [python_under_qemu(target)]
    if target.platform.system == "Windows":
        return [needed_program("wine", "wine wine64"), target.install_python() / "python.exe"]
    return None


def outcome_of_tests(target: Target) -> str:
    python = interpreter(target)
    if python is None:
        return "not run: this machine has no emulator for it"
    environment = {
        **os.environ,
        "WINEDEBUG": "-all",
        # NumPy 2 calls functions that wine's C runtime lacks, and conda-forge's has.
        "WINEDLLOVERRIDES": "ucrtbase=n,b",
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        environment["PYTHONPATH"] = str(folder / "packages")
        # It links to the root folder, so in the checkout it would send the sdist's search there.
        environment["WINEPREFIX"] = str(folder / "wine")
        install(target, folder / "packages")
        shutil.copytree(ROOT / "tests", folder / "tests")
        shutil.copy(ROOT / "pyproject.toml", folder)
        command = [*python, "-m", "pytest", "-q", "-rs", *TESTS]
        # Under wine, Python cannot use a file as a standard stream.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=folder, env=environment, **streams) as run:
            for line in run.stdout:
                sys.stdout.buffer.write(line)
                sys.stdout.flush()
    if run.returncode != 0:
        return "FAILED"
    return "passed natively" if target.platform.is_native else "passed under emulation"


if __name__ == "__main__":
    outcomes = {each: outcome_of_tests(each) for each in chosen_targets(__doc__)}
    for each, outcome in outcomes.items():
        print(f"{each}: {outcome}")
    sys.exit("FAILED" in outcomes.values())
