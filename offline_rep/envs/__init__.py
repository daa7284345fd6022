"""Procgen, DeepMind Control and Gymnasium, behind one interface."""
