"""Readers of other libraries' dataset layouts. Each streams episodes for `write_rlds`."""
