/* Feature matrices as files. */
#include "formats/features_file.h"

#include "core/context.h"
#include "formats/coded_table.h"
#include "formats/hdf5_file.h"
#include "formats/ids_file.h"
#include "formats/input_objects.h"
#include "formats/matrix_output.h"
#include "formats/npy.h"
#include "formats/origin.h"

kd_status kd_features_load(kd_features **out, const char *path, const kd_ids *items, kd_error *error) {
    return kd_features_read_input(out, &(kd_input){.name = path}, items, error);
}

static kd_status read_source_row(float *out, const kd_row_source *source, size_t row_index, kd_error *error) {
    constexpr size_t PROGRESS_INTERVAL = 256;
    kd_progress progress = {"writing", "rows", row_index, source->row_count};
    if (source->context && row_index % PROGRESS_INTERVAL == 0)
        KD_CHECK(kd_report_progress(source->context, progress, error));
    return source->read(out, source->state, row_index, error);
}

/* `row` is a scratch buffer of source->width floats. */
typedef kd_status matrix_writer(kd_output *output, const kd_row_source *source, float *row, kd_error *error);

static kd_status write_npy(kd_output *output, const kd_row_source *source, float *row, kd_error *error) {
    kd_npy_header header = kd_npy_make_header(
        &(kd_array){.kind = KD_FLOAT, .item_size = sizeof(float), .shape = {2, {source->row_count, source->width}}});
    kd_output_write(output, header.bytes, sizeof header.bytes);
    for (size_t row_index = 0; row_index < source->row_count; row_index++) {
        KD_CHECK(read_source_row(row, source, row_index, error));
        kd_output_write(output, row, source->width * sizeof *row);
    }
    return KD_OK;
}

static kd_status write_csv(kd_output *output, const kd_row_source *source, float *row, kd_error *error) {
    kd_output_print(output, "%s", source->ids ? "id," : "");
    for (size_t column = 0; column < source->width; column++)
        kd_output_print(output, column + 1 < source->width ? "f%zu," : "f%zu\n", column);
    for (size_t row_index = 0; row_index < source->row_count; row_index++) {
        KD_CHECK(read_source_row(row, source, row_index, error));
        if (source->ids) {
            kd_csv_write_text(output, kd_ids_get(source->ids, row_index));
            kd_output_print(output, ",");
        }
        for (size_t column = 0; column < source->width; column++)
            kd_output_print(output, column + 1 < source->width ? "%.9g," : "%.9g\n", (double)row[column]);
    }
    return KD_OK;
}

static kd_status write_hdf5(kd_output *output, const kd_row_source *source, float *, kd_error *error) {
    kd_status status;
    float *values = kd_alloc(kd_multiply_saturating(source->row_count, source->width), sizeof *values);
    KD_TRY(KD_ALLOCATED(values, error));
    for (size_t row_index = 0; row_index < source->row_count; row_index++)
        KD_TRY(read_source_row(values + row_index * source->width, source, row_index, error));
    KD_TRY(kd_hdf5_write(output, values, source->row_count, source->width, source->ids, error));
done:
    free(values);
    return status;
}

static matrix_writer *select_writer(const char *path) {
    if (kd_ends_with(path, ".h5") || kd_ends_with(path, ".hdf5"))
        return write_hdf5;
    if (kd_ends_with(path, ".npy"))
        return write_npy;
    return kd_ends_with(path, ".csv") ? write_csv : nullptr;
}

kd_status kd_features_check_name(const char *path, kd_error *error) {
    return select_writer(path)
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_OPTION,
                         "%s: a matrix is written as .npy, .h5 or .csv, so its name must end in one", path);
}

kd_status kd_rows_save(const kd_row_source *source, const char *path, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_output output = {};
    float *row = KD_NEW(&arena, float, source->width);
    KD_TRY(KD_ALLOCATED(row, error));
    KD_TRY(kd_features_check_name(path, error));
    KD_TRY(kd_output_open(&output, path, error));
    output.context = source->context;
    KD_TRY(select_writer(path)(&output, source, row, error));
    KD_TRY(source->read(row, source->state, 0, error));
    kd_sidecar origin = {source->origin, row, source->width, source->marked};
    bool is_container = select_writer(path) != write_npy;
    KD_TRY(
        kd_matrix_commit(&output, (kd_matrix_metadata){source->row_count, source->ids, is_container, &origin}, error));
done:
    kd_output_release(&output);
    kd_arena_free(&arena);
    return status;
}

static kd_status read_row(float *out, const void *state, size_t row, kd_error *error) {
    (void)error;
    const kd_features *features = state;
    memcpy(out, kd_features_get_row(features, row), features->width * sizeof *out);
    return KD_OK;
}

kd_status kd_features_write(const kd_features *features, const char *path, const kd_context *context, kd_error *error) {
    return kd_rows_save(&(kd_row_source){features->row_count, features->width, features->ids, &features->origin,
                                         read_row, features, features, context},
                        path, error);
}

kd_status kd_features_save(const kd_features *features, const char *path, kd_error *error) {
    return kd_features_write(features, path, nullptr, error);
}
