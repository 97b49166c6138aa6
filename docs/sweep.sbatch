#!/usr/bin/env bash
# The valve study with one trial to each job of an array: 16 models and 13 focal-loss trials.
#
#   trials=$(sbatch --parsable --array=0-28 docs/sweep.sbatch manifest.csv runs/valve_paper)
#   sbatch --dependency=afterany:$trials docs/sweep.sbatch manifest.csv runs/valve_paper
#
# The second job finishes whatever is left, retrains the selected model and writes the report.
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the time limit, SIGTERM makes thv save a checkpoint and exit with status 130.
#SBATCH --signal=TERM@120

srun thv sweep --config=configs/valve_paper.py --config.data.source="$1" --workdir="$2" \
  --config.runtime.threads=4 ${SLURM_ARRAY_TASK_ID:+--trial=$SLURM_ARRAY_TASK_ID}
status=$?

# Slurm does not requeue a job at its time limit, so the job does. The next run resumes.
if [ "$status" -eq 130 ]; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
