/* The module's definition, and its exceptions. */
#include "extension.h"

#include <errno.h>

static PyObject *get_exception_type(kd_status status) {
    switch (status) {
    case KD_ERROR_SYSTEM:
        return PyExc_OSError;
    case KD_ERROR_MEMORY:
        return PyExc_MemoryError;
    case KD_ERROR_NUMERIC:
        return PyExc_FloatingPointError;
    case KD_CANCELLED:
        return PyExc_KeyboardInterrupt;
    default:
        return PyExc_ValueError;
    }
}

bool check_status(kd_status status, kd_error *error, const kd_option *options) {
    if (status == KD_OK || PyErr_Occurred())
        return !PyErr_Occurred();
    if (status == KD_ERROR_SYSTEM && error->system_error == ENOMEM)
        status = KD_ERROR_MEMORY;
    kd_error_spell_options(error, KD_OPTION_STYLE_KEYWORD, options);
    PyObject *message = PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace");

    /* With an errno, OSError selects its subclass, such as FileNotFoundError. */
    bool has_errno = status == KD_ERROR_SYSTEM && error->system_error != 0;
    PyObject *arguments = has_errno ? Py_BuildValue("iN", error->system_error, message) : message;
    if (arguments)
        PyErr_SetObject(get_exception_type(status), arguments);
    Py_XDECREF(arguments);
    return false;
}

static int initialise_module(PyObject *module) {
    bool is_complete = PyModule_AddStringConstant(module, "VERSION", kd_version()) == 0 &&
                       PyModule_AddFunctions(module, job_functions) == 0 &&
                       PyModule_AddFunctions(module, model_functions) == 0 && add_buffer_type(module);
    return is_complete ? 0 : -1;
}

// NOLINTNEXTLINE(misc-use-internal-linkage): the interpreter calls it
PyMODINIT_FUNC PyInit__core() {
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, initialise_module}, {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kindred._core", .m_slots = slots};
    return PyModuleDef_Init(&definition);
}
