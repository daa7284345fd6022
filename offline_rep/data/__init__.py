"""Datasets: stored formats, the frame store and sampling."""
