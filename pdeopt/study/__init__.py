"""Study files and their tables, read into validated plain data."""
