"""The PDE of a study."""
