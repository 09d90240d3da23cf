/* The type Buffer, through which NumPy shares the library's memory. */
#include "extension.h"

typedef struct buffer_object {
    PyObject base;
    PyObject *owner;
    void *bytes;
    Py_ssize_t byte_count;
} buffer_object;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const buffer_object *buffer = (buffer_object *)self;
    return PyBuffer_FillInfo(view, self, buffer->bytes, buffer->byte_count, false, flags);
}

static void deallocate_buffer(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((buffer_object *)self)->owner);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

bool add_buffer_type(PyObject *module) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, get_buffer}, {Py_tp_dealloc, deallocate_buffer}, {}};
    static PyType_Spec spec = {"kindred._core.Buffer", sizeof(buffer_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    PyObject *type = PyType_FromSpec(&spec);
    bool is_added = PyModule_AddObjectRef(module, "Buffer", type) == 0;
    Py_XDECREF(type);
    return is_added;
}

PyObject *create_buffer(PyObject *module, PyObject *owner, const void *bytes, size_t byte_count) {
    PyObject *type = PyObject_GetAttrString(module, "Buffer");
    buffer_object *buffer = type ? PyObject_New(buffer_object, (PyTypeObject *)type) : nullptr;
    Py_XDECREF(type);
    if (!buffer)
        return nullptr;
    buffer->owner = Py_NewRef(owner);
    buffer->bytes = (void *)bytes;
    buffer->byte_count = (Py_ssize_t)byte_count;
    return &buffer->base;
}
