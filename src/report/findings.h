/* A summary of the results in English sentences. */
#ifndef KD_REPORT_FINDINGS_H
#define KD_REPORT_FINDINGS_H

#include "report/scores.h"

/* The heading of the last section, which lists the steps' warnings. */
#define KD_REMARKS_HEADING "Remarks from the steps"

/* Returns [{"heading", "sentences": [...]}], which the caller owns, or NULL when out of memory. A difference is
 * reported as clear only if its interval excludes zero. */
json_t *kd_describe_findings(kd_scores *scores, json_t *results);

#endif
