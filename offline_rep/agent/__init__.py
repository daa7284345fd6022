"""The agent: the update step that trains any methods, and the actor."""
