"""Code that the side process runs. It must work on Python 3.11, without the rest of the package."""
