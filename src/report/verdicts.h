/* Which differences between scores are clear, allowing for the number of comparisons. */
#ifndef KD_REPORT_VERDICTS_H
#define KD_REPORT_VERDICTS_H

#include "report/scores.h"

/* Returns whether the findings describe `score`: it has a figure, and is not that of an ROI or a group of trials. */
bool kd_is_headline(const kd_score *score);

/* Sets every score's verdicts. A difference is clear if its interval excludes 0, and its p-value is below 0.05 after
 * Holm's correction within its family. */
kd_status kd_set_verdicts(kd_scores *scores, kd_error *error);

#endif
