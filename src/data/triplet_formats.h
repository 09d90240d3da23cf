/* Tables from odd-one-out choices that are not stored as a table. */
#ifndef KD_DATA_TRIPLET_FORMATS_H
#define KD_DATA_TRIPLET_FORMATS_H

#include "formats/coded_table.h"

/* Reads Levels' pickle into the requested columns. Column `participant_column` gets the keys of its dict. */
kd_status kd_read_levels_pickle(kd_coded_table *table, const char *path, const kd_column_request *requests,
                                size_t request_count, size_t participant_column, kd_error *error);

/* Reads rows of three indices, with the odd one last, as the three images and the choice, followed by absent columns up
 * to `column_count`. If `input` is a file of something other than numbers, it returns KD_OK with a table of no rows,
 * and leaves `error` unchanged. */
kd_status kd_read_index_triplets(kd_coded_table *table, const kd_input *input, size_t column_count,
                                 const kd_context *context, kd_error *error);

#endif
