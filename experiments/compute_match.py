"""The same as `dlmjax compute-match`; see --help."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch("compute-match")
