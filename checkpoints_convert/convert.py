"""The same as `dlmjax convert`; see --help."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch("convert")
