/* Simulated features and choices with a known ground truth.
 *
 * The concepts form a tree of domains, families and kinds. An image shows one kind. Its features are the sum of a
 * vector for each of its three concepts, strong nuisance variation (which models lighting and pose), and noise. The
 * participants' choices depend only on the concepts. */
#ifndef KD_STUDY_SIMULATION_H
#define KD_STUDY_SIMULATION_H

#include "core/features.h"

/* Generates features of images of random kinds, with ids that begin "simulated/SET_NAME/". Each `set_name` gives
 * different images. Free `*out` with kd_features_free(). */
kd_status kd_simulate_features(kd_features **out, uint64_t seed, const char *set_name, size_t image_count,
                               kd_error *error);

/* Writes a table of odd-one-out choices among `images`, which kd_simulate_features() generated with the same `seed` and
 * `set_name`. */
kd_status kd_save_simulated_choices(const char *path, uint64_t seed, const char *set_name, const kd_features *images,
                                    size_t participant_count, size_t trial_count, kd_error *error);

#endif
