#include "core/communicator.h"

#include "core/memory.h"

#include <string.h>
#include <unistd.h>

static constexpr size_t MAX_MESSAGE_SIZE = 1 << 30; /* in bytes */

kd_shard kd_get_shard(const kd_team *communicator, size_t item_count) {
    size_t rank = kd_get_rank(communicator), quotient = item_count / kd_get_rank_count(communicator),
           remainder = item_count % kd_get_rank_count(communicator);
    return (kd_shard){rank * quotient + kd_min(rank, remainder), quotient + (rank < remainder)};
}

kd_status kd_synchronize_status(kd_team *communicator, kd_status status, kd_error *error) {
    if (!communicator)
        return status;
    if (communicator->ended)
        return status ? status
                      : KD_FAIL(error, communicator->ended, "the communicator is unusable after an earlier failure");
    /* The minimum key wins. A cancellation sorts last, because another failure may have caused it. */
    uint64_t failure_key = (uint64_t)(status == KD_CANCELLED) << 48 | (uint64_t)communicator->rank << 8 | status;
    uint64_t min_key = communicator->least(communicator, status ? failure_key : UINT64_MAX);
    if (min_key == UINT64_MAX)
        return KD_OK;
    size_t rank = (uint32_t)(min_key >> 8);
    char host[256] = "";
    kd_error shared_error = {};
    if (error && status)
        shared_error = *error;
    if (error && status && !kd_is_root_rank(communicator)) {
        gethostname(host, sizeof host - 1);
        kd_error_prepend(&shared_error, "rank %zu on %s: ", communicator->rank, host);
    }
    communicator->broadcast(communicator, &shared_error, sizeof shared_error, rank);
    kd_error_copy(error, &shared_error);
    communicator->ended = (kd_status)(min_key & 0xff);
    return communicator->ended;
}

kd_status kd_allreduce_doubles(kd_team *communicator, double *values, size_t count, kd_error *error) {
    KD_CHECK(kd_synchronize_status(communicator, KD_OK, error));
    if (communicator)
        communicator->sum(communicator, values, count, true);
    return KD_OK;
}

kd_status kd_allreduce_floats(kd_team *communicator, float *values, size_t count, kd_error *error) {
    KD_CHECK(kd_synchronize_status(communicator, KD_OK, error));
    for (size_t first = 0, chunk_size = MAX_MESSAGE_SIZE / sizeof *values; communicator && first < count;
         first += chunk_size)
        communicator->sum(communicator, values + first, kd_min(chunk_size, count - first), false);
    return KD_OK;
}

kd_status kd_broadcast_bytes(kd_team *communicator, void *bytes, size_t size, kd_error *error) {
    KD_CHECK(kd_synchronize_status(communicator, KD_OK, error));
    for (size_t first = 0; communicator && first < size; first += MAX_MESSAGE_SIZE)
        communicator->broadcast(communicator, (char *)bytes + first, kd_min(MAX_MESSAGE_SIZE, size - first), 0);
    return KD_OK;
}

kd_status kd_gather_bytes(char **gathered, size_t *stride, kd_team *communicator, const void *local_bytes, size_t size,
                          kd_error *error) {
    *gathered = nullptr;
    KD_CHECK(kd_synchronize_status(communicator, KD_OK, error));
    *stride = communicator ? ~communicator->least(communicator, ~(uint64_t)size) : size;
    if (*stride == 0)
        return KD_OK;
    char *padded = kd_alloc(*stride, 1),
         *parts = kd_is_root_rank(communicator) ? kd_alloc(kd_get_rank_count(communicator), *stride) : nullptr;
    bool is_allocated = padded && (parts || !kd_is_root_rank(communicator));
    kd_status status = kd_synchronize_status(communicator, KD_ALLOCATED(is_allocated, error), error);
    if (is_allocated && status == KD_OK) {
        if (size)
            memcpy(communicator ? padded : parts, local_bytes, size);
        if (communicator)
            communicator->gather(communicator, parts, padded, *stride);
        *gathered = parts;
        parts = nullptr;
    }
    free(padded);
    free(parts);
    return status;
}

kd_status kd_check_ranks_match(kd_team *communicator, uint64_t hash, const char *plural_noun, kd_error *error) {
    uint64_t root_hash = hash;
    KD_CHECK(kd_broadcast_bytes(communicator, &root_hash, sizeof root_hash, error));
    return kd_synchronize_status(
        communicator,
        root_hash == hash ? KD_OK : KD_FAIL(error, KD_ERROR_INPUT, "%s differ from rank 0's", plural_noun), error);
}
