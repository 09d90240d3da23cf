/* The task matrix, and its files: SciPy's sparse .npz, and the HDF5 of the paper's code. */
#include "tasks/task_matrix.h"

#include "formats/hdf5_file.h"
#include "formats/ids_file.h"
#include "formats/matrix_output.h"
#include "formats/npz.h"

#include <math.h>

kd_status kd_tasks_allocate(kd_tasks **out, const kd_ids *ids, const char *name, kd_error *error) {
    kd_tasks *tasks = kd_alloc(1, sizeof *tasks);
    KD_CHECK(KD_ALLOCATED(tasks, error));
    tasks->name = kd_arena_format(&tasks->arena, "%s", name);
    tasks->ids = ids ? kd_ids_copy(ids) : nullptr;
    if (!tasks->name || (ids && !tasks->ids)) {
        kd_tasks_free(tasks);
        return KD_NO_MEMORY(error);
    }
    *out = tasks;
    return KD_OK;
}

void kd_tasks_free(kd_tasks *tasks) {
    if (!tasks)
        return;
    kd_arena_free(&tasks->arena);
    kd_ids_free(tasks->ids);
    free(tasks);
}

/* A sparse matrix as its file stores it. In CSR and CSC, `majors` holds the start of each row or column; in COO it
 * holds each entry's row. */
typedef struct stored_matrix {
    const char *path;
    kd_arena *arena;
    bool is_compressed, by_column;
    size_t dimensions[2]; /* major, minor */
    kd_array majors, minors, values;
} stored_matrix;

static kd_array make_vector(kd_kind kind, size_t item_size, const void *data, size_t element_count) {
    return (kd_array){.kind = kind, .item_size = item_size, .shape = {1, {element_count}}, .data = data};
}

static kd_status fail_corrupt(const stored_matrix *stored, const char *reason, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: the sparse matrix is corrupt: %s", stored->path, reason);
}

static kd_status read_numbers(kd_array *out, kd_npz *npz, const char *key, const stored_matrix *stored,
                              kd_error *error) {
    KD_CHECK(kd_npz_read(out, stored->arena, npz, key, error));
    return kd_array_is_text(out) ? fail_corrupt(stored, "an array contains text instead of numbers", error) : KD_OK;
}

static kd_status check_shape(double row_count, double column_count, const char *name, kd_error *error) {
    if (row_count >= 1 && row_count <= (double)KD_MAX_TASK_ROWS && column_count >= 1 &&
        column_count <= (double)KD_MAX_LATENTS)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: %.0f x %.0f is empty or exceeds the limit of %d images by %d latents",
                   name, row_count, column_count, KD_MAX_TASK_ROWS, KD_MAX_LATENTS);
}

static kd_status read_stored(stored_matrix *stored, kd_npz *npz, kd_error *error) {
    if (!kd_npz_is_sparse(npz))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not a sparse matrix; write one with scipy.sparse.save_npz()",
                       stored->path);
    kd_array format, shape;
    KD_CHECK(kd_npz_read(&format, stored->arena, npz, "format", error));
    char name[4] = {}; /* from bytes or from UTF-32 */
    for (size_t i = 0, length = 0; i < kd_shape_count_elements(format.shape) * format.item_size && length < 3; i++)
        if (format.data[i])
            name[length++] = format.data[i];
    stored->by_column = strcmp(name, "csc") == 0;
    stored->is_compressed = stored->by_column || strcmp(name, "csr") == 0;
    if (!stored->is_compressed && strcmp(name, "coo") != 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: sparse format \"%s\" is not read; convert it with .tocsr()",
                       stored->path, name);

    KD_CHECK(read_numbers(&shape, npz, "shape", stored, error));
    if (kd_shape_count_elements(shape.shape) != 2)
        return fail_corrupt(stored, "it does not have two dimensions", error);
    double rows = kd_array_get_element(&shape, 0), columns = kd_array_get_element(&shape, 1);
    KD_CHECK(check_shape(rows, columns, stored->path, error));
    stored->dimensions[stored->by_column] = (size_t)rows;
    stored->dimensions[!stored->by_column] = (size_t)columns;

    KD_CHECK(read_numbers(&stored->values, npz, "data", stored, error));
    KD_CHECK(read_numbers(&stored->majors, npz, stored->is_compressed ? "indptr" : "row", stored, error));
    KD_CHECK(read_numbers(&stored->minors, npz, stored->is_compressed ? "indices" : "col", stored, error));
    size_t entry_count = kd_shape_count_elements(stored->values.shape);
    if (kd_shape_count_elements(stored->minors.shape) != entry_count ||
        kd_shape_count_elements(stored->majors.shape) !=
            (stored->is_compressed ? stored->dimensions[0] + 1 : entry_count))
        return fail_corrupt(stored, "the lengths of its arrays disagree", error);
    if (rows > 1e5 + 100 * (double)entry_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: it declares %.0f images, but has only %zu entries", stored->path,
                       rows, entry_count);
    return KD_OK;
}

