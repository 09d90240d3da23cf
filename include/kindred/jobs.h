/* Every command by name. The command, study files and the Python package all run jobs through this interface, so they
 * take the same options and report the same errors.
 *
 *     kd_call *call = NULL;
 *     char *json = NULL;
 *     if (kd_call_new(&call, kd_job_named("train"), &error) || kd_call_operand(call, "photos.npy", &error) ||
 *         kd_call_option(call, "output", "model.safetensors", &error) || kd_call_run(&json, call, &context, &error))
 *         fprintf(stderr, "%s\n", error.message);
 *     free(json);
 *     kd_call_free(call); */
#ifndef KINDRED_JOBS_H
#define KINDRED_JOBS_H

#include <kindred/eval.h>

/* A job with its operands and options. */
typedef struct kd_call kd_call;

typedef struct kd_job {
    const char *name;                                       /* one word or two */
    const char *operands, *summary, *description, *example; /* the text of its help */
    size_t fewest_operands, most_operands;
    bool needs_output;               /* unless the call keeps its outputs in memory */
    bool spreads;                    /* over all ranks; any other job runs on rank 0 alone */
    const kd_option *options;        /* ends with a zeroed entry, or is NULL */
    const kd_evaluation *evaluation; /* the evaluation that the job runs, or NULL */

    /* Private. `check` may be NULL; it validates the options and opens no file. */
    kd_status (*check)(kd_call *), (*run)(kd_call *);
    bool is_blas_free; /* it needs none of OpenBLAS's buffers */
} kd_job;

/* Returns the static job at `index`, counting from 0, or NULL past the last. */
KD_API const kd_job *kd_job_at(size_t index);

/* Returns the static job with this name, such as "train" or "eval triplets", or NULL if there is none. */
KD_API const kd_job *kd_job_named(const char *name);

/* Returns the job's option with this name, which has no dashes in front, or NULL if there is none. */
KD_API const kd_option *kd_job_option(const kd_job *job, const char *name);

/* Creates a call without operands or options.
 *
 * out: receives the call on success; free it with kd_call_free().
 * job: NULL is KD_ERROR_OPTION. */
KD_API kd_status kd_call_new(kd_call **out, const kd_job *job, kd_error *error);

/* Frees the call, which may be NULL, with any outputs that were not taken from it. */
KD_API void kd_call_free(kd_call *call);

/* Appends an operand as the command line would give it. `text` is copied. */
KD_API kd_status kd_call_operand(kd_call *call, const char *text, kd_error *error);

/* The same for a representation called `name`, as in NAME=FILE. `name` is copied, and may be NULL. */
KD_API kd_status kd_call_named_operand(kd_call *call, const char *name, const char *text, kd_error *error);

/* Appends an operand that may be in memory.
 *
 * name:  a representation's name, or NULL. It is copied.
 * input: is copied, with its name. The objects that it points to must stay valid until the call has run. */
KD_API kd_status kd_call_add_input(kd_call *call, const char *name, const kd_input *input, kd_error *error);

/* Sets an option from text, which is copied. `value` is NULL for a switch. An unknown `name`, an invalid value, and a
 * second value for an option that does not repeat are KD_ERROR_OPTION. */
KD_API kd_status kd_call_option(kd_call *call, const char *name, const char *value, kd_error *error);

/* Sets an option to an input that may be in memory. `input` is borrowed as by kd_call_add_input(). */
KD_API kd_status kd_call_set_input_option(kd_call *call, const char *name, const kd_input *input, kd_error *error);

/* Makes the job keep its outputs in memory, for the kd_call_take_*() functions. It then needs no "output" option, but
 * still writes one that is given. */
KD_API void kd_call_keep(kd_call *call);

/* Runs the job. A call can run once.
 *
 * json: receives what the command prints with --json on success; free it with free(). */
KD_API kd_status kd_call_run(char **json, kd_call *call, const kd_context *context, kd_error *error);

/* After a run with kd_call_keep(), each transfers an output to the caller, who frees it. Each returns NULL if the job
 * made no such output, or it has been taken. A job may make several matrices of features, which come in their order. */
KD_API kd_features *kd_call_take_features(kd_call *call);
KD_API kd_model *kd_call_take_model(kd_call *call);
KD_API kd_sae *kd_call_take_sae(kd_call *call);
KD_API kd_tasks *kd_call_take_tasks(kd_call *call);
KD_API kd_result *kd_call_take_result(kd_call *call);

/* Formats the JSON of a run as the text that the command prints.
 *
 * text:  receives the text on success; free it with free().
 * quiet: leaves out which files were written. */
KD_API kd_status kd_answer_text(char **text, const kd_job *job, const char *json, bool quiet, kd_error *error);

/* A call that runs on a new thread. Its OpenMP threads end with it, so the caller's OpenMP settings are unchanged, and
 * the process may fork between calls. */
typedef struct kd_worker kd_worker;

/* Starts a call. Do not use the call until kd_worker_join() has returned.
 *
 * out:     receives the worker on success; it must be passed to kd_worker_join().
 * context: gives the seed, thread count, device and option style. Of its callbacks, only `writing` is
 *          called. Its team is not used. */
KD_API kd_status kd_worker_spawn(kd_worker **out, kd_call *call, const kd_context *context, kd_error *error);

/* Waits for at most `seconds`, and returns whether the call has ended.
 *
 * progress: receives the latest progress, whose stage is empty at first. Its strings are valid until the next wait. */
KD_API bool kd_worker_wait(kd_progress *progress, kd_worker *worker, double seconds);

/* Asks the call to stop at its next report of progress. It then fails with KD_CANCELLED. */
KD_API void kd_worker_cancel(kd_worker *worker);

/* Cancels the call, waits for it, and returns whether it has ended. After `seconds`, it waits only for a file that is
 * being written. A call that has not ended is in a long computation; it writes no output, only its checkpoint. Its
 * inputs must stay valid until it is joined, or until the process ends with _exit(). */
KD_API bool kd_worker_stop(kd_worker *worker, double seconds);

/* Waits for the call to end, frees the worker, and returns the status of kd_call_run().
 *
 * json:     receives that function's JSON, or NULL on failure; free it with free().
 * warnings: receives a JSON list of strings, also on failure, or NULL when out of memory; free it with free(). */
KD_API kd_status kd_worker_join(char **json, char **warnings, kd_worker *worker, kd_error *error);

#endif
