"""The local search over whole fields, on vectors that stay split over the ranks. docs/fields.md describes the method.

Read in this order: `space` (the vectors and their metric), `objective` (what is minimised), `memory` (L-BFGS),
`limits` (bounds and constraints), `steps` and `newton` (where to go), `descent` (how far), `stopping`, and `search`,
which adds continuation and the multipliers of pointwise constraints. `log_scale`, `starts` and `answer` serve a run.
"""
