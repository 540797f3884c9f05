#!/bin/bash
# A sweep on a whole node with two cards: sbatch job.sbatch tasks.txt
# For more nodes, change --nodes alone. If time runs out, submit the same command again.
#SBATCH --exclusive
#SBATCH --nodes=1
#SBATCH --gres=gpu:2
#SBATCH --time=4:00:00

# Load modules and activate environments here: every task inherits them.

srun gpufarm "$@"
