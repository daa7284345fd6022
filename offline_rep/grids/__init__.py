"""Runs a table of configurations, locally or on Slurm."""
