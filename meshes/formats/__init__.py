"""Mesh files as plain arrays, without DOLFINx or MPI.

Each format's reader lists a file's `Contents`. `selection` picks the cells and groups from those and checks them, and
`process` runs both steps apart from the caller.
"""
