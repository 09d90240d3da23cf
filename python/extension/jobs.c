/* Describing and running the library's jobs. */
#include "extension.h"

#include <stdio.h>
#include <unistd.h>

static constexpr double POLL_INTERVAL_SECONDS = 0.1;
static constexpr double GRACE_SECONDS = 0.5;

#define CALL_CAPSULE "kindred.call"

/* Converts a str to a job, for the "O&" of PyArg_ParseTuple(). */
static int parse_job(PyObject *name, void *out) {
    const char *text = PyUnicode_AsUTF8AndSize(name, nullptr);
    const kd_job *job = text ? kd_job_named(text) : nullptr;
    if (text && !job)
        PyErr_Format(PyExc_ValueError, "there is no job %R", name);
    *(const kd_job **)out = job;
    return job != nullptr;
}

/* Takes ownership of `item`, which may be NULL after a failure. On failure it clears `*list`. */
static void append_item(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *list_evaluations(PyObject *, PyObject *) {
    static const char *const subjects[] = {
        [KD_SUBJECT_REPRESENTATIONS] = "representations", [KD_SUBJECT_LEARNER] = "learner", [KD_SUBJECT_DATA] = "data"};
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && kd_job_at(i); i++) {
        const kd_job *job = kd_job_at(i);
        if (job->evaluation)
            append_item(&list,
                        Py_BuildValue("sssNs", kd_evaluation_get_name(job->evaluation), job->name,
                                      subjects[kd_evaluation_get_subject(job->evaluation)],
                                      PyBool_FromLong(kd_evaluation_takes_data(job->evaluation)), job->description));
    }
    return list;
}

static PyObject *list_options(PyObject *, PyObject *name) {
    static const char *const types[] = {
        [KD_OPTION_SWITCH] = "switch", [KD_OPTION_COUNT] = "count", [KD_OPTION_NUMBER] = "number",
        [KD_OPTION_CHOICE] = "choice", [KD_OPTION_TEXT] = "text",   [KD_OPTION_SELECTOR] = "selector",
        [KD_OPTION_PATH] = "path",     [KD_OPTION_DATA] = "data",   [KD_OPTION_FEATURES] = "features",
        [KD_OPTION_TASKS] = "tasks",   [KD_OPTION_IDS] = "ids"};
    const kd_job *job;
    PyObject *list = parse_job(name, (void *)&job) ? PyList_New(0) : nullptr;
    for (const kd_option *option = list ? job->options : nullptr; list && option && option->name; option++)
        append_item(&list, Py_BuildValue("sszsN", option->name, types[option->type], option->value, option->help,
                                         PyBool_FromLong(option->repeats)));
    return list;
}

static PyObject *format_output(PyObject *, PyObject *arguments) {
    const kd_job *job;
    const char *json;
    char *text;
    kd_error error;
    if (!PyArg_ParseTuple(arguments, "O&s", parse_job, &job, &json))
        return nullptr;
    return check_status(kd_answer_text(&text, job, json, true, &error), &error, nullptr) ? take_text(text) : nullptr;
}

typedef struct python_call {
    const kd_job *job;
    kd_call *call;
    input_pool inputs;
    PyObject *arguments; /* of run_job(), which own the memory of `inputs` */
    kd_worker *worker;   /* NULL unless the call is running */
    kd_error error;
} python_call;

static void free_call(python_call *state) {
    kd_call_free(state->call);
    free_input_pool(&state->inputs);
    Py_DECREF(state->arguments);
    free(state);
}

static bool check_call(python_call *state, kd_status status) {
    return check_status(status, &state->error, state->job->options);
}

static bool add_operand(python_call *state, PyObject *operand) {
    const char *label;
    PyObject *input;
    if (!PyArg_ParseTuple(operand, "zO", &label, &input))
        return false;
    const kd_input *converted = convert_input(&state->inputs, input);
    return converted && check_call(state, kd_call_add_input(state->call, label, converted, &state->error));
}

/* A value is None for a switch, or else an Input. Text is the name of an Input that has no object. */
static bool add_option(python_call *state, PyObject *option) {
    const char *name;
    PyObject *value;
    if (!PyArg_ParseTuple(option, "sO", &name, &value))
        return false;
    if (value == Py_None)
        return check_call(state, kd_call_option(state->call, name, nullptr, &state->error));
    const kd_input *converted = convert_input(&state->inputs, value);
    return converted && check_call(state, kd_call_set_input_option(state->call, name, converted, &state->error));
}

static bool add_each(python_call *state, PyObject *list, bool (*add)(python_call *, PyObject *)) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++)
        if (!add(state, PyList_GetItem(list, i)))
            return false;
    return true;
}

/* Waits without the GIL until the call ends, or until a signal handler or `on_progress` raises an exception. */
static void wait_for_worker(kd_worker *worker, PyObject *on_progress) {
    for (bool has_ended = false; !has_ended && !PyErr_Occurred();) {
        kd_progress progress;
        PyThreadState *thread_state = PyEval_SaveThread();
        has_ended = kd_worker_wait(&progress, worker, POLL_INTERVAL_SECONDS);
        PyEval_RestoreThread(thread_state);
        if (!has_ended && PyErr_CheckSignals() == 0)
            Py_XDECREF(PyObject_CallFunction(on_progress, "yynn", progress.stage, progress.unit,
                                             (Py_ssize_t)progress.done, (Py_ssize_t)progress.total));
    }
}

