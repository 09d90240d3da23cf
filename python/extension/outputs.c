/* The library's objects as Python's. Large arrays are shared, and not copied. */
#include "extension.h"

/* Defines create_NAME_capsule(), which takes ownership of a kd_NAME. */
#define DEFINE_CAPSULE(name)                                                                                           \
    static void destroy_##name##_capsule(PyObject *capsule) {                                                          \
        kd_##name##_free(PyCapsule_GetPointer(capsule, "kindred." #name));                                             \
    }                                                                                                                  \
    static PyObject *create_##name##_capsule(kd_##name *object) {                                                      \
        if (!object)                                                                                                   \
            Py_RETURN_NONE;                                                                                            \
        PyObject *capsule = PyCapsule_New(object, "kindred." #name, destroy_##name##_capsule);                         \
        if (!capsule)                                                                                                  \
            kd_##name##_free(object);                                                                                  \
        return capsule;                                                                                                \
    }

DEFINE_CAPSULE(features)
DEFINE_CAPSULE(model)
DEFINE_CAPSULE(result)
DEFINE_CAPSULE(sae)
DEFINE_CAPSULE(tasks)

PyObject *wrap_model(kd_model *model) {
    return create_model_capsule(model);
}

PyObject *wrap_sae(kd_sae *sae) {
    return create_sae_capsule(sae);
}

PyObject *take_text(char *text) {
    PyObject *string = text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : PyErr_NoMemory();
    free(text);
    return string;
}

/* Lists `ids`, or else `count` of `texts`. They are decoded as file names are, since ids often are those. */
static PyObject *list_strings(const kd_ids *ids, const char *const *texts, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *string = PyUnicode_DecodeFSDefault(ids ? kd_ids_get(ids, i) : texts[i]);
        if (!string || PyList_SetItem(list, (Py_ssize_t)i, string) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_ids(const kd_ids *ids) {
    return ids ? list_strings(ids, nullptr, kd_ids_count(ids)) : Py_NewRef(Py_None);
}

static PyObject *describe_origin(const kd_origin *origin) {
    char *json;
    kd_error error;
    if (!*origin->encoder)
        Py_RETURN_NONE;
    return check_status(kd_origin_describe(&json, origin, &error), &error, nullptr) ? take_text(json) : nullptr;
}

/* Returns the hashes of the training rows as bytes, which are empty if there are none. */
static PyObject *pack_training_hashes(const kd_features *features) {
    size_t count = kd_features_hash_training_rows(nullptr, features);
    uint64_t *hashes = calloc(count + 1, sizeof *hashes);
    if (!hashes)
        return PyErr_NoMemory();
    kd_features_hash_training_rows(hashes, features);
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)hashes, (Py_ssize_t)(count * sizeof *hashes));
    free(hashes);
    return bytes;
}

PyObject *wrap_features(PyObject *module, kd_features *features) {
    PyObject *owner = create_features_capsule(features);
    if (!owner || !features)
        return owner;
    size_t row_count = kd_features_rows(features), width = kd_features_width(features);
    PyObject *tuple = Py_BuildValue(
        "N(nn)NNN", create_buffer(module, owner, kd_features_values(features), row_count * width * sizeof(float)),
        (Py_ssize_t)row_count, (Py_ssize_t)width, list_ids(kd_features_get_ids(features)),
        describe_origin(kd_features_origin(features)), pack_training_hashes(features));
    Py_DECREF(owner);
    return tuple;
}

PyObject *wrap_tasks(PyObject *module, kd_tasks *tasks) {
    PyObject *owner = create_tasks_capsule(tasks);
    if (!owner || !tasks)
        return owner;
    kd_csr_matrix matrix = kd_tasks_get_matrix(tasks);
    PyObject *tuple = Py_BuildValue(
        "(nn)NNNN", (Py_ssize_t)matrix.row_count, (Py_ssize_t)matrix.column_count,
        create_buffer(module, owner, matrix.row_starts, (matrix.row_count + 1) * sizeof *matrix.row_starts),
        create_buffer(module, owner, matrix.column_indices, matrix.entry_count * sizeof *matrix.column_indices),
        create_buffer(module, owner, matrix.values, matrix.entry_count * sizeof *matrix.values),
        list_ids(kd_tasks_get_ids(tasks)));
    Py_DECREF(owner);
    return tuple;
}

static PyObject *wrap_column(PyObject *module, PyObject *owner, const kd_column *column, size_t row_count) {
    size_t value_count = column->codes ? column->value_count : row_count;
    PyObject *values = column->texts
                           ? list_strings(nullptr, column->texts, value_count)
                           : create_buffer(module, owner, column->numbers, value_count * sizeof *column->numbers);
    if (!values)
        return nullptr;
    return Py_BuildValue("sNN", column->name, values,
                         column->codes ? create_buffer(module, owner, column->codes, row_count * sizeof *column->codes)
                                       : Py_NewRef(Py_None));
}

PyObject *wrap_table(PyObject *module, kd_result *result) {
    PyObject *owner = create_result_capsule(result);
    if (!owner || !result)
        return owner;
    const kd_table *table = kd_result_get_table(result);
    PyObject *columns = PyList_New((Py_ssize_t)table->column_count);
    for (size_t i = 0; columns && i < table->column_count; i++) {
        PyObject *column = wrap_column(module, owner, &table->columns[i], table->row_count);
        if (!column || PyList_SetItem(columns, (Py_ssize_t)i, column) != 0)
            Py_CLEAR(columns);
    }
    Py_DECREF(owner);
    return columns;
}
