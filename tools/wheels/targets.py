"""The platforms and versions of CPython that get a wheel."""

import argparse
import itertools
import platform
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIST = ROOT / "dist"
WORK = ROOT / "build" / "wheels"
#: A "t" marks the free-threaded build.
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.14t")

#: The oldest systems that the wheels run on.
GLIBC = (2, 17)
MACOS = (11, 0)


@dataclass(frozen=True)
class Platform:
    """A system and a CPU, as each tool names them. Ours is conda-forge's `name`."""

    name: str
    system: str
    machine: str
    zig_target: str
    wheel_tag: str
    module_suffix: str

    @property
    def is_native(self) -> bool:
        return (self.system, self.machine) == (platform.system(), platform.machine())


PLATFORMS = (
    Platform(
        name="linux-64",
        system="Linux",
        machine="x86_64",
        zig_target="x86_64-linux-gnu.2.17",
        wheel_tag="manylinux2014_x86_64.manylinux_2_17_x86_64",
        module_suffix=".cpython-{version}-x86_64-linux-gnu.so",
    ),
    Platform(
        name="linux-aarch64",
        system="Linux",
        machine="aarch64",
        zig_target="aarch64-linux-gnu.2.17",
        wheel_tag="manylinux2014_aarch64.manylinux_2_17_aarch64",
        module_suffix=".cpython-{version}-aarch64-linux-gnu.so",
    ),
    Platform(
        name="win-64",
        system="Windows",
        machine="AMD64",
        zig_target="x86_64-windows-gnu",
        wheel_tag="win_amd64",
        module_suffix=".cp{version}-win_amd64.pyd",
    ),
    Platform(
        name="osx-arm64",
        system="Darwin",
        machine="arm64",
        zig_target="aarch64-macos.11.0",
        wheel_tag="macosx_11_0_arm64",
        module_suffix=".cpython-{version}-darwin.so",
    ),
)


def running_python() -> str:
    suffix = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{sys.version_info.major}.{sys.version_info.minor}{suffix}"


@dataclass(frozen=True)
class Target:
    """What one wheel is for."""

    platform: Platform
    python: str

    def __str__(self) -> str:
        return f"{self.platform.name}-{self.python}"

    @property
    def version(self) -> str:
        return self.python.removesuffix("t")

    @property
    def is_free_threaded(self) -> bool:
        return self.python != self.version

    @property
    def abi_version(self) -> str:
        """Return the version as file names have it, such as "314t"."""
        return self.python.replace(".", "")

    @property
    def python_tag(self) -> str:
        return "cp" + self.version.replace(".", "")

    @property
    def abi_tag(self) -> str:
        return f"cp{self.abi_version}"

    @property
    def module_suffix(self) -> str:
        return self.platform.module_suffix.format(version=self.abi_version)

    @property
    def is_running(self) -> bool:
        return self.platform.is_native and self.python == running_python()

    def wheel(self) -> Path:
        found = list(DIST.glob(f"*-{self.abi_tag}-{self.platform.wheel_tag}.whl"))
        if len(found) != 1:
            sys.exit(f"{DIST} has {len(found)} wheels for {self}, not one; run `make wheels`")
        return found[0]

    def install_python(self) -> Path:
        """Fetch this target's CPython from conda-forge once, and return its folder."""
        prefix = WORK / "pythons" / str(self)
        finished = prefix / ".finished"
        if finished.exists():
            return prefix
        if not shutil.which("micromamba"):
            sys.exit(f"CPython for {self} comes from conda-forge; install micromamba to fetch it")
        abi = f"python_abi={self.version}=*_{self.abi_tag}"
        command = ["micromamba", "create", "--yes", "--quiet", "--no-pyc", "--no-rc"]
        command += ["--root-prefix", WORK / "downloads", "--prefix", prefix]
        command += ["--override-channels", "--channel", "conda-forge"]
        command += ["--platform", self.platform.name, f"python={self.version}", abi]
        subprocess.run(command, check=True)
        finished.touch()
        return prefix


def chosen_targets(description: str) -> list[Target]:
    """Read the targets from the command line."""
    names = [each.name for each in PLATFORMS]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--platform", nargs="+", choices=[*names, "native"], default=names)
    parser.add_argument(
        "--python", nargs="+", choices=[*PYTHONS, "all"], default=[running_python()]
    )
    arguments = parser.parse_args()
    platforms = [
        each
        for each in PLATFORMS
        if each.name in arguments.platform or (each.is_native and "native" in arguments.platform)
    ]
    if not platforms:
        parser.error("there is no wheel for this machine's platform")
    pythons = PYTHONS if "all" in arguments.python else arguments.python
    return list(itertools.starmap(Target, itertools.product(platforms, pythons)))
