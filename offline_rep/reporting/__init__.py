"""Turns finished runs into tables, figures and statistics, without TensorFlow."""
