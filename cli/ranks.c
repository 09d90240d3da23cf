#include "ranks.h"

#include <stdlib.h>
#include <string.h>

bool is_mpi_disabled(void) {
    const char *setting = getenv("KINDRED_MPI");
    return setting && strcmp(setting, "no") == 0;
}

bool is_launched(void) {
    static const char *const size_variables[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    const char *size = nullptr;
    for (size_t i = 0; !size && i < sizeof size_variables / sizeof *size_variables; i++)
        size = getenv(size_variables[i]);
    bool has_rank = getenv("PMIX_RANK") || getenv("PMI_RANK");
    bool is_single_rank = size && strcmp(size, "1") == 0;
    return has_rank && !is_single_rank && !is_mpi_disabled();
}

#ifndef KD_WITH_MPI

kd_status initialize_ranks(command_line *command, int argc, char **argv) {
    (void)argc, (void)argv;
    return !is_launched()
               ? KD_OK
               : set_command_error(
                     command, KD_ERROR_SYSTEM,
                     "this Kindred was built without MPI, so each rank would do the whole job.\n"
                     "Build it where MPI is installed; or for ranks with jobs of their own, set KINDRED_MPI=no.");
}

void finalize_ranks(void) {}

#else

#include "core/random.h"
#include "core/string_view.h"

#include <math.h>
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

/* MPI's default error handler aborts all ranks, so return codes are not checked. */
static MPI_Comm job_communicator;

/* MPI's blocking calls busy-wait, which takes CPU time from the rank that is still working. This polls instead, and
 * sleeps for a fraction of the elapsed time. */
static uint64_t allreduce_min(kd_team *communicator, uint64_t value) {
    (void)communicator;
    MPI_Request request;
    double start_time = MPI_Wtime();
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_UINT64_T, MPI_MIN, job_communicator, &request);
    for (int is_complete = 0; MPI_Request_get_status(request, &is_complete, MPI_STATUS_IGNORE), !is_complete;) {
        double elapsed_seconds = MPI_Wtime() - start_time;
        if (elapsed_seconds > 5e-4)
            usleep((useconds_t)(1e6 * fmin(elapsed_seconds / 50, 5e-3)));
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

static void allreduce_sum(kd_team *communicator, void *values, size_t count, bool is_double) {
    (void)communicator;
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, is_double ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, job_communicator);
}

static void broadcast_bytes(kd_team *communicator, void *bytes, size_t size, size_t root_rank) {
    (void)communicator;
    MPI_Bcast(bytes, (int)size, MPI_BYTE, (int)root_rank, job_communicator);
}

static void gather_bytes(kd_team *communicator, void *gathered, const void *local_bytes, size_t size) {
    (void)communicator;
    MPI_Gather(local_bytes, (int)size, MPI_BYTE, gathered, (int)size, MPI_BYTE, 0, job_communicator);
}

/* Returns this rank's share of the node's cores. A core in the affinity masks of n ranks counts as 1/n for each. */
static int compute_core_share(MPI_Comm node_communicator) {
    cpu_set_t allowed;
    int rank_counts[CPU_SETSIZE];
    double core_count = 0;
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0; core < CPU_SETSIZE; core++)
        rank_counts[core] = CPU_ISSET(core, &allowed);
    MPI_Allreduce(MPI_IN_PLACE, rank_counts, CPU_SETSIZE, MPI_INT, MPI_SUM, node_communicator);
    for (int core = 0; core < CPU_SETSIZE; core++)
        core_count += CPU_ISSET(core, &allowed) ? 1.0 / rank_counts[core] : 0;
    return (int)fmax(core_count + 1e-6, 1);
}

kd_status initialize_ranks(command_line *command, int argc, char **argv) {
    static kd_team communicator = {
        .least = allreduce_min, .sum = allreduce_sum, .broadcast = broadcast_bytes, .gather = gather_bytes};
    if (!is_launched())
        return KD_OK;
    int provided, rank, size;
    MPI_Comm node_communicator;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node_communicator);
    MPI_Comm_rank(node_communicator, &command->context.gpu);
    int core_count = compute_core_share(node_communicator);
    command->context.threads = getenv("OMP_NUM_THREADS") ? 0 : core_count;
    MPI_Comm_free(&node_communicator);

    uint64_t argument_hash = 0;
    for (int i = 1; i < argc; i++)
        argument_hash = kd_derive_key(argument_hash, kd_hash_string(kd_view_string(argv[i])));
    MPI_Comm_split(MPI_COMM_WORLD, (int)(argument_hash >> 33), 0, &job_communicator);
    MPI_Comm_rank(job_communicator, &rank);
    MPI_Comm_size(job_communicator, &size);
    communicator.rank = (size_t)rank;
    communicator.size = (size_t)size;
    command->context.team = size > 1 ? &communicator : nullptr;
    command->is_silent = rank > 0;
    return KD_OK;
}

void finalize_ranks(void) {
    if (is_launched())
        MPI_Finalize();
}

#endif
