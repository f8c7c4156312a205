"""The schema of a study file, and reading one into it."""
