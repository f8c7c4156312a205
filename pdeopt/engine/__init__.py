"""The optimisers. Arrays in, arrays out: no MPI, files or printing.

The front       optimizer, records, result, settings    what goes in and comes out
                strategy, history                       what a method is given
LAGO            lago, presets, local, least_squares     the selector, its settings, and single descents
                stopping, evidence, audit               when to stop; noise and wrong gradients
Its global side explorer, acquisition, additive, warp, symmetry
Its descents    pool, descent, ending, companions       which descent steps next, and when it ends
                unconstrained_descent, trust_region     a step within bounds
                surrogates, neighbours, block_sum       local processes
                limited_memory, bundle, kinks           models for many parameters, and for kinks
Constraints     stated, constraints, rows, sides, merit         from the user's forms to one
                constrained_descent, constrained_step, row_models
SSEI            ssei, ssei_subspaces, ssei_multipoint, constrained_ssei
Tools           gp, kernels, programs, nonnegative
"""
