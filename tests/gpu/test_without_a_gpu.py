import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton", minversion="3.4")

POINTERS = {
    "*i64": "lengths factors hashes order",
    "*i32": "flags last_use masks heads",
    "*fp32": "centres norms steps lows highs",
    "*fp16": "rounded",
    "*fp64": "squares",
    "fp32": "margin",
}
TYPES = {name: kind for kind, names in POINTERS.items() for name in names.split()}


@pytest.mark.parametrize("tests", ["hard_cases", "not hard_cases"])
def test_the_kernels_under_the_interpreter(tests):
    file = Path(__file__).with_name("test_triton.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", str(file), "-k", tests],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout


@pytest.mark.parametrize(("architecture", "product"), [(80, "mma.sync"), (90, "wgmma")])
def test_the_kernels_compile(architecture, product, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from structlens_fast.gpu import fused, kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def assembly(kernel, states, ones=(), **options):
        """As at a launch, pointers are known to be aligned, and an argument of 1 is a constant."""
        types = {**TYPES, "states": states, **dict.fromkeys(ones, "constexpr")}
        signature = {name: types.get(name, "i32") for name in kernel.arg_names}
        aligned = {
            (index,): [["tt.divisibility", 16]]
            for index, (name, kind) in enumerate(signature.items())
            if kind.startswith("*") or name == "padded"
        }
        constants = {name: 1 for name in ones if name in signature}
        source = ASTSource(kernel, signature, constants, aligned)
        return triton.compile(source, GPUTarget("cuda", architecture, 32), options).asm["ptx"]

    assert product in assembly(kernels.sift, None, **fused.SIFT_OPTIONS)
    ones = ("n", "d", "total", "end")
    assert product in assembly(kernels.sift, None, ones, **fused.SIFT_OPTIONS)
    for states, constant in [("*bf16", ()), ("*fp16", ()), ("*fp32", ()), ("*fp32", ones)]:
        assert "f16" in assembly(kernels.prepare, states, constant)
        assert "st.global" in assembly(kernels.link, states, constant)
        assert "st.global" in assembly(kernels.decide, states, constant) or constant
