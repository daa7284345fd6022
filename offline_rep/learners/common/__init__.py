"""Critics, actors and other parts that several learners share."""