/* Returns the call's JSON. Its warnings are appended to `warning_lists` also if it fails. After an interruption, the
 * call may still be running. */
static PyObject *run_on_worker(python_call *state, const kd_context *context, PyObject *on_progress,
                               PyObject *warning_lists) {
    char *json, *warnings;
    if (!check_call(state, kd_worker_spawn(&state->worker, state->call, context, &state->error)))
        return nullptr;
    wait_for_worker(state->worker, on_progress);
    PyThreadState *thread_state = PyEval_SaveThread();
    bool has_ended = kd_worker_stop(state->worker, GRACE_SECONDS);
    PyEval_RestoreThread(thread_state);
    if (!has_ended)
        return nullptr;
    kd_status status = kd_worker_join(&json, &warnings, state->worker, &state->error);
    state->worker = nullptr;
    if (PyErr_Occurred()) {
        free(warnings);
    } else {
        PyObject *text = take_text(warnings);
        if (text)
            PyList_Append(warning_lists, text);
        Py_XDECREF(text);
    }
    if (check_call(state, status))
        return take_text(json);
    free(json);
    return nullptr;
}

static PyObject *take_outputs(PyObject *module, kd_call *call, PyObject *json) {
    PyObject *matrices = PyList_New(0);
    for (kd_features *features; matrices && (features = kd_call_take_features(call));)
        append_item(&matrices, wrap_features(module, features));
    if (!matrices)
        return nullptr;
    kd_model *model = kd_call_take_model(call);
    return Py_BuildValue("ONNNN", json, matrices, model ? wrap_model(model) : wrap_sae(kd_call_take_sae(call)),
                         wrap_tasks(module, kd_call_take_tasks(call)), wrap_table(module, kd_call_take_result(call)));
}

/* Transfers a running call to a capsule in `list`, and keeps the current exception. */
static void abandon_call(python_call *state, PyObject *list) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *capsule = PyCapsule_New(state, CALL_CAPSULE, nullptr);
    if (capsule)
        PyList_Append(list, capsule);
    Py_XDECREF(capsule);
    PyErr_Restore(type, value, traceback);
}

static PyObject *run_job(PyObject *module, PyObject *arguments) {
    const kd_job *job;
    kd_context context = {.option_style = KD_OPTION_STYLE_KEYWORD};
    PyObject *operands, *options, *on_progress, *warning_lists, *abandoned_calls, *json = nullptr;
    unsigned long long seed;
    int keeps_outputs;
    if (!PyArg_ParseTuple(arguments, "O&O!O!KipOO!O!", parse_job, &job, &PyList_Type, &operands, &PyList_Type, &options,
                          &seed, &context.threads, &keeps_outputs, &on_progress, &PyList_Type, &warning_lists,
                          &PyList_Type, &abandoned_calls))
        return nullptr;
    context.seed = seed;
    python_call *state = calloc(1, sizeof *state);
    if (!state)
        return PyErr_NoMemory();
    state->job = job;
    state->arguments = Py_NewRef(arguments);
    if (check_call(state, kd_call_new(&state->call, job, &state->error))) {
        if (keeps_outputs)
            kd_call_keep(state->call);
        if (add_each(state, operands, add_operand) && add_each(state, options, add_option))
            json = run_on_worker(state, &context, on_progress, warning_lists);
    }
    PyObject *outputs = json ? take_outputs(module, state->call, json) : nullptr;
    Py_XDECREF(json);
    if (state->worker)
        abandon_call(state, abandoned_calls);
    else
        free_call(state);
    return outputs;
}

static PyObject *release_call(PyObject *, PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, CALL_CAPSULE))
        Py_RETURN_TRUE;
    python_call *state = PyCapsule_GetPointer(capsule, CALL_CAPSULE);
    if (!kd_worker_stop(state->worker, 0))
        Py_RETURN_FALSE;
    char *json, *warnings;
    PyCapsule_SetName(capsule, nullptr);
    kd_worker_join(&json, &warnings, state->worker, nullptr);
    free(json);
    free(warnings);
    free_call(state);
    Py_RETURN_TRUE;
}

static void exit_immediately(int status, void *) {
    fflush(nullptr);
    _exit(status);
}

static PyObject *skip_library_destructors(PyObject *, PyObject *) {
    on_exit(exit_immediately, nullptr);
    Py_RETURN_NONE;
}

PyMethodDef job_functions[] = {{"list_evaluations", list_evaluations, METH_NOARGS, nullptr},
                               {"list_options", list_options, METH_O, nullptr},
                               {"format_output", format_output, METH_VARARGS, nullptr},
                               {"run_job", run_job, METH_VARARGS, nullptr},
                               {"release_call", release_call, METH_O, nullptr},
                               {"skip_library_destructors", skip_library_destructors, METH_NOARGS, nullptr},
                               {}};
