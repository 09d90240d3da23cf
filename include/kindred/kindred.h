/* Kindred: human-like visual representations by meta-learning, and the measures of how human-like they are.
 *
 *     kd_context context = {.seed = 0};
 *     kd_train_options options = kd_train_defaults(KD_RECIPE_WARM);
 *     kd_features *photos = NULL, *projected = NULL;
 *     kd_model *model = NULL;
 *     kd_error error;
 *
 *     if (kd_features_load(&photos, "photos.npy", NULL, &error) ||
 *         kd_train(&model, NULL, &(kd_train_data){.features = photos}, &options, &context, &error) ||
 *         kd_model_project(&projected, model, photos, &context, &error) ||
 *         kd_features_save(projected, "projected.npy", &error))
 *         fprintf(stderr, "%s\n", error.message);
 *     kd_features_free(projected);
 *     kd_model_free(model);
 *     kd_features_free(photos);
 *
 * A function that can fail returns a kd_status, which is 0 on success, and describes a failure in `error`. Results
 * come first in the argument list and are written only on success. The caller owns each result and frees it with the
 * matching kd_*_free(), which accepts NULL; text is freed with free(). Arguments are borrowed for the call alone.
 *
 * The library never prints or exits and has no global state. */
#ifndef KINDRED_H
#define KINDRED_H

#include <kindred/core.h>
#include <kindred/eval.h>
#include <kindred/features.h>
#include <kindred/input.h>
#include <kindred/jobs.h>
#include <kindred/model.h>
#include <kindred/similarity.h>
#include <kindred/study.h>
#include <kindred/tasks.h>
#include <kindred/team.h>
#include <kindred/vision.h>

#endif
