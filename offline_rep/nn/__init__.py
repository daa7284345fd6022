"""The method interface, and the layers, distributions and optimiser that methods use."""
