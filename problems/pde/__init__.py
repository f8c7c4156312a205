"""`PdeProblem`: an objective and its adjoint gradient, derived from any weak form."""
