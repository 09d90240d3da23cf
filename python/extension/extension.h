/* The extension module kindred._core, which joins the Python package to the library's public C interface.
 * python/kindred/_core.pyi declares it. A function that returns a pointer or a bool sets an exception on failure. */
#ifndef KD_PYTHON_EXTENSION_H
#define KD_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <kindred/kindred.h>
#include <stdlib.h>
#include <string.h>

/* The names of the capsules that own the library's objects. */
#define MODEL_CAPSULE "kindred.model"
#define SAE_CAPSULE "kindred.sae"

/* Raises the exception for `status`, with options spelled as keywords, unless it is KD_OK. Returns whether it is.
 * `options` may be NULL. */
bool check_status(kd_status status, kd_error *error, const kd_option *options);

/* Owns everything that converted inputs point to. Initialise it with zeros. */
typedef struct input_pool {
    struct converted_input *inputs;
} input_pool;

/* Converts a kindred._inputs.Input, which must outlive the pool. The result belongs to the pool. */
const kd_input *convert_input(input_pool *pool, PyObject *input);
void free_input_pool(input_pool *pool);

/* Each takes ownership of its argument, and returns None if that is NULL. _core.pyi describes the tuples. */
PyObject *wrap_model(kd_model *model);
PyObject *wrap_sae(kd_sae *sae);
PyObject *wrap_features(PyObject *module, kd_features *features);
PyObject *wrap_tasks(PyObject *module, kd_tasks *tasks);
PyObject *wrap_table(PyObject *module, kd_result *result);

/* Converts UTF-8 from the library to a str, and frees it. */
PyObject *take_text(char *text);

/* Returns a Buffer over `byte_count` bytes, which keeps `owner` alive. */
PyObject *create_buffer(PyObject *module, PyObject *owner, const void *bytes, size_t byte_count);
bool add_buffer_type(PyObject *module);

/* The module's functions. Each table ends with a zeroed entry. */
extern PyMethodDef job_functions[], model_functions[];

#endif
