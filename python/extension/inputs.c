/* Python's arrays, tables and handles as a kd_input. Arrays are borrowed, and not copied. */
#include "extension.h"

typedef struct converted_input {
    kd_input input;
    kd_ndarray array;
    kd_table table;
    kd_origin origin;
    kd_ids *ids, *column_names;
    kd_tasks *tasks;
    kd_column *columns;
    Py_buffer *views;
    size_t view_count;
    struct converted_input *next;
} converted_input;

void free_input_pool(input_pool *pool) {
    while (pool->inputs) {
        converted_input *converted = pool->inputs;
        pool->inputs = converted->next;
        for (size_t i = 0; i < converted->view_count; i++)
            PyBuffer_Release(&converted->views[i]);
        for (size_t i = 0; i < converted->table.column_count; i++)
            free((void *)converted->columns[i].texts);
        free(converted->views);
        free(converted->columns);
        kd_tasks_free(converted->tasks);
        kd_ids_free(converted->ids);
        kd_ids_free(converted->column_names);
        free(converted);
    }
}

static void *allocate_zeroed(size_t count, size_t size) {
    void *block = calloc(count + 1, size);
    return block ? block : PyErr_NoMemory();
}

/* Returns a view of a contiguous array. `converted->views` must have room for it. */
static const Py_buffer *borrow_buffer(converted_input *converted, PyObject *array) {
    Py_buffer *view = &converted->views[converted->view_count];
    if (PyObject_GetBuffer(array, view, PyBUF_ANY_CONTIGUOUS | PyBUF_FORMAT) != 0)
        return nullptr;
    converted->view_count++;
    return view;
}

/* Returns the elements of a vector, each of which must have `element_size` bytes, and sets `*length`. */
static const void *borrow_vector(size_t *length, converted_input *converted, PyObject *array, size_t element_size) {
    const Py_buffer *view = borrow_buffer(converted, array);
    if (!view)
        return nullptr;
    if ((size_t)view->itemsize != element_size)
        return PyErr_Format(PyExc_TypeError, "expected elements of %zu bytes, not %zd", element_size, view->itemsize);
    *length = (size_t)view->len / element_size;
    return view->buf;
}

/* Splits bytes in which a NUL ends each string, and sets `*count`. The caller frees the list. */
static const char **split_strings(size_t *count, PyObject *bytes) {
    char *start;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(bytes, &start, &length) != 0)
        return nullptr;
    *count = 0;
    for (Py_ssize_t i = 0; i < length; i++)
        *count += start[i] == '\0';
    const char **strings = (const char **)allocate_zeroed(*count, sizeof *strings);
    for (size_t i = 0; strings && i < *count; i++, start += strlen(start) + 1)
        strings[i] = start;
    return strings;
}

/* Leaves `*out` NULL if `bytes` is None. */
static bool convert_names(kd_ids **out, const char *input_name, PyObject *bytes) {
    if (bytes == Py_None)
        return true;
    size_t count;
    kd_error error;
    const char **names = split_strings(&count, bytes);
    bool is_converted = names && check_status(kd_ids_create(out, names, count, input_name, &error), &error, nullptr);
    free((void *)names);
    return is_converted;
}

static bool convert_array(converted_input *converted, PyObject *array, PyObject *training_hashes) {
    converted->views = allocate_zeroed(2, sizeof *converted->views);
    const Py_buffer *view = converted->views ? borrow_buffer(converted, array) : nullptr;
    if (!view)
        return false;
    bool is_float32 = strcmp(view->format, "f") == 0;
    if (view->ndim > KD_MAX_NDARRAY_RANK || (!is_float32 && strcmp(view->format, "d") != 0))
        return PyErr_Format(PyExc_ValueError, "%s: expected a numeric array of up to %d dimensions, not %d",
                            converted->input.name, KD_MAX_NDARRAY_RANK, view->ndim);
    converted->array = (kd_ndarray){.values = view->buf,
                                    .dtype = is_float32 ? KD_DTYPE_FLOAT32 : KD_DTYPE_FLOAT64,
                                    .rank = (size_t)view->ndim,
                                    .is_column_major = !PyBuffer_IsContiguous(view, 'C')};
    for (int axis = 0; axis < view->ndim; axis++)
        converted->array.dimensions[axis] = (size_t)view->shape[axis];
    converted->input.array = &converted->array;
    if (training_hashes != Py_None)
        converted->input.training_hashes =
            borrow_vector(&converted->input.training_hash_count, converted, training_hashes, sizeof(uint64_t));
    return !PyErr_Occurred();
}

