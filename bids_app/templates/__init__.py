"""Template spaces and atlases, and their cache."""
