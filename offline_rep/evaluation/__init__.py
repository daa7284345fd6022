"""Loads trained agents, and scores their policies and encoders."""
