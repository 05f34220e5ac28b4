"""Read a wheel's compiled module, and refuse one that a bare system could not load."""

import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import lief

from tools.wheels.targets import GLIBC, MACOS, Target

MAX_WHEEL_BYTES = 3_000_000
ENTRY_POINT = "PyInit__core"

GLIBC_LIBRARY = re.compile(r"lib(c|m|dl|pthread)\.so\.\d|ld-linux-[\w-]+\.so\.\d")
# The "api-ms-win-crt" libraries are the C runtime that is part of Windows 10 and later.
WINDOWS_LIBRARY = re.compile(r"(kernel32|api-ms-win-crt-[\w-]+|python3\d+t?)\.dll", re.IGNORECASE)
MACOS_LIBRARY = "/usr/lib/libSystem.B.dylib"

MACOS_LOOKUP_AT_LOAD = -2
PYTHON_SYMBOL = re.compile(r"_*Py")


def linux_faults(module: Path, target: Target) -> Iterator[str]:
    binary = lief.ELF.parse(module)
    if binary.header.machine_type.name.lower() != target.platform.machine:
        yield f"is built for {binary.header.machine_type.name}"
    for library in binary.libraries:
        if not GLIBC_LIBRARY.fullmatch(library):
            yield f"needs {library}"
    for requirement in binary.symbols_version_requirement:
        for version in requirement.get_auxiliary_symbols():
            if tuple(map(int, version.name.removeprefix("GLIBC_").split("."))) > GLIBC:
                yield f"needs {version.name}"
    for symbol in binary.imported_symbols:
        is_from_glibc = symbol.symbol_version.has_auxiliary_version
        is_optional = symbol.binding == lief.ELF.Symbol.BINDING.WEAK
        if not (is_from_glibc or is_optional or PYTHON_SYMBOL.match(symbol.name)):
            yield f"needs the symbol {symbol.name}"
    if ENTRY_POINT not in [symbol.name for symbol in binary.exported_symbols]:
        yield f"does not export {ENTRY_POINT}"


def windows_faults(module: Path, target: Target) -> Iterator[str]:
    binary = lief.PE.parse(module)
    if binary.header.machine.name != target.platform.machine:
        yield f"is built for {binary.header.machine.name}"
    for library in binary.libraries:
        if not WINDOWS_LIBRARY.fullmatch(library):
            yield f"needs {library}"
    if f"python{target.abi_version}.dll" not in binary.libraries:
        yield f"does not link to CPython {target.python}"
    if ENTRY_POINT not in [function.name for function in binary.exported_functions]:
        yield f"does not export {ENTRY_POINT}"


def macos_faults(module: Path, target: Target) -> Iterator[str]:
    architectures = lief.MachO.parse(module)
    (binary,) = architectures
    if binary.header.cpu_type.name.lower() != target.platform.machine:
        yield f"is built for {binary.header.cpu_type.name}"
    if tuple(binary.build_version.minos[:2]) > MACOS:
        yield f"needs macOS {binary.build_version.minos}"
    for library in binary.libraries:
        if (
            library.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB
            and library.name != MACOS_LIBRARY
        ):
            yield f"needs {library.name}"
    for binding in binary.bindings:
        # Linking lets any symbol stay undefined, since Python's are found when the module loads.
        is_undefined = binding.library_ordinal == MACOS_LOOKUP_AT_LOAD
        if is_undefined and not PYTHON_SYMBOL.match(binding.symbol.name):
            yield f"needs the symbol {binding.symbol.name}"
    if f"_{ENTRY_POINT}" not in [symbol.name for symbol in binary.exported_symbols]:
        yield f"does not export {ENTRY_POINT}"
    if not binary.has_code_signature:
        yield "has no signature, without which macOS on ARM loads nothing"


FAULT_FINDERS = {"Linux": linux_faults, "Windows": windows_faults, "Darwin": macos_faults}


def check_wheel(wheel: Path, target: Target) -> None:
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        module = Path(archive.extract(f"structlens_fast/_core{target.module_suffix}", folder))
        faults = list(FAULT_FINDERS[target.platform.system](module, target))
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        faults.append(f"is larger than {MAX_WHEEL_BYTES:,} bytes")
    if faults:
        sys.exit(f"{wheel.name} " + "; ".join(faults))
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.2f} MB")
