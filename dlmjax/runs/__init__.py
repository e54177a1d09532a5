"""The run folder: its records as dataclasses, and the only code that turns them into JSON."""
