"""Reads and writes RLDS datasets."""
