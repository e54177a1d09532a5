"""Recipes for the small models."""
