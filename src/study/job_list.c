/* Every job, in the order that help lists them. */
#include "eval/registry.h"
#include "study/run.h"

const kd_job *kd_job_at(size_t index) {
#define LIST_JOB(name) &kd_##name##_evaluation.job,
    // clang-format off
    static const kd_job *const jobs[] = {
        &kd_extract_job, &kd_train_job, &kd_project_job, &kd_similar_job, &kd_odd_job,
        KD_EVALUATIONS(LIST_JOB)
        &kd_sae_train_job, &kd_sae_encode_job, &kd_sae_show_job,
        &kd_run_job, &kd_fetch_job, &kd_convert_job, &kd_info_job, &kd_demo_job};
    // clang-format on
    return index < KD_LENGTH(jobs) ? jobs[index] : nullptr;
}

const kd_job *kd_job_named(const char *name) {
    for (size_t i = 0; kd_job_at(i); i++)
        if (strcmp(kd_job_at(i)->name, name) == 0)
            return kd_job_at(i);
    return nullptr;
}
