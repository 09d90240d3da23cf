/* Every evaluation's scores as one table, with the seeds combined. */
#ifndef KD_REPORT_SCORES_H
#define KD_REPORT_SCORES_H

#include "eval/evaluation.h"
#include "formats/json.h"
#include "stats/seeds.h"

/* One entry of the list "evaluations" in results.json. */
typedef struct kd_evaluation_run {
    const char *name, *description, *encoder, *learner; /* each may be empty */
    const kd_evaluation *measure;
    bool has_controls; /* whether its last representations are the controls */
    kd_result *result;
    json_t *examples; /* or NULL */
} kd_evaluation_run;

typedef enum kd_role { KD_BASE, KD_MAIN, KD_RIVAL, KD_CONTROL } kd_role;

typedef enum kd_verdict { KD_UNTESTED, KD_BETTER, KD_WORSE, KD_UNCLEAR, KD_VERDICT_COUNT } kd_verdict;

typedef struct kd_score {
    const char *evaluation;
    const char *part; /* an ROI or a group of trials, or empty for the whole */
    const kd_metric *metric;
    const char *encoder, *name;
    kd_role role;
    kd_seed_estimates score;
    kd_seed_estimates against_base, against_main; /* this score minus the other's */
    const char *evidence;                         /* the statistic that goes with those: "PXP", "p" or "q" */
    kd_estimate ceiling;                          /* NaN if there is none */
    bool has_ceiling_bounds; /* whether its ends are a lower and an upper bound, and not a 95% interval */
    kd_verdict verdict_against_base, verdict_against_main; /* set by kd_set_verdicts() */
} kd_score;

typedef struct kd_scores {
    kd_arena arena;
    kd_evaluation_run *runs;
    size_t run_count;
    kd_ids *keys;
    kd_score *all; /* in the order in which the runs first name them */
    size_t count, capacity;
    const char *main;  /* the name of the representation that the others are rivals of, or NULL */
    bool is_main_best; /* whether it was chosen for its score in the only run, and not in advance */
} kd_scores;

/* Reads `results`, which is in the layout of results.json and must outlive the scores. Free them whether or not this
 * succeeds. */
kd_status kd_scores_gather(kd_scores *out, json_t *results, kd_error *error);
void kd_scores_free(kd_scores *scores);

/* Writes scores.csv. */
kd_status kd_scores_save(const kd_scores *scores, bool is_simulated, const char *path, kd_error *error);

/* Returns whether two scores differ in nothing but the representation. */
bool kd_have_same_setting(const kd_score *first, const kd_score *second);

/* Returns the first score in the setting of `score` that has `role`, or NULL. */
const kd_score *kd_find_counterpart(const kd_scores *scores, const kd_score *score, kd_role role);

/* Returns a title such as "Levels, within_class", with the metric if its figure has several. It belongs to `arena`. */
const char *kd_format_score_title(kd_arena *arena, const kd_score *score);

/* Returns text such as "PXP > 0.999", which is empty for NaN. */
kd_count_text kd_format_evidence(const char *statistic, double value);

/* Returns a field times `scale`, or NaN if `field` is NULL. */
kd_estimate kd_scale_field(const kd_field *field, double scale);

#endif
