/* The jobs that run a whole study. */
#ifndef KD_STUDY_RUN_H
#define KD_STUDY_RUN_H

#include "commands/call.h"

extern const kd_job kd_run_job, kd_demo_job;

/* Runs the study file at `path` with the options of `call`, writes to `directory`, and adds to the call's JSON result.
 * Unless `results` is NULL, it receives the contents of results.json, which the caller owns. */
kd_status kd_study_run(json_t **results, kd_call *call, const char *path, const char *directory);

#endif
