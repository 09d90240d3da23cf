/* Example images that show how a representation differs from the base. */
#ifndef KD_REPORT_EXAMPLES_H
#define KD_REPORT_EXAMPLES_H

#include "formats/json.h"

#include <kindred/eval.h>
#include <kindred/vision.h>

/* Lists nearest neighbours in the first two representations of `eval`, among the stimuli that have a file in `images`.
 * Unless `trials` is NULL, also lists the triplets whose predicted choice changed. `*out` includes the thumbnails, and
 * the caller owns it. */
kd_status kd_collect_examples(json_t **out, const kd_eval *eval, const kd_images *images, const kd_input *trials,
                              const kd_context *context, kd_error *error);

#endif
