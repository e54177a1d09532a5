"""The same as `dlmjax convert`; see --help."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
