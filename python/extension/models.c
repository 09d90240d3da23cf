/* Models, SAEs and tasks outside of jobs. These functions run on the calling thread alone, so that they start no OpenMP
 * threads. */
#include "extension.h"

#include <omp.h>
#include <stdio.h>

/* One of the two is set. */
typedef struct network {
    kd_model *model;
    kd_sae *sae;
} network;

/* Converts a handle, for the "O&" of PyArg_ParseTuple(). */
static int parse_handle(PyObject *handle, void *out_pointer) {
    network *out = out_pointer;
    bool is_sae = PyCapsule_IsValid(handle, SAE_CAPSULE);
    void *object = PyCapsule_GetPointer(handle, is_sae ? SAE_CAPSULE : MODEL_CAPSULE);
    *out = is_sae ? (network){.sae = object} : (network){.model = object};
    return object != nullptr;
}

/* A call into the library without the GIL, and with OpenMP limited to the calling thread. */
typedef struct serial_section {
    PyThreadState *thread_state;
    int previous_thread_count;
} serial_section;

static serial_section enter_serial_section() {
    serial_section section = {PyEval_SaveThread(), omp_get_max_threads()};
    omp_set_num_threads(1);
    return section;
}

static void leave_serial_section(serial_section section) {
    omp_set_num_threads(section.previous_thread_count);
    PyEval_RestoreThread(section.thread_state);
}

/* Lets Ctrl-C cancel a download. */
static bool check_signals(void *, const kd_progress *) {
    PyGILState_STATE gil_state = PyGILState_Ensure();
    bool should_continue = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    PyGILState_Release(gil_state);
    return should_continue;
}

static PyObject *wrap_network(network loaded, kd_status status, kd_error *error) {
    if (check_status(status, error, nullptr))
        return loaded.sae ? wrap_sae(loaded.sae) : wrap_model(loaded.model);
    kd_sae_free(loaded.sae);
    kd_model_free(loaded.model);
    return nullptr;
}

static PyObject *load_network(PyObject *, PyObject *arguments) {
    const char *path;
    int is_sae;
    network loaded = {};
    kd_error error;
    if (!PyArg_ParseTuple(arguments, "yp", &path, &is_sae))
        return nullptr;
    serial_section section = enter_serial_section();
    kd_status status = is_sae ? kd_sae_load(&loaded.sae, path, &(kd_context){.progress = check_signals}, &error)
                              : kd_model_load(&loaded.model, path, &error);
    leave_serial_section(section);
    return wrap_network(loaded, status, &error);
}

static PyObject *deserialize_network(PyObject *, PyObject *arguments) {
    const char *bytes, *name;
    Py_ssize_t size;
    int is_sae;
    network loaded = {};
    kd_error error;
    if (!PyArg_ParseTuple(arguments, "y#sp", &bytes, &size, &name, &is_sae))
        return nullptr;
    serial_section section = enter_serial_section();
    kd_status status = is_sae ? kd_sae_deserialize(&loaded.sae, bytes, (size_t)size, name, &error)
                              : kd_model_deserialize(&loaded.model, bytes, (size_t)size, name, &error);
    leave_serial_section(section);
    return wrap_network(loaded, status, &error);
}

static PyObject *serialize_network(PyObject *, PyObject *handle) {
    network saved;
    char *bytes = nullptr;
    size_t size;
    kd_error error;
    if (!parse_handle(handle, &saved))
        return nullptr;
    serial_section section = enter_serial_section();
    kd_status status = saved.sae ? kd_sae_serialize(&bytes, &size, saved.sae, &error)
                                 : kd_model_serialize(&bytes, &size, saved.model, &error);
    leave_serial_section(section);
    PyObject *contents =
        check_status(status, &error, nullptr) ? PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size) : nullptr;
    free(bytes);
    return contents;
}

static PyObject *save_file(PyObject *, PyObject *arguments) {
    const char *path, *bytes;
    Py_ssize_t size;
    kd_error error;
    if (!PyArg_ParseTuple(arguments, "yy#", &path, &bytes, &size))
        return nullptr;
    serial_section section = enter_serial_section();
    kd_status status = kd_file_save(path, bytes, (size_t)size, &error);
    leave_serial_section(section);
    return check_status(status, &error, nullptr) ? Py_NewRef(Py_None) : nullptr;
}

