"""Inference: what to fit, and how sure the fit is. It works on arrays, for any model that problem.py describes.

Comparing     misfit, strengths, projection   residuals, and the unknowns that enter them linearly
Fitting       model_fit                       a forward model's parameters
              sources, starts, constants      sources, their first guesses, and a linear response's constants
              listed                          sources that can lie only at candidates
              nuisance, independence          a model's own errors, fitted with the sources; the readings' weight
Deciding      estimate, minima                what is known so far, and the search for its minima
              robust, count, levels           outliers, the number of sources, and coarse and fine models
Judging       uncertainty, resampling         standard deviations, intervals and regions
              verdict, diagnosis              whether the fit explains the readings, and if not, why
              attribution, intermittency      each candidate's probability; whether a source came and went
              sensor_design                   blind spots, and the next sensor
              joint_diagnosis                 the verdict on a fit with nuisance parameters
Monitoring    events                          sources that come and go, in a long record
"""
