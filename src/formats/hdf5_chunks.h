/* Protection against HDF5 chunks that hold fewer bytes than their shape needs. The library would read past their end.
 */
#ifndef KD_FORMATS_HDF5_CHUNKS_H
#define KD_FORMATS_HDF5_CHUNKS_H

#include <hdf5.h>

/* Returns a dataset with the contents of `dataset`, whose reads fail on a short chunk. Release it with H5Dclose().
 * Returns a negative id if the chunks are corrupt.
 *
 * type: the element type of the result, which must have the size that the elements have in the file. */
hid_t kd_hdf5_guard_chunks(hid_t dataset, hid_t type);

#endif
