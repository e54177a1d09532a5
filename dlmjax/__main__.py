"""`python -m dlmjax` is the `dlmjax` command."""

from dlmjax.cli.main import launch

if __name__ == "__main__":
    launch()
