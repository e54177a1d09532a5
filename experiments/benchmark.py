"""The same as `dlmjax benchmark`; see --help."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
