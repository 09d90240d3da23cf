/* Validates a caller's training options, and resolves them to the settings of one run. */
#ifndef KD_LEARN_RECIPES_H
#define KD_LEARN_RECIPES_H

#include "core/features.h"
#include "formats/json.h"

#include <kindred/model.h>

/* Performs the checks that do not need the data. */
kd_status kd_train_check(const kd_train_options *options, bool dense_tasks, kd_error *error);

/* Checks the options against the training features, and replaces every KD_AUTO but the SAE's. */
kd_status kd_train_resolve(kd_train_options *options, const kd_features *features, kd_error *error);

/* Returns `trial_count`, or if that is KD_AUTO the default for `image_count` images. */
size_t kd_select_trial_count(size_t trial_count, size_t image_count);

/* Returns the settings that determine a model, as a new flat object. It omits `steps`, which a resumed run may
 * change. */
json_t *kd_describe_train_settings(const kd_train_options *options);

#endif
