"""The same as `dlmjax stitch`; see --help."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch("stitch")
