"""`python -m trio_codex`."""

from ._cli import main

raise SystemExit(main())
