"""Mesh files as plain arrays, without DOLFINx or MPI.

The readers      gmsh_files, xdmf_files, abaqus_files, meshio_files    each lists a file's `Contents`
Before reading   scripts, trial, sizes                                 what a file would run, and how large its mesh is
After reading    arrays, shapes, selection, checks                     the cells and groups, picked and checked
All of it        process                                               runs apart from the caller
"""
