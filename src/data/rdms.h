/* Representational dissimilarity matrices (RDMs), each stored as its entries above the diagonal, row by row. */
#ifndef KD_DATA_RDMS_H
#define KD_DATA_RDMS_H

#include "data/fmri_data.h"

static constexpr size_t KD_MAX_RDM_IMAGE_COUNT = 20000;

/* The participants' dissimilarities among the same images. */
typedef struct kd_rdms {
    kd_arena arena;
    kd_stimuli stimuli;
    uint32_t *images; /* the stimuli that are compared */
    size_t image_count, pair_count, participant_count, capacity;
    double *values; /* [participant_count, pair_count]; may hold NaN */
} kd_rdms;

/* Reads RDMs or computes them from responses, as options->source says. Free them whether or not this succeeds. */
kd_status kd_rdms_load(kd_rdms *rdms, const kd_fmri_options *fmri, const kd_rsa_options *options, const kd_eval *eval,
                       kd_result *result, const kd_context *context, kd_error *error);
void kd_rdms_free(kd_rdms *rdms);

/* Computes the RDM of the images of `rdms`.
 *
 * out:      [pair_count].
 * patterns: [image_count, width], which are overwritten. Messages call them `name`.
 * distance: as in kd_rsa_options. */
kd_status kd_compute_distances(double *out, double *patterns, const kd_rdms *rdms, size_t width, int distance,
                               const char *name, kd_error *error);

#endif
