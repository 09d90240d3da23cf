/* Formatting a job's result for a terminal. */
#ifndef KD_REPORT_TEXT_H
#define KD_REPORT_TEXT_H

#include "core/result.h"

#include <stdio.h>

/* Prints untrusted text with each control character replaced by '?', and returns its length. */
int kd_print_text(FILE *out, const char *text);

void kd_print_evaluation(FILE *out, const kd_result *result);

#endif
