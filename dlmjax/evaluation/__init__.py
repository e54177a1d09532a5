"""Runs a graph of methods on a task, and summarises it. Every experiment goes through here."""