static kd_status read_npz(stored_matrix *stored, kd_error *error) {
    kd_npz *npz;
    KD_CHECK(kd_npz_open(&npz, stored->path, error));
    kd_status status = read_stored(stored, npz, error);
    kd_npz_close(npz);
    return status;
}

/* Appends a dataset of a row's group. */
static kd_status append_dataset(kd_array *list, size_t *capacity, kd_hdf5 *file, size_t row, const char *dataset,
                                const stored_matrix *stored, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_array array;
    char name[64];
    snprintf(name, sizeof name, "%zu/%s", row, dataset);
    KD_TRY(kd_hdf5_read(&array, &arena, file, name, error));
    if (kd_array_is_text(&array))
        KD_TRY(fail_corrupt(stored, "an array contains text instead of numbers", error));
    size_t *element_count = &list->shape.dimensions[0];
    KD_TRY(KD_ALLOCATED(
        kd_reserve(&list->data, capacity, *element_count + kd_shape_count_elements(array.shape) + 1, sizeof(float)),
        error));
    kd_array_to_floats((float *)list->data + *element_count, &array);
    *element_count += kd_shape_count_elements(array.shape);
done:
    kd_arena_free(&arena);
    return status;
}

/* A group for each row, with its indices and activations. The file does not say how many latents there are. */
static kd_status read_hdf5(stored_matrix *stored, kd_error *error) {
    kd_status status;
    kd_hdf5 *file = nullptr;
    size_t capacities[2] = {};
    stored->minors = stored->values = make_vector(KD_FLOAT, sizeof(float), nullptr, 0);
    KD_TRY(kd_hdf5_open(&file, stored->path, error));
    size_t row_count = kd_hdf5_count_numbered_rows(file);
    if (row_count == 0 || row_count > KD_MAX_TASK_ROWS)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: tasks in HDF5 are a group for each image, named 0, 1 and so on",
                 stored->path);
    size_t *starts = KD_NEW(stored->arena, size_t, row_count + 1);
    KD_TRY(KD_ALLOCATED(starts, error));
    for (size_t row = 0; row < row_count; row++) {
        KD_TRY(append_dataset(&stored->minors, &capacities[0], file, row, "indices", stored, error));
        KD_TRY(append_dataset(&stored->values, &capacities[1], file, row, "activations", stored, error));
        starts[row + 1] = stored->values.shape.dimensions[0];
        if (stored->minors.shape.dimensions[0] != starts[row + 1])
            KD_TRY(fail_corrupt(stored, "the lengths of its arrays disagree", error));
    }
    double max_index = 0;
    for (size_t entry = 0; entry < starts[row_count]; entry++)
        max_index = fmax(max_index, kd_array_get_element(&stored->minors, entry));
    stored->is_compressed = true;
    stored->dimensions[0] = row_count;
    stored->dimensions[1] = (size_t)fmin(max_index + 1, KD_MAX_LATENTS);
    stored->majors = make_vector(KD_UNSIGNED, sizeof *starts, starts, row_count + 1);
