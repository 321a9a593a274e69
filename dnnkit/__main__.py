"""`python -m dnnkit` is the `dnnkit` command."""

import sys

from dnnkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
