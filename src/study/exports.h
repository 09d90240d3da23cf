/* The copies of a study's models and tables in its output directory, which outlive the cache. A manifest lists the
 * copies with their hashes, so that a later run replaces or removes only files that a study wrote. */
#ifndef KD_STUDY_EXPORTS_H
#define KD_STUDY_EXPORTS_H

#include "study/step.h"

#define KD_STEPS_DIRECTORY "steps"
#define KD_MODELS_DIRECTORY "models"
#define KD_TABLES_DIRECTORY "tables"
#define KD_MANIFEST_FILE_NAME ".manifest.json"

/* Copies the output of each listed step to `directory`, sets the step's `exported_name`, and removes the copies of
 * earlier runs. Fails before any of that if it would replace a file that no study wrote. */
kd_status kd_export_outputs(kd_call *call, const char *directory, kd_step *steps);

#endif