done:
    kd_arena_adopt(stored->arena, (void *)stored->minors.data);
    kd_arena_adopt(stored->arena, (void *)stored->values.data);
    kd_hdf5_close(file);
    return status ? status : KD_ARENA_STATUS(stored->arena, error);
}

/* Updates `*major` from the major index of the previous entry to that of `entry`. Returns false if it is out of
 * range. */
static bool advance_major(size_t *major, const stored_matrix *stored, size_t entry) {
    if (!stored->is_compressed) {
        double value = kd_array_get_element(&stored->majors, entry);
        *major = value >= 0 && value < (double)stored->dimensions[0] ? (size_t)value : stored->dimensions[0];
    }
    while (stored->is_compressed && *major < stored->dimensions[0] &&
           kd_array_get_element(&stored->majors, *major + 1) <= (double)entry)
        ++*major;
    return *major < stored->dimensions[0];
}

/* Builds the matrix whose rows are the major axis, with its entries in the file's order. */
static kd_status collect_entries(kd_sparse *out, kd_arena *arena, const stored_matrix *stored, kd_error *error) {
    size_t entry_count = kd_shape_count_elements(stored->values.shape);
    KD_CHECK(kd_sparse_new(out, arena, stored->dimensions[0], stored->dimensions[1], entry_count, error));
    size_t *cursor = out->starts + 1;
    for (size_t entry = 0, major = 0; entry < entry_count; entry++) {
        double minor = kd_array_get_element(&stored->minors, entry);
        if (!advance_major(&major, stored, entry) || !(minor >= 0 && minor < (double)stored->dimensions[1]))
            return fail_corrupt(stored, "an index lies outside its shape", error);
        cursor[major + 1]++;
    }
    for (size_t major = 0; major < out->row_count; major++)
        cursor[major + 1] += cursor[major];
    for (size_t entry = 0, major = 0; entry < entry_count; entry++) {
        advance_major(&major, stored, entry);
        out->indices[cursor[major]] = (uint32_t)kd_array_get_element(&stored->minors, entry);
        out->values[cursor[major]++] = (float)kd_array_get_element(&stored->values, entry);
    }
    return KD_OK;
}

/* Sums duplicate entries, as SciPy does, and removes zeros. The rows must be sorted. */
static kd_status merge_duplicates(kd_sparse *matrix, const char *path, kd_error *error) {
    size_t kept_count = 0;
    for (size_t row = 0, entry = 0; row < matrix->row_count; row++) {
        for (size_t end = matrix->starts[row + 1]; entry < end;) {
            uint32_t column = matrix->indices[entry];
            float value = 0;
            while (entry < end && matrix->indices[entry] == column)
                value += matrix->values[entry++];
            if (!isfinite(value))
                return KD_FAIL(error, KD_ERROR_INPUT,
                               "%s: NaN or an infinite value at row %zu, column %u (counting from 0)", path, row,
                               column);
            matrix->indices[kept_count] = column;
            matrix->values[kept_count] = value;
            kept_count += value != 0;
        }
        matrix->starts[row + 1] = kept_count;
    }
    return KD_OK;
}

/* Fills tasks->matrix with the entries of `stored`, sorted within each row. */
static kd_status build_matrix(kd_tasks *tasks, const stored_matrix *stored, kd_error *error) {
    kd_sparse as_stored, by_column;
    KD_CHECK(collect_entries(&as_stored, stored->arena, stored, error));
    by_column = as_stored;
    if (!stored->by_column)
        KD_CHECK(kd_sparse_transpose(&by_column, stored->arena, &as_stored, nullptr, as_stored.row_count, error));
    KD_CHECK(kd_sparse_transpose(&tasks->matrix, &tasks->arena, &by_column, nullptr, by_column.row_count, error));
    return merge_duplicates(&tasks->matrix, stored->path, error);
}

