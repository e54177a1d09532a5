"""The same as `dlmjax stitch`; see --help."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["stitch", *sys.argv[1:]]))
