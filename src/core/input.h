/* Helpers for kd_input and kd_table. */
#ifndef KD_CORE_INPUT_H
#define KD_CORE_INPUT_H

#include "core/memory.h"

#include <kindred/input.h>

typedef struct kd_input_list {
    const kd_input *inputs;
    size_t count;
} kd_input_list;

static inline bool kd_is_file_input(const kd_input *input) {
    return !input->table && !input->array && !input->features && !input->ids && !input->tasks && !input->model &&
           !input->sae;
}

/* Returns the input's path, or NULL if it is NULL or in memory. */
static inline const char *kd_get_input_path(const kd_input *input) {
    return input && kd_is_file_input(input) ? input->name : nullptr;
}

/* Returns the index of a row's value in column->numbers or column->texts. */
static inline size_t kd_column_get_code(const kd_column *column, size_t row) {
    return column->codes ? column->codes[row] : row;
}

#endif
