"""The same as `dlmjax compute-match`; see --help."""

import sys

from dlmjax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["compute-match", *sys.argv[1:]]))
