/* A call, as its job sees it. */
#ifndef KD_COMMANDS_CALL_H
#define KD_COMMANDS_CALL_H

#include "core/ids.h"
#include "core/options.h"
#include "formats/json.h"

#include <kindred/kindred.h>
#include <stdio.h>

/* Holds one object that a job has loaded or made. It is freed when the job ends, unless it is an output. */
typedef struct kd_call_slot {
    kd_features *features;
    kd_ids *ids;
    kd_images *images;
    kd_model *model;
    kd_result *result;
    kd_sae *sae;
    kd_tasks *tasks;
    bool is_output; /* for the kd_call_take_*() functions */
    struct kd_call_slot *next;
} kd_call_slot;

struct kd_call {
    kd_arena arena;
    const kd_job *job;
    kd_input *operands;
    const char **operand_labels; /* the NAME of each NAME=FILE, or NULL */
    size_t operand_count, operand_capacity, label_capacity;
    kd_option_list options; /* whose values have been checked */
    size_t option_capacity;
    const char *output; /* the value of that option, or NULL */
    bool keeps_outputs, has_memory_input, has_run;
    kd_call_slot *first_slot, *last_slot;

    /* Set while it runs. */
    const kd_context
        *context; /* the caller's, with the call's device, and with a communicator only if the job spreads */
    kd_error *error;
    const kd_ids *items; /* see kd_load_items() */
    kd_ids *checkpoints; /* the files to remove once the call has succeeded */
    json_t *json;        /* the object that kd_call_run() returns */
};

extern const kd_job kd_convert_job, kd_extract_job, kd_fetch_job, kd_info_job, kd_odd_job, kd_project_job,
    kd_sae_encode_job, kd_sae_show_job, kd_sae_train_job, kd_similar_job, kd_train_job;

/* Validates the options as far as that is possible without opening a file. */
kd_status kd_call_check(kd_call *call, kd_error *error);

/* Returns the operands from index `first` on. */
static inline kd_input_list kd_get_operands(const kd_call *call, size_t first) {
    return (kd_input_list){call->operands + first, call->operand_count - first};
}

/* Appends an empty slot, which belongs to the call. */
kd_status kd_call_add_slot(kd_call_slot **out, kd_call *call);

/* Frees the object in `slot`. */
void kd_call_clear_slot(kd_call_slot *slot);

/* Frees features that are in one of the call's slots before the job ends. `features` may be NULL. */
void kd_call_release_features(kd_call *call, const kd_features *features);

/* Add the members of an object to the call's JSON, and take ownership of their argument. NULL is a failed allocation.
 */
kd_status kd_call_add_json(kd_call *call, json_t *object);
kd_status kd_call_add_json_text(kd_call *call, char *text);

/* Returns the POSIX shell command that makes the same call. It belongs to the call, and is NULL when out of memory. */
const char *kd_format_command_line(kd_call *call, uint64_t seed);

#endif
