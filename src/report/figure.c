/* Adding points to a figure, and saving them as CSV. */
#include "report/figure.h"

#include "formats/coded_table.h"

/* Returns the index of `name` in `*ids`, which is created if it is NULL. Returns KD_NONE when out of memory. */
static uint32_t intern_name(kd_ids **ids, const char *name) {
    if (!*ids)
        *ids = kd_ids_new();
    return *ids ? kd_ids_add(*ids, kd_view_string(name)) : KD_NONE;
}

static kd_point *intern_point(kd_panel *panel, uint32_t series, const char *row, double x) {
    kd_point point = {.series = series, .row = row ? intern_name(&panel->rows, row) : 0, .x = x};
    char key[64];
    snprintf(key, sizeof key, "%u %u %a", series, point.row, x);
    if (series == KD_NONE || point.row == KD_NONE ||
        !kd_reserve(&panel->points, &panel->point_capacity, panel->point_count + 1, sizeof point))
        return nullptr;
    uint32_t index = intern_name(&panel->point_keys, key);
    if (index == panel->point_count)
        panel->points[panel->point_count++] = point;
    return index == KD_NONE ? nullptr : &panel->points[index];
}

kd_point *kd_figure_intern_point(kd_figure *figure, kd_panel panel, const char *series, const char *row, double x) {
    bool has_room = panel.title && panel.axis &&
                    kd_reserve(&figure->panels, &figure->panel_capacity, figure->panel_count + 1, sizeof panel);
    uint32_t index = has_room ? intern_name(&figure->panel_titles, panel.title) : KD_NONE;
    if (has_room && index == figure->panel_count)
        figure->panels[figure->panel_count++] = panel;
    kd_point *point = nullptr;
    if (index != KD_NONE)
        point = intern_point(&figure->panels[index], intern_name(&figure->series, series), row, x);
    figure->has_failed |= !point;
    return point;
}

void kd_figure_free(kd_figure *figure) {
    for (size_t i = 0; i < figure->panel_count; i++) {
        kd_ids_free(figure->panels[i].rows);
        kd_ids_free(figure->panels[i].point_keys);
        free(figure->panels[i].points);
    }
    free(figure->panels);
    kd_ids_free(figure->series);
    kd_ids_free(figure->panel_titles);
}

static void write_point(kd_output *out, const kd_figure *figure, const kd_panel *panel, const kd_point *point) {
    const char *texts[] = {panel->title, panel->axis, kd_ids_get(figure->series, point->series)};
    kd_estimate estimate = kd_seed_estimates_average(&point->value);
    kd_output_print(out, "%s", figure->is_simulated ? "simulated," : "");
    for (size_t i = 0; i < KD_LENGTH(texts); i++) {
        kd_csv_write_text(out, texts[i]);
        kd_output_print(out, ",");
    }
    if (panel->x_label)
        kd_output_print(out, "%.15g", point->x);
    else
        kd_csv_write_text(out, kd_ids_get(panel->rows, point->row));
    kd_csv_write_numbers(out,
                         (double[]){estimate.value, estimate.low, estimate.high, (double)point->value.seed_count,
                                    panel->ceiling.low, panel->ceiling.high},
                         6);
    kd_output_print(out, ",%s\n", point->annotation.text);
}

kd_status kd_figure_save_csv(const kd_figure *figure, const char *path, kd_error *error) {
    kd_status status;
    kd_output out;
    KD_TRY(kd_output_open(&out, path, error));
    kd_output_print(&out, "%spanel,axis,series,%s,value,low,high,seeds,ceiling_low,ceiling_high,evidence\n",
                    figure->is_simulated ? "data," : "", figure->panels->x_label ? figure->panels->x_label : "row");
    for (const kd_panel *panel = figure->panels; panel < figure->panels + figure->panel_count; panel++)
        for (size_t i = 0; i < panel->point_count; i++)
            write_point(&out, figure, panel, &panel->points[i]);
    KD_TRY(kd_output_commit(&out, error));
done:
    kd_output_release(&out);
    return status;
}
