/* Recognising one image under several ids, by its features. */
#ifndef KD_DATA_DUPLICATE_IMAGES_H
#define KD_DATA_DUPLICATE_IMAGES_H

#include "core/result.h"
#include "data/stimuli.h"

/* Each array has an element for each image of the stimuli, and belongs to their arena. */
typedef struct kd_duplicate_images {
    uint32_t *originals; /* the copy with the lowest id, which may be the image itself */
    uint64_t *keys;      /* of each original: a hash that identifies it in other stimuli too */
    size_t copy_count;   /* of the images that are not originals */
} kd_duplicate_images;

/* Finds the images whose features are identical, or nearly so, in every representation. It finds none if the features
 * only code categories, where different images have the same row. */
kd_status kd_find_duplicate_images(kd_duplicate_images *out, kd_stimuli *stimuli, kd_error *error);

/* Adds a note if there are any. */
void kd_describe_duplicate_images(kd_result *result, const kd_duplicate_images *duplicates, const kd_stimuli *stimuli);

#endif
