"""One transformer; families differ by a frozen config."""
