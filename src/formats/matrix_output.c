#include "formats/matrix_output.h"

#include "formats/ids_file.h"

#include <errno.h>
#include <unistd.h>

enum { MAX_LINK_COUNT = 8, SIDECARS_PER_PATH = 2 };

/* A container without ids must not pick up those of a sidecar file. */
static kd_status check_no_sidecar_ids(const char *path, size_t row_count, kd_error *error) {
    kd_ids *ids = nullptr;
    kd_status status = kd_ids_load_sidecar(&ids, &(kd_input){.name = path}, row_count, nullptr, error);
    if (ids || status == KD_ERROR_INPUT)
        status = KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the matrix has no ids, and would be read with those of an existing sidecar file; choose another name",
            path);
    kd_ids_free(ids);
    return status;
}

static kd_status write_sidecars(kd_output sidecars[static SIDECARS_PER_PATH], kd_arena *arena,
                                kd_matrix_metadata metadata, const char *path, kd_error *error) {
    if (!metadata.is_container)
        KD_CHECK(kd_ids_write_sidecar(&sidecars[0], arena, metadata.ids, path, error));
    else if (!metadata.ids)
        KD_CHECK(check_no_sidecar_ids(path, metadata.row_count, error));
    return metadata.origin ? kd_origin_write_sidecar(&sidecars[1], arena, *metadata.origin, path, error) : KD_OK;
}

kd_status kd_matrix_commit(kd_output *matrix, kd_matrix_metadata metadata, kd_error *error) {
    KD_CHECK(kd_output_close(matrix, error));
    kd_status status;
    kd_arena arena = {};
    kd_output sidecars[(1 + MAX_LINK_COUNT) * SIDECARS_PER_PATH] = {};
    size_t sidecar_count = 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", matrix->name);
    int lock = kd_lock_parent_directory(matrix->target);
    do {
        if (sidecar_count == KD_LENGTH(sidecars))
            KD_TRY(KD_FAIL_SYSTEM(error, ELOOP, "write", matrix->name));
        if (!kd_ends_with(path, strrchr(matrix->name, '.')))
            KD_RAISE(error, KD_ERROR_INPUT,
                     "%s is a symbolic link to %s, which has another extension; remove the link or choose another name",
                     matrix->name, path);
        KD_TRY(write_sidecars(sidecars + sidecar_count, &arena, metadata, path, error));
        sidecar_count += SIDECARS_PER_PATH;
    } while (kd_follow_link(path));
    KD_TRY(kd_outputs_commit(matrix, sidecars, sidecar_count, error));
done:
    if (lock >= 0)
        close(lock);
    for (size_t i = 0; i < KD_LENGTH(sidecars); i++)
        kd_output_release(&sidecars[i]);
    kd_arena_free(&arena);
    return status;
}
