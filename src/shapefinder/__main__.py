"""`python -m shapefinder` is the same as the `shapefinder` command."""

from shapefinder.cli import main

raise SystemExit(main())
