"""The ask-evaluate-tell loop, its journal, and the places where evaluations run.

One evaluation   offers, functions, limits    what a problem or a function gives the driver
                 evaluate
One search       loop, search                 the loop and its limits; an optimiser that its journal can rebuild
                 designs                      the same for a search over whole fields
A whole run      stages                       many searches under one journal and one deadline
On disk          journal, checkpoint, files, locks
Where they run   workers                      in this process, or on an Executor
                 groups, dispatch             on groups of MPI ranks: their side, and rank 0's
                 process, watch, waiting      launchers and signals; when to give up a rank
"""
