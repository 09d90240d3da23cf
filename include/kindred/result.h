/* The result of an evaluation: a table of estimates on named axes. docs/json.md lists each evaluation's fields.
 *
 * Everything that an accessor returns belongs to the result, and is valid until kd_result_free(). */
#ifndef KINDRED_RESULT_H
#define KINDRED_RESULT_H

#include <kindred/input.h>

typedef struct kd_result kd_result;

typedef enum kd_section {
    KD_SECTION_SCORES,      /* of each representation or condition */
    KD_SECTION_COMPARISONS, /* each of those minus the first */
    KD_SECTION_PAIRS,       /* each of those minus each earlier one, if all pairs were requested */
    KD_SECTION_CEILING,     /* the noise ceiling; its row has no fields if the data give none */
    KD_SECTION_DATA,        /* what each participant's data held */
    KD_SECTION_EXCLUSIONS,  /* counts of what was left out */
    KD_SECTION_DIAGNOSTICS  /* the protocol, sample sizes and other facts about the whole evaluation */
} kd_section;

/* Identifies a row. An axis that is NULL or 0 means that the row covers all of that axis. */
typedef struct kd_coordinates {
    kd_section section;
    const char *representation;
    const char *condition; /* takes the place of `representation` where a learner is evaluated */
    const char *baseline;  /* what is subtracted, in comparisons and pairs */
    const char *group;     /* a group of trials */
    const char *roi;
    const char *participant;
    size_t trial; /* the position in an episode, from 1 */
} kd_coordinates;

typedef enum kd_field_type {
    KD_FIELD_ESTIMATE, /* `value`, with the 95% interval `low` .. `high` */
    KD_FIELD_NUMBER,   /* `value` */
    KD_FIELD_COUNT,    /* `value`, a non-negative integer */
    KD_FIELD_FLAG,     /* `value`, 0 or 1 */
    KD_FIELD_TEXT      /* `text` */
} kd_field_type;

typedef struct kd_field {
    const char *name; /* the JSON key, such as "accuracy" or "p" */
    kd_field_type type;
    double value, low, high; /* each is NaN where the data or the type give none */
    const char *text;        /* NULL unless the type is KD_FIELD_TEXT */
} kd_field;

typedef struct kd_result_row {
    kd_coordinates coordinates;
    const kd_field *fields;
    size_t field_count;
} kd_result_row;

/* Returns the field `name` of the row at `coordinates`, or NULL if there is no such row or field. */
KD_API const kd_field *kd_result_find_field(const kd_result *result, kd_coordinates coordinates, const char *name);

/* Returns the row at `index`, counting from 0, or NULL past the last. */
KD_API const kd_result_row *kd_result_get_row(const kd_result *result, size_t index);

/* Returns the name of the representation at `index`, in the order of the request or from the best to the worst. Each
 * returns NULL past the last. */
KD_API const char *kd_result_get_representation(const kd_result *result, size_t index);
KD_API const char *kd_result_get_ranked_representation(const kd_result *result, size_t index);

/* Returns the sentence that says what was evaluated. */
KD_API const char *kd_result_get_summary(const kd_result *result);

/* Returns the sentence on the method at `index`, or NULL past the last. */
KD_API const char *kd_result_get_note(const kd_result *result, size_t index);

/* Returns the tidy table, which has a row per representation and participant, voxel, resample or trial. */
KD_API const kd_table *kd_result_get_table(const kd_result *result);

/* Serialises the result as the JSON that the command prints.
 *
 * json: receives the text on success; free it with free(). */
KD_API kd_status kd_result_describe(char **json, const kd_result *result, kd_error *error);

/* Writes the tidy table to the CSV file at `path`, which appears complete or not at all. */
KD_API kd_status kd_result_save(const kd_result *result, const char *path, kd_error *error);

/* Frees the result, which may be NULL. */
KD_API void kd_result_free(kd_result *result);

#endif
