/* Tables and arrays in the caller's memory, and inputs that are either those or files. The structures only borrow:
 * nothing is copied, changed or freed, and the memory must outlive the call that takes it. */
#ifndef KINDRED_INPUT_H
#define KINDRED_INPUT_H

#include <kindred/model.h>

/* One column of a table. Row r has value number codes[r], or value number r if `codes` is NULL. */
typedef struct kd_column {
    const char *name;
    const double *numbers;    /* the values, with NaN for a missing one; or NULL if they are text */
    const char *const *texts; /* the values in UTF-8, with "" for a missing one; or NULL if they are numbers */
    const uint32_t *codes;    /* [row_count], or NULL */
    size_t value_count;       /* the length of `numbers` or `texts`; only read if `codes` is set */
} kd_column;

/* A columnar table. It is read by the same rules as the CSV file that it would be saved as. */
typedef struct kd_table {
    size_t row_count, column_count;
    const kd_column *columns;
} kd_table;

typedef enum kd_dtype { KD_DTYPE_FLOAT32, KD_DTYPE_FLOAT64 } kd_dtype;

enum { KD_MAX_NDARRAY_RANK = 4 };

/* A contiguous array, such as fMRI responses or a stack of RDMs. */
typedef struct kd_ndarray {
    const void *values;
    kd_dtype dtype;
    size_t rank, dimensions[KD_MAX_NDARRAY_RANK];
    bool is_column_major;
} kd_ndarray;

/* A file, or an object in memory. For a file, set only `name`. Otherwise set one object; `ids` may accompany `array`
 * to name its rows, and `origin` to say which encoder produced it. */
typedef struct kd_input {
    const char *name; /* the file's path, or what messages call the object */
    const kd_table *table;
    const kd_ndarray *array;
    const kd_features *features;
    const kd_ids *ids;
    const kd_origin *origin;
    const kd_tasks *tasks;
    const kd_model *model;
    const kd_sae *sae;

    /* With `array`: the results of kd_features_hash_training_rows(), in ascending order. They mark its rows again. */
    const uint64_t *training_hashes;
    size_t training_hash_count;

    const kd_ids *column_names; /* with `array`, if that is a matrix; or NULL */
} kd_input;

/* The value of one option. The option's kd_option_type says which member is read; a switch reads none. */
typedef struct kd_option_value {
    const char *name; /* as in kd_option */
    size_t count;
    double number;
    const char *text; /* for a choice or text */
    kd_input input;   /* for a path, data, features, tasks or ids */
} kd_option_value;

#endif
