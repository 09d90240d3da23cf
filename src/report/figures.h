/* The report's figures. */
#ifndef KD_REPORT_FIGURES_H
#define KD_REPORT_FIGURES_H

#include "report/figure.h"
#include "report/scores.h"

enum { KD_MAX_FIGURE_COUNT = 64 };

typedef struct kd_figure_list {
    kd_figure figures[KD_MAX_FIGURE_COUNT];
    size_t figure_count;
} kd_figure_list;

/* Lists every figure that a report can have. A figure without data has no panels. The strings belong to `scores` and
 * `results`. Free the list whether or not this succeeds. */
kd_status kd_figure_list_new(kd_figure_list *out, kd_scores *scores, json_t *results, kd_error *error);
void kd_figure_list_free(kd_figure_list *list);

#endif
