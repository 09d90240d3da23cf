/* The checks on a collection of training images: it loses its outliers and duplicates, and must be varied. */
#ifndef KD_LEARN_COLLECTION_H
#define KD_LEARN_COLLECTION_H

#include "formats/json.h"
#include "learn/corpus.h"
#include "stats/profile.h"

typedef struct kd_collection {
    size_t duplicate_count, outlier_count; /* that were excluded */
    kd_row_set images;                     /* the rows of the training input that are not outliers, in id order */
    kd_profile profile;
} kd_collection;

/* Collective. Excludes the outliers and duplicates from a new `corpus` of `data`, unless options->keep_all_rows is set.
 * The arrays of `out` belong to the corpus. */
kd_status kd_collection_screen(kd_collection *out, kd_corpus *corpus, const kd_train_data *data,
                               const kd_train_options *options, const kd_context *context, kd_error *error);

/* Returns the counts of excluded images as an object, or JSON null if there are none. NULL when out of memory. */
json_t *kd_collection_describe_exclusions(const kd_collection *collection);

/* Fails, or warns, if the screened corpus has too few images or is too narrow. Other domains vary along a narrow
 * collection's minor axes, so this relaxes or removes that part of its profile. */
kd_status kd_collection_check_variety(kd_collection *collection, const kd_corpus *corpus,
                                      const kd_train_options *options, const kd_context *context, kd_error *error);

#endif
