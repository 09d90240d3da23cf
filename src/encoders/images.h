/* The image files of a job. */
#ifndef KD_ENCODERS_IMAGES_H
#define KD_ENCODERS_IMAGES_H

#include "core/ids.h"

#include <kindred/vision.h>

typedef struct kd_image_file {
    char *path;     /* as it was found */
    const char *id; /* in the same allocation */
} kd_image_file;

struct kd_images {
    kd_image_file *files;
    size_t file_count, capacity;
    size_t hidden_file_count, other_file_count; /* counts of ignored files */
    char other_file_example[256];               /* the path of an ignored file that is not hidden */
};

/* Returns the ids in order, or nullptr when out of memory. Free them with kd_ids_free(). */
kd_ids *kd_images_collect_ids(const kd_images *images);

#endif
