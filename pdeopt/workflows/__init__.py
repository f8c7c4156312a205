"""The jobs. Each workflow hands the inference a model and a way to minimise, stage by stage.

The workflows     locate, control, model        each reads from top to bottom
                  monitor                       the same, for sources that come and go
Their input       job, study_file, model_file   a file, read and checked
                  setup, coarse, hierarchy      a study's models, at each resolution
                  study_models                  what a localisation asks of mesh_models and of open_air_models
                  open_air, open_air_words      a study's open-air model, and the paragraph that states it
                  monitor_models                a monitored site's model, in the open air or on a mesh
Their output      answer, caveats, maps         a localisation's entries in result.json, and its files
                  monitor_answer, monitor_files those of monitoring
                  monitor_log                   what a later run keeps, once the record has grown
A run             run, folder, progress         options, ranks, and the results folder
Other commands    check, simulate, simulation, open_air_simulation
"""