static PyObject *load_tasks(PyObject *module, PyObject *arguments) {
    const char *path;
    kd_tasks *tasks;
    kd_error error;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return nullptr;
    serial_section section = enter_serial_section();
    kd_status status = kd_tasks_load(&tasks, path, nullptr, &error);
    leave_serial_section(section);
    return check_status(status, &error, nullptr) ? wrap_tasks(module, tasks) : nullptr;
}

static PyObject *describe_model(PyObject *, PyObject *handle) {
    const kd_model *model = PyCapsule_GetPointer(handle, MODEL_CAPSULE);
    char *json;
    kd_error error;
    return model && check_status(kd_model_describe(&json, model, &error), &error, nullptr) ? take_text(json) : nullptr;
}

static PyObject *get_affine_map(PyObject *module, PyObject *handle) {
    const kd_model *model = PyCapsule_GetPointer(handle, MODEL_CAPSULE);
    if (!model)
        return nullptr;
    kd_affine_map map = kd_model_get_affine_map(model);
    size_t weight_count = (map.output_width - 1) * map.weight_stride + map.input_width;
    return Py_BuildValue("N(nn)nN", create_buffer(module, handle, map.weight, weight_count * sizeof *map.weight),
                         (Py_ssize_t)map.output_width, (Py_ssize_t)map.input_width, (Py_ssize_t)map.weight_stride,
                         create_buffer(module, handle, map.bias, map.output_width * sizeof *map.bias));
}

static PyObject *get_sae_shape(PyObject *, PyObject *handle) {
    const kd_sae *sae = PyCapsule_GetPointer(handle, SAE_CAPSULE);
    if (!sae)
        return nullptr;
    kd_sae_shape shape = kd_sae_get_shape(sae);
    return Py_BuildValue("nn", (Py_ssize_t)shape.input_width, (Py_ssize_t)shape.latent_count);
}

/* Copies `text` to the message of the kd_error at `user`. */
static void store_warning(void *user, const char *text) {
    kd_error *warning = user;
    snprintf(warning->message, sizeof warning->message, "%s", text);
}

/* For a few rows, which take less time than starting a worker would. */
static PyObject *project_rows(PyObject *module, PyObject *arguments) {
    PyObject *handle, *array;
    Py_buffer view;
    if (!PyArg_ParseTuple(arguments, "OO", &handle, &array))
        return nullptr;
    const kd_model *model = PyCapsule_GetPointer(handle, MODEL_CAPSULE);
    if (!model || PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
        return nullptr;
    kd_features *features = nullptr, *projected = nullptr;
    kd_error error, warning;
    warning.message[0] = '\0';
    kd_context context = {.note = store_warning, .user = &warning};
    if (view.ndim == 2 && strcmp(view.format, "f") == 0) {
        serial_section section = enter_serial_section();
        kd_status status =
            kd_features_new(&features, view.buf, (size_t)view.shape[0], (size_t)view.shape[1], nullptr, "X", &error);
        status = status ? status : kd_reserve_threads(&context, &error);
        status = status ? status : kd_model_project(&projected, model, features, &context, &error);
        leave_serial_section(section);
        check_status(status, &error, kd_job_named("project")->options);
    } else {
        PyErr_SetString(PyExc_TypeError, "expected a float32 matrix");
    }
    PyBuffer_Release(&view);
    kd_features_free(features);
    return projected ? Py_BuildValue("Ny", wrap_features(module, projected), warning.message) : nullptr;
}

PyMethodDef model_functions[] = {{"load_tasks", load_tasks, METH_VARARGS, nullptr},
                                 {"save_file", save_file, METH_VARARGS, nullptr},
                                 {"load_network", load_network, METH_VARARGS, nullptr},
                                 {"deserialize_network", deserialize_network, METH_VARARGS, nullptr},
                                 {"serialize_network", serialize_network, METH_O, nullptr},
                                 {"describe_model", describe_model, METH_O, nullptr},
                                 {"get_affine_map", get_affine_map, METH_O, nullptr},
                                 {"get_sae_shape", get_sae_shape, METH_O, nullptr},
                                 {"project_rows", project_rows, METH_VARARGS, nullptr},
                                 {}};
