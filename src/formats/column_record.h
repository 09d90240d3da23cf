/* The names of the columns that a model or an SAE was trained on, which its record lists under "columns". */
#ifndef KD_FORMATS_COLUMN_RECORD_H
#define KD_FORMATS_COLUMN_RECORD_H

#include "core/features.h"
#include "formats/tensors.h"

/* Adds the column names of `features`, if they have any, to the object `record`. Returns false when out of memory. */
bool kd_record_columns(json_t *record, const kd_features *features);

/* Like kd_features_align_columns(), with the names in the record of `tensors`. */
kd_status kd_align_with_record(kd_features **out, const kd_features *features, const kd_tensors *tensors,
                               kd_error *error);

#endif
