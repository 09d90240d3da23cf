/* A figure: panels of dots with intervals, or of curves with bands. */
#ifndef KD_REPORT_FIGURE_H
#define KD_REPORT_FIGURE_H

#include "core/ids.h"
#include "formats/file.h"
#include "stats/seeds.h"

typedef struct kd_point {
    uint32_t series;
    uint32_t row; /* of a dot */
    double x;     /* of a point on a curve */
    kd_seed_estimates value;
    kd_count_text annotation; /* printed to the right of a dot */
} kd_point;

typedef struct kd_panel {
    const char *title, *axis; /* the latter labels the values */
    const char *x_label;      /* NULL in a panel of dots */
    double reference;         /* the value of a reference line, such as zero or chance, or NaN */
    kd_estimate ceiling;      /* drawn as a band between its bounds, unless they are NaN */
    kd_ids *rows;             /* the labels of the rows of dots */
    kd_ids *point_keys;
    kd_point *points;
    size_t point_count, point_capacity;
} kd_panel;

/* Borrows its strings. `has_failed` records a failed allocation. */
typedef struct kd_figure {
    const char *name, *title, *caption;
    bool has_base; /* whether the first series is the baseline, which is drawn hollow */
    bool is_simulated, has_failed;
    kd_ids *series, *panel_titles;
    kd_panel *panels;
    size_t panel_count, panel_capacity;
} kd_figure;

/* Returns a point of the panel that has the title of `panel`. The point and the panel are added if they are new. `row`
 * is NULL on a curve. The pointer is valid until the next call, and is NULL when out of memory. */
kd_point *kd_figure_intern_point(kd_figure *figure, kd_panel panel, const char *series, const char *row, double x);
void kd_figure_free(kd_figure *figure);

kd_status kd_figure_save_csv(const kd_figure *figure, const char *path, kd_error *error);
kd_status kd_figure_save_svg(const kd_figure *figure, const char *path, kd_error *error);

/* Writes the legend and a separate SVG element for each panel, so that the browser can reflow the panels. */
void kd_figure_write_html(kd_output *page, const kd_figure *figure);

#endif
