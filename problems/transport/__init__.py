"""The PDE of a study, and the sources that drive it."""
