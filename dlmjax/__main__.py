"""`python -m dlmjax` is the `dlmjax` command."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