static bool convert_column(kd_column *out, converted_input *converted, PyObject *column) {
    PyObject *values, *codes;
    size_t row_count = 0;
    if (!PyArg_ParseTuple(column, "yOO", &out->name, &values, &codes))
        return false;
    if (PyBytes_Check(values))
        out->texts = split_strings(&out->value_count, values);
    else
        out->numbers = borrow_vector(&out->value_count, converted, values, sizeof *out->numbers);
    if (PyErr_Occurred() || !(out->codes = borrow_vector(&row_count, converted, codes, sizeof *out->codes)))
        return false;
    if (out != converted->columns && row_count != converted->table.row_count)
        return PyErr_Format(PyExc_ValueError, "%s: the columns differ in length", converted->input.name);
    converted->table.row_count = row_count;
    return true;
}

static bool convert_table(converted_input *converted, PyObject *columns) {
    Py_ssize_t column_count = PyList_Size(columns);
    if (column_count < 0 || !(converted->columns = allocate_zeroed((size_t)column_count, sizeof *converted->columns)) ||
        !(converted->views = allocate_zeroed(2 * (size_t)column_count, sizeof *converted->views)))
        return false;
    converted->table = (kd_table){.column_count = (size_t)column_count, .columns = converted->columns};
    converted->input.table = &converted->table;
    for (Py_ssize_t i = 0; i < column_count; i++)
        if (!convert_column(&converted->columns[i], converted, PyList_GetItem(columns, i)))
            return false;
    return true;
}

/* The ids, if any, must have been converted. */
static bool convert_tasks(converted_input *converted, PyObject *csr) {
    PyObject *starts, *indices, *values;
    Py_ssize_t column_count;
    kd_csr_matrix matrix = {};
    size_t start_count = 0, index_count = 0;
    kd_error error;
    if (!PyArg_ParseTuple(csr, "nOOO", &column_count, &starts, &indices, &values) ||
        !(converted->views = allocate_zeroed(3, sizeof *converted->views)) ||
        !(matrix.row_starts = borrow_vector(&start_count, converted, starts, sizeof *matrix.row_starts)) ||
        !(matrix.column_indices = borrow_vector(&index_count, converted, indices, sizeof *matrix.column_indices)) ||
        !(matrix.values = borrow_vector(&matrix.entry_count, converted, values, sizeof *matrix.values)))
        return false;
    if (start_count == 0 || index_count != matrix.entry_count)
        return PyErr_Format(PyExc_ValueError, "%s: the sparse matrix is corrupt", converted->input.name);
    matrix.row_count = start_count - 1;
    matrix.column_count = (size_t)column_count;
    kd_status status = kd_tasks_new(&converted->tasks, &matrix, converted->ids, converted->input.name, &error);
    converted->input = (kd_input){.name = converted->input.name, .tasks = converted->tasks};
    return check_status(status, &error, nullptr);
}

static bool convert_handle(kd_input *input, PyObject *handle) {
    if (PyCapsule_IsValid(handle, SAE_CAPSULE))
        return (input->sae = PyCapsule_GetPointer(handle, SAE_CAPSULE));
    return (input->model = PyCapsule_GetPointer(handle, MODEL_CAPSULE));
}

const kd_input *convert_input(input_pool *pool, PyObject *input) {
    PyObject *array, *table, *tasks, *handle, *ids, *training_hashes, *column_names;
    const char *origin;
    kd_error error;
    converted_input *converted = allocate_zeroed(1, sizeof *converted);
    if (!converted)
        return nullptr;
    converted->next = pool->inputs;
    pool->inputs = converted;
    if (!PyArg_ParseTuple(input, "yOOOOOzOO", &converted->input.name, &array, &table, &tasks, &handle, &ids, &origin,
                          &training_hashes, &column_names))
        return nullptr;
    converted->input.origin = &converted->origin;
    bool is_converted = convert_names(&converted->ids, converted->input.name, ids) &&
                        convert_names(&converted->column_names, converted->input.name, column_names) &&
                        (!origin || check_status(kd_origin_parse(&converted->origin, origin, &error), &error, nullptr));
    converted->input.ids = converted->ids;
    converted->input.column_names = converted->column_names;
    if (is_converted && array != Py_None)
        is_converted = convert_array(converted, array, training_hashes);
    else if (is_converted && table != Py_None)
        is_converted = convert_table(converted, table);
    else if (is_converted && tasks != Py_None)
        is_converted = convert_tasks(converted, tasks);
    else if (is_converted && handle != Py_None)
        is_converted = convert_handle(&converted->input, handle);
    return is_converted ? &converted->input : nullptr;
}
