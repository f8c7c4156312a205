"""The optimisers. Arrays in, arrays out: no MPI, files or printing."""
