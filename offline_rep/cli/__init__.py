"""The command line. Each command's file defines flags and calls one function.

TensorFlow is not imported until the flags are parsed, so help and flag errors appear at once.
"""
