"""The same as `dlmjax reproduce`; see --help."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch("reproduce")
