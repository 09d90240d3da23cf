/* A matrix whose columns are spread over several arrays of a container, or are only some of an array's columns. pandas'
 * to_hdf() stores one block of columns for each dtype, and bdpy stores labels among the voxels. */
#ifndef KD_FORMATS_FRAME_H
#define KD_FORMATS_FRAME_H

#include "formats/container.h"

typedef struct kd_frame_column {
    uint32_t block, index; /* the entry that holds it, and its column in that entry */
} kd_frame_column;

typedef struct kd_frame {
    kd_container *container;
    size_t row_count, column_count;
    kd_frame_column *columns; /* the numeric ones */
    kd_ids *column_names;     /* or NULL */
    kd_array row_names;       /* without data if the rows have none */
} kd_frame;

/* Adds or marks a KD_FRAME_ENTRY for each frame among the container's entries, and marks their parts. */
kd_status kd_list_frames(kd_container *container, kd_error *error);

/* Reads the layout of the frame entry at `index`. The caller frees frame->column_names, whether or not this succeeds.
 * The rest belongs to `container`. */
kd_status kd_frame_open(kd_frame *frame, kd_container *container, size_t index, kd_error *error);

/* Assembles the matrix, as float32 if every block is and otherwise as float64. `arena` owns it. */
kd_status kd_frame_read(kd_array *out, kd_arena *arena, const kd_frame *frame, kd_error *error);

/* Like kd_array_gather(). The container must have `hdf5` set. */
kd_status kd_frame_gather(float *out, const kd_frame *frame, const kd_selection *selection, kd_error *error);

#endif
