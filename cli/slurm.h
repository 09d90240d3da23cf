/* The tasks of a Slurm step that are not connected by MPI, as plain `srun -n 8` starts them. */
#ifndef KINDRED_CLI_SLURM_H
#define KINDRED_CLI_SLURM_H

#include "command.h"

/* In such a task, claims the job's outputs, and fails if another task of the step has claimed one. */
kd_status claim_slurm_outputs(command_line *command);

#endif
