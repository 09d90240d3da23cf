/* The report: a self-contained HTML page, and each of its figures as SVG and CSV. */
#ifndef KD_REPORT_PAGE_H
#define KD_REPORT_PAGE_H

#include "formats/json.h"

typedef struct kd_page_files {
    const char *page, *figure_directory;
    const char *scores; /* the table of all scores, or NULL */
} kd_page_files;

/* Writes the report for `results`, which has the layout of results.json (see docs/studies.md), and adds the findings to
 * it. */
kd_status kd_page_save(json_t *results, kd_page_files files, kd_error *error);

#endif
