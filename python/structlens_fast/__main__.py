"""`python -m structlens_fast`, which is also what torchrun starts."""

from structlens_fast.cli import main

raise SystemExit(main())
