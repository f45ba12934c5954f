"""`python -m feedline`."""

from feedline.cli import main

raise SystemExit(main())
