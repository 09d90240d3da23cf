/* The sections of the report that follow its figures. Each writes nothing if it has no data. */
#ifndef KD_REPORT_SECTIONS_H
#define KD_REPORT_SECTIONS_H

#include "formats/file.h"
#include "report/scores.h"

void kd_write_examples(kd_output *page, const kd_scores *scores);
void kd_write_numbers(kd_output *page, const kd_scores *scores);
void kd_write_reproduction(kd_output *page, json_t *results);

#endif
