"""The same as `dlmjax benchmark`; see --help."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch("benchmark")
