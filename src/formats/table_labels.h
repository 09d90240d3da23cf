/* Telling a table's measurements from the columns that count or label its rows, and from its summary rows. */
#ifndef KD_FORMATS_TABLE_LABELS_H
#define KD_FORMATS_TABLE_LABELS_H

#include "formats/array_reader.h"

/* The names of a text column of ids, in the order of preference. */
#define KD_ID_COLUMN_NAMES                                                                                             \
    "id|ids|image|images|image_id|image_name|image_path|img|file|filename|filenames|path|item|stimulus|stimuli|"       \
    "stimulus_id|item_id|unique_id|name|names|concept|word"

/* The names that mark a numeric column as ids. Others, such as "word", may also name a feature. */
#define KD_NUMERIC_ID_COLUMN_NAMES "id|ids|image_id|unique_id|stimulus_id|item_id"

/* Whether `name` is that of a column that counts or labels rows, such as "trial", "label" or "worker_id". */
bool kd_is_label_name(kd_string_view name);

/* Whether `ids` are consecutive integers from 0 or from 1. */
bool kd_are_row_numbers(const kd_ids *ids);

/* Removes from the reader's matrix each row that is named like "Total" and is the sum or the mean of the others. Unless
 * the request keeps all columns, it also removes such columns, and the columns of integers that are named like labels.
 * Fails where a row or a column may be either data or not. */
kd_status kd_remove_table_labels(kd_array_reader *reader, kd_error *error);

#endif
