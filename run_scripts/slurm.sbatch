#!/usr/bin/env bash
# A template: copy it, and set the four #SBATCH lines for your site. docs/clusters.md explains the rest.
#
#     PDEOPT=~/pdeopt sbatch slurm.sbatch study.toml --out results [more options of pdeopt run]
#
# Submitting the same line again resumes.
#SBATCH --job-name=pdeopt
#SBATCH --ntasks=64
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
set -euo pipefail

# Leave five minutes for the results and the report. An older Slurm does not give the end: keep 4 hours equal to --time.
now=$(date +%s)
limit=$((${SLURM_JOB_END_TIME:-$((now + 4 * 3600))} - now - 300))

export OMP_NUM_THREADS=1

# With the project's own environment and its MPICH. Create it first, on a login node: run_scripts/in-env true
exec "${PDEOPT:?set PDEOPT to the checkout}/run_scripts/in-env" \
    mpirun -n "$SLURM_NTASKS" pdeopt run --time-limit "$limit" "$@"

# With the site's MPI and DOLFINx, put these lines in place of the command above:
#     module load fenics-dolfinx
#     source ~/pdeopt-venv/bin/activate
#     exec srun pdeopt run --time-limit "$limit" "$@"
