"""Advection, diffusion and decay: the PDE of a study on a mesh. Each module uses only those before it.

physics, coefficients, boundaries, tabulated   the data, and their UFL expressions
equation, operator                             the weak form, and its factorised matrix
experiment, steady, transient                  the readings as a linear function of the sources' loads
model                                          the readings of given sources
responses, store                               the same for the inference, from stored adjoints or by solves
tracking                                       the mismatch between the sources' field and a target
control, limited_control, distributed          its minimisation: by a few sources, under limits, or by a field
"""
