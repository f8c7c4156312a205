"""The jobs. Each workflow hands the inference a model and a way to minimise, stage by stage.

The workflows     locate, control, model        each reads from top to bottom
Their input       job, study_file, model_file   a file, read and checked
                  setup, coarse, hierarchy      a study's models, at each resolution
Their output      answer, caveats, maps         a localisation's entries in result.json, and its files
A run             run, folder, progress         options, ranks, and the results folder
Other commands    check, simulate, simulation
"""
