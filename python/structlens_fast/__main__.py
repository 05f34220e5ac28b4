"""`python -m structlens_fast`, which is also what torchrun starts."""

from structlens_fast.cli import run_as_program

raise SystemExit(run_as_program())
