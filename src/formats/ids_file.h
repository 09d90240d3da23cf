/* The sidecar file that lists a matrix's row ids. */
#ifndef KD_FORMATS_IDS_FILE_H
#define KD_FORMATS_IDS_FILE_H

#include "core/ids.h"
#include "core/input.h"
#include "formats/array_reader.h"

/* thingsvision's name for the id list that all matrices in a directory share. */
#define KD_SHARED_IDS_FILE_NAME "file_names.txt"

/* Sets *out to the ids in the list next to the file `matrix` or next to its link target, else to a copy of `items`,
 * else to NULL. Fails unless there are `row_count` ids, and if two lists that both apply contradict each other. */
kd_status kd_ids_load_sidecar(kd_ids **out, const kd_input *matrix, size_t row_count, const kd_ids *items,
                              kd_error *error);

/* Sets reader->ids as kd_ids_load_sidecar() would, unless the array has its own. Its tentative ids are used if there
 * are no others, or if they are the same images in another order. */
kd_status kd_resolve_ids(bool *uses_items, kd_array_reader *reader, size_t row_count, const kd_ids *items,
                         kd_error *error);

/* Writes `ids` to `output` as the sidecar of the matrix at `matrix_path`, or removes that sidecar if `ids` is NULL. The
 * caller commits the zeroed `output` with the matrix. `arena` owns its name. */
kd_status kd_ids_write_sidecar(kd_output *output, kd_arena *arena, const kd_ids *ids, const char *matrix_path,
                               kd_error *error);

/* Sets *is_equal if the file at `path` lists exactly `ids`, or if `ids` is NULL and the file does not exist. */
kd_status kd_ids_file_compare(bool *is_equal, const char *path, const kd_ids *ids, kd_error *error);

#endif