kd_status kd_tasks_load(kd_tasks **out, const char *path, const kd_ids *items, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_tasks *tasks = nullptr;
    stored_matrix stored = {.path = path, .arena = &arena};
    uint64_t stamp = kd_get_file_stamp(path);
    KD_TRY(kd_file_starts_with(path, KD_HDF5_MAGIC) ? read_hdf5(&stored, error) : read_npz(&stored, error));
    KD_TRY(kd_tasks_allocate(&tasks, nullptr, path, error));
    KD_TRY(
        kd_ids_load_sidecar(&tasks->ids, &(kd_input){.name = path}, stored.dimensions[stored.by_column], items, error));
    KD_TRY(kd_check_unchanged(path, stamp, error));
    KD_TRY(build_matrix(tasks, &stored, error));
    *out = tasks;
    tasks = nullptr;
done:
    kd_tasks_free(tasks);
    kd_arena_free(&arena);
    return status;
}

kd_status kd_tasks_new(kd_tasks **out, const kd_csr_matrix *matrix, const kd_ids *ids, const char *name,
                       kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_tasks *tasks = nullptr;
    stored_matrix stored = {.path = name,
                            .arena = &arena,
                            .is_compressed = true,
                            .dimensions = {matrix->row_count, matrix->column_count},
                            .majors = make_vector(KD_SIGNED, sizeof(size_t), matrix->row_starts, matrix->row_count + 1),
                            .minors =
                                make_vector(KD_UNSIGNED, sizeof(uint32_t), matrix->column_indices, matrix->entry_count),
                            .values = make_vector(KD_FLOAT, sizeof(float), matrix->values, matrix->entry_count)};
    KD_TRY(check_shape((double)matrix->row_count, (double)matrix->column_count, name, error));
    if (ids && kd_ids_count(ids) != matrix->row_count)
        KD_RAISE(error, KD_ERROR_INPUT, "%s has %zu rows, but %zu ids", name, matrix->row_count, kd_ids_count(ids));
    KD_TRY(kd_tasks_allocate(&tasks, ids, name, error));
    KD_TRY(build_matrix(tasks, &stored, error));
    *out = tasks;
    tasks = nullptr;
done:
    kd_tasks_free(tasks);
    kd_arena_free(&arena);
    return status;
}

kd_csr_matrix kd_tasks_get_matrix(const kd_tasks *tasks) {
    const kd_sparse *matrix = &tasks->matrix;
    return (kd_csr_matrix){matrix->row_count, matrix->column_count, matrix->starts[matrix->row_count],
                           matrix->starts,    matrix->indices,      matrix->values};
}

const kd_ids *kd_tasks_get_ids(const kd_tasks *tasks) {
    return tasks->ids;
}

kd_status kd_tasks_write(const kd_tasks *tasks, const char *path, const kd_context *context, kd_error *error) {
    if (!kd_ends_with(path, ".npz"))
        return KD_FAIL(error, KD_ERROR_OPTION, "%s: tasks are written as .npz, so the name must end in that", path);
    const kd_sparse *matrix = &tasks->matrix;
    const size_t shape[] = {matrix->row_count, matrix->column_count}, element_count = matrix->starts[matrix->row_count];
    const kd_npz_entry entries[] = {
        {"format", {.kind = KD_CHARACTERS, .item_size = 3, .data = "csr"}},
        {"shape", make_vector(KD_SIGNED, sizeof(size_t), shape, 2)},
        {"indptr", make_vector(KD_SIGNED, sizeof(size_t), matrix->starts, matrix->row_count + 1)},
        {"indices", make_vector(KD_SIGNED, sizeof(uint32_t), matrix->indices, element_count)},
        {"data", make_vector(KD_FLOAT, sizeof(float), matrix->values, element_count)}};
    kd_status status;
    kd_output output;
    KD_TRY(kd_output_open(&output, path, error));
    output.context = context;
    KD_TRY(kd_npz_write(&output, entries, KD_LENGTH(entries), error));
    KD_TRY(kd_matrix_commit(&output, (kd_matrix_metadata){.row_count = matrix->row_count, .ids = tasks->ids}, error));
done:
    kd_output_release(&output);
    return status;
}

kd_status kd_tasks_save(const kd_tasks *tasks, const char *path, kd_error *error) {
    return kd_tasks_write(tasks, path, nullptr, error);
}
