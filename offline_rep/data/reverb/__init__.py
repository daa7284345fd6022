"""Reverb's official server and client, which load only on Python 3.11, in a side process."""
