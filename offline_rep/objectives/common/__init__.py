"""Losses and heads that several objectives share."""
