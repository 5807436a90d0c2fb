#!/bin/bash
# Run a study as one batch job, with a worker on each of its cores:
#
#     sbatch deploy/slurm/study.sbatch PIPELINE.toml -o results
#
# Or let a small job hold the scheduler, and start workers as jobs of their own:
#
#     sbatch --cpus-per-task=2 --mem=8G deploy/slurm/study.sbatch PIPELINE.toml --cluster deploy/slurm/cluster.toml
#
# Activate the environment that has brainscale first. A job that is requeued or submitted again resumes.
#
#SBATCH --job-name=brainscale-study
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --output=brainscale-%j.log
#SBATCH --open-mode=append
set -euo pipefail

workers=(--workers "$SLURM_CPUS_PER_TASK")
for argument in "$@"; do
    case $argument in --cluster* | --scheduler* | --workers*) workers=() ;; esac
done

# The workers' jobs must not inherit this job's size.
unset SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU
exec brainscale run "$@" ${workers[@]+"${workers[@]}"}
