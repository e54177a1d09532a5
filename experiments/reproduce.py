"""The same as `dlmjax reproduce`; see --help."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["reproduce", *sys.argv[1:]]))
