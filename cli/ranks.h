/* Running the command as one of the ranks that mpirun or srun has started. */
#ifndef KINDRED_CLI_RANKS_H
#define KINDRED_CLI_RANKS_H

#include "command.h"

/* Returns whether KINDRED_MPI=no declares that each process has its own job. */
bool is_mpi_disabled(void);

/* Returns whether a launcher started this process as one of several MPI ranks. A single task of srun is not one. */
bool is_launched(void);

/* If a launcher started this process, sets the context's communicator, GPU and share of the node's cores. Ranks with
 * identical arguments form one communicator, in which only rank 0 prints. */
kd_status initialize_ranks(command_line *command, int argc, char **argv);

/* Finalizes MPI, which waits for the other ranks. */
void finalize_ranks(void);

#endif
