/* A step of a study: one call of a job, whose inputs may be the outputs of earlier steps. */
#ifndef KD_STUDY_STEP_H
#define KD_STUDY_STEP_H

#include "commands/call.h"

typedef struct kd_step kd_step;

typedef struct kd_argument {
    const char *option; /* NULL for an operand */
    const char *name;   /* the NAME in NAME=FILE, or NULL */
    enum { KD_TEXT, KD_FILE, KD_STEP_OUTPUT } kind;
    const char *text;  /* NULL for a switch. For KD_STEP_OUTPUT, the tap of an extraction, or else NULL */
    kd_step *producer; /* for KD_STEP_OUTPUT */
    struct kd_argument *next;
} kd_argument;

/* A linked list whose nodes belong to an arena, which records allocation failures. */
typedef struct kd_arguments {
    kd_argument *first, *last;
} kd_arguments;

void kd_arguments_add(kd_arguments *arguments, kd_arena *arena, kd_argument argument);
void kd_arguments_copy(kd_arguments *arguments, kd_arena *arena, kd_arguments source);
void kd_arguments_remove(kd_arguments *arguments, const char *option);
const kd_argument *kd_arguments_find(kd_arguments arguments, const char *option); /* or NULL */

/* How a step's result is listed in results.json. */
typedef struct kd_listing {
    const char *list; /* "trainings", "evaluations", or NULL if it is not listed */
    const char *name, *description, *encoder, *learner;
    bool has_controls, has_seed;
} kd_listing;

struct kd_step {
    const kd_job *job;
    kd_arguments arguments;
    uint64_t seed;
    const char *output; /* a file name */
    const char *taps;   /* of an extraction, separated by commas */

    const char *label;
    size_t line; /* of the entry in the study file that requires the step */
    kd_listing listing;
    uint64_t listed_seed;
    kd_step *next;

    /* Set once all dependencies have finished. */
    const char *directory;
    json_t *input_stamps;      /* from the look-up in the cache */
    json_t *record;            /* {"answer", "notes", "checksum"}; NULL until the step has finished */
    bool is_cached;            /* whether an earlier run or step computed the result */
    const char *exported_name; /* of a listed step's copy, relative to the output directory */
};

/* Returns the argument's text or path, with a placeholder if its producer has no directory yet. Returns NULL when out
 * of memory. */
const char *kd_argument_get_path(kd_arena *arena, const kd_argument *argument);

/* Creates the step's call, which has no --output while the step has no directory. Free it with kd_call_free(). */
kd_status kd_step_create_call(kd_call **out, const kd_step *step, kd_error *error);

#endif
