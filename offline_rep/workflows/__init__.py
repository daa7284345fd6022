"""Entry points that combine the packages below them."""
