/* Writing a study's report and results to its output directory. */
#ifndef KD_STUDY_PUBLISH_H
#define KD_STUDY_PUBLISH_H

#include "study/exports.h"
#include "study/study.h"

/* Creates `directory` and `steps_directory`, and excludes other runs until the caller closes `*lock`. Fails if the
 * results would replace files that no study wrote. */
kd_status kd_lock_output_directory(int *lock, kd_call *call, const char *directory, const char *steps_directory);

/* Writes the report, the results and the copies of the models and tables, and adds their paths to the call's JSON
 * result. The caller owns `*results` whether or not this succeeds. */
kd_status kd_publish_results(json_t **results, kd_call *call, const char *directory, const kd_study *study,
                             kd_step *steps, json_t *inputs);

#endif
