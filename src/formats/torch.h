/* Parses the files of torch.save() as data, without executing code. */
#ifndef KD_FORMATS_TORCH_H
#define KD_FORMATS_TORCH_H

#include "formats/container.h"
#include "formats/tensors.h"

bool kd_is_torch(kd_string_view contents);

/* Adds the tensors in `contents` to `tensors`: a single tensor under the name "tensor", or the entries of a state dict.
 * The scalar settings of a pickled `cfg` or `config` are stored in the record under "config". The tensors may point
 * into `contents` or into `arena`. */
kd_status kd_torch_parse(kd_tensors *tensors, kd_arena *arena, kd_string_view contents, kd_error *error);

/* Lists the tensors, the NumPy arrays and the lists of strings in `contents`, at any depth. */
kd_status kd_torch_list_arrays(kd_container *container, kd_string_view contents, kd_error *error);

#endif
