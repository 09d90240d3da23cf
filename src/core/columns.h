/* The names of a feature matrix's columns. Columns are matched by name where both sides have names, and otherwise by
 * position. */
#ifndef KD_CORE_COLUMNS_H
#define KD_CORE_COLUMNS_H

#include "core/features.h"

/* Whether `names` only number the columns, in ascending order, as 0, 1, 2 or f0, f1, f2 or V1, V2, V3 do. */
bool kd_are_default_column_names(const kd_ids *names);

/* Makes the columns of `features` match `names`, which may be NULL, and which belong to `target_name`. The widths must
 * be equal. Fails if the names are not the same.
 *
 * out: receives a reordered copy, which the caller frees, or NULL if the order is right already. If `out` is NULL, a
 *      different order is an error. */
kd_status kd_features_align_columns(kd_features **out, const kd_features *features, const kd_ids *names,
                                    const char *target_name, kd_error *error);

#endif
