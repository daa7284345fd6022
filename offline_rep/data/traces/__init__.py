"""Datasets stored as actions, whose frames a deterministic environment renders again."""
