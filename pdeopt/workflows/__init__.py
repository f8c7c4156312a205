"""The jobs. Each workflow hands the inference a model and a way to minimise, stage by stage.

The workflows    locate, monitor, control, model, design      each reads from top to bottom
Their input      job, study_file, model_file                  a file, read and checked
                 setup, distributed                           from a study's keys to its problem
                 study_models                                 what a localisation asks of its models
On a mesh        mesh_models, hierarchy, coarse, route        those models, at each resolution
                 mesh_checks, description                     how they are questioned, and stated in words
In the open air  open_air, open_air_models, open_air_words    the same
Their output     answer, fit_entries, candidate_entries       a localisation's entries in result.json
                 caveats, steadiness, maps, site_arrays       its warnings, and its files
Monitoring       monitor_models, monitor_answer, monitor_files, monitor_log
A run            run, sitting, folder, progress               options, ranks, and the results folder
                 watcher, given_up                            the time limit, when a rank does not answer
Other commands   report, check, verified, simulate, simulation, open_air_simulation
"""
