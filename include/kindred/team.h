/* A communicator for processes that run one job together. The command implements it with MPI; another program may
 * implement it over any transport.
 *
 * With a kd_team in their contexts, all ranks call kd_train(), kd_extract(), kd_extraction_features() or kd_call_run()
 * collectively, with the same arguments. Only rank 0 writes checkpoints, receives a call's result, and can save an
 * extraction. A failure on any rank is returned on every rank, and makes the communicator unusable. */
#ifndef KINDRED_TEAM_H
#define KINDRED_TEAM_H

#include <kindred/core.h>

/* The library invokes these callbacks in the same order on every rank, on the thread that called it. A rank contributes
 * less than 2 GiB to each. */
struct kd_team {
    size_t rank, size;

    /* Returns the minimum of `value` over the ranks. It precedes each of the other collectives, so ranks wait here. */
    uint64_t (*least)(kd_team *, uint64_t value);

    /* Replaces `count` floats, or doubles if `is_double`, by their sums over the ranks. */
    void (*sum)(kd_team *, void *values, size_t count, bool is_double);

    /* Copies `size` bytes from `root_rank` to every other rank. */
    void (*broadcast)(kd_team *, void *bytes, size_t size, size_t root_rank);

    /* Concatenates `size` bytes from each rank, in rank order, into rank 0's `gathered`. */
    void (*gather)(kd_team *, void *gathered, const void *local_bytes, size_t size);

    kd_status ended; /* the library records a failure here; initialize it to KD_OK */
};

#endif
