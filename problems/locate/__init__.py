"""Localisation: from sensor readings to sources, and how sure they are. Each module uses only those before it.

Predicting     experiment, steady, transient   the readings as a linear function of the sources' loads
               model                           that, on one mesh, for a layout of sources
               routes, store                   the same at speed, from the sensors' stored adjoints
Fitting        misfit, projection, descent     comparing, and local least squares
               problem                         the objective over the sites, for the driver
               coarse, survey                  which mesh is searched
               calibration                     the objective over fitted constants
               exchange, outliers, count       false minima, wild readings, and how many sources
               discretisation, estimate        the mesh's error, and the finish on the study's own mesh
               inquiry                         those steps in order, before and after the driver
Judging        uncertainty, coverage, caveats  intervals, blind spots and warnings
               maps, answer                    the results folder
Checking       verified                        the stored route against forward solves
"""
