/* Drawing a figure as SVG. It uses presentation attributes and no style sheet, for compatibility with vector editors.
 */
#include "report/figure.h"
#include "report/html.h"

#include <math.h>

enum { PANEL_WIDTH = 340, PANEL_GAP = 20, MAX_COLUMN_COUNT = 3, MAX_LABEL_LENGTH = 24, MAX_TITLE_LENGTH = 42 };

static constexpr double TOP_MARGIN = 34;
static constexpr double BOTTOM_MARGIN = 40;
static constexpr double CURVE_HEIGHT = 140;

static constexpr double CHARACTER_WIDTH = 6.5; /* the mean at this font size, in a wide font */
#define FONT "font-family=\"Helvetica,Arial,sans-serif\" font-size=\"11\" fill=\"#222\""

/* The Okabe-Ito palette, with distinct markers and dash patterns for greyscale print. The first style is the base's. */
static const struct series_style {
    const char *colour, *shape, *dashes;
} styles[] = {{"#555555", "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0", "4 3"},
              {"#0072B2", "m-3.2 0a3.2 3.2 0 1 0 6.4 0a3.2 3.2 0 1 0-6.4 0", "none"},
              {"#D55E00", "m-2.8-2.8h5.6v5.6h-5.6z", "6 2"},
              {"#009E73", "m0-3.8l3.6 6.4h-7.2z", "2 2"},
              {"#CC79A7", "m0-4l4 4l-4 4l-4-4z", "6 2 2 2"},
              {"#E69F00", "m0 3.8l3.6-6.4h-7.2z", "9 3"},
              {"#56B4E9", "m3.8 0l-6.4 3.6v-7.2z", "1 3"},
              {"#000000", "m-3.8 0l6.4 3.6v-7.2z", "9 2 1 2"}};

typedef struct axis_scale {
    double low, high, step; /* the range of the values, and the interval between ticks */
    double from, to;        /* the pixel coordinates of `low` and `high` */
} axis_scale;

static const struct series_style *get_series_style(const kd_figure *figure, size_t series) {
    return figure->has_base && series == 0 ? styles
                                           : styles + 1 + (series - figure->has_base) % (KD_LENGTH(styles) - 1);
}

static size_t count_characters(const char *text, size_t max_length) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return kd_min(count, max_length);
}

/* Elides the middle of a text of over `max_length` characters, because names often differ only at their end. */
static void draw_text(kd_output *out, double x, double y, const char *attributes, const char *text, size_t max_length) {
    size_t length = count_characters(text, SIZE_MAX), position = 0;
    kd_output_print(out, "<text x=\"%.1f\" y=\"%.1f\"%s>", x, y, attributes);
    for (const char *cursor = text; *cursor; cursor++) {
        bool starts_character = (*cursor & 0xc0) != 0x80;
        position += starts_character;
        if (length <= max_length || position < max_length / 2 || position > length - max_length / 2)
            kd_html_write_text(out, (char[]){*cursor, '\0'});
        else if (starts_character && position == max_length / 2)
            kd_output_print(out, "…");
    }
    kd_output_print(out, "</text>\n");
}

static void draw_line(kd_output *out, double x, double y, double to_x, double to_y, const char *colour, double width) {
    kd_output_print(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" stroke=\"%s\" stroke-width=\"%g\"/>\n", x, y, to_x, to_y,
                    colour, width);
}

static void draw_marker(kd_output *out, double x, double y, const struct series_style *style) {
    kd_output_print(out, "<path d=\"M%.1f %.1f%s\" fill=\"%s\" stroke=\"%s\"/>\n", x, y, style->shape,
                    style == styles ? "#fff" : style->colour, style->colour);
}

static void extend_scale(axis_scale *scale, double value) {
    scale->low = fmin(scale->low, value);
    scale->high = fmax(scale->high, value);
}

/* Widens the range by the fraction `margin`, and chooses a step of 1, 2 or 5 times a power of ten that gives at most
 * about `max_tick_count` ticks. */
static void finalize_scale(axis_scale *scale, double margin, double max_tick_count) {
    if (!(scale->high > scale->low)) {
        double centre = isnan(scale->low) ? 0.5 : scale->low;
        scale->low = centre - 0.5;
        scale->high = centre + 0.5;
    }
    double span = scale->high - scale->low, power = pow(10, floor(log10(span / max_tick_count))),
           ratio = span / max_tick_count / power;
    static constexpr double multipliers[] = {1, 2, 5, 10};
    size_t index = 0;
    while (index + 1 < KD_LENGTH(multipliers) && ratio > multipliers[index])
        index++;
    scale->step = power * multipliers[index];
    scale->low -= margin * span;
    scale->high += margin * span;
}

static double map_to_pixels(const axis_scale *scale, double value) {
    return scale->from + (value - scale->low) / (scale->high - scale->low) * (scale->to - scale->from);
}

static axis_scale make_value_scale(const kd_panel *panel, double from, double to) {
    axis_scale scale = {panel->reference, panel->reference, 0, from, to};
    extend_scale(&scale, panel->ceiling.low);
    extend_scale(&scale, panel->ceiling.high);
    for (const kd_point *point = panel->points; point < panel->points + panel->point_count; point++) {
        kd_estimate estimate = kd_seed_estimates_average(&point->value);
        extend_scale(&scale, estimate.low);
        extend_scale(&scale, estimate.high);
        for (size_t i = 0; i < point->value.seed_count; i++)
            extend_scale(&scale, point->value.values[i]);
    }
    finalize_scale(&scale, 0.04, panel->x_label ? 5 : (to - from) / 38);
    return scale;
}

/* Draws grid lines from `line_start` to `line_end`, with their labels at the start. */
static void draw_ticks(kd_output *out, const axis_scale *scale, bool is_vertical, double line_start, double line_end) {
    int digit_count = (int)fmin(fmax(0, ceil(-log10(scale->step) - 1e-9)), 12);
    double first = ceil(scale->low / scale->step);
    for (int i = 0; i < 20 && (first + i) * scale->step <= scale->high; i++) {
        char text[64];
        double value = (first + i) * scale->step + 0.0, coordinate = map_to_pixels(scale, value);
        snprintf(text, sizeof text, "%s%.*f", value < 0 ? "−" : "", digit_count, fabs(value));
        if (is_vertical)
            draw_line(out, line_start, coordinate, line_end, coordinate, "#e4e4e4", 0.7);
        else
            draw_line(out, coordinate, line_start, coordinate, line_end, "#e4e4e4", 0.7);
        draw_text(out, is_vertical ? line_start - 5 : coordinate, is_vertical ? coordinate + 3.5 : line_start + 13,
                  is_vertical ? " font-size=\"10\" text-anchor=\"end\"" : " font-size=\"10\" text-anchor=\"middle\"",
                  text, SIZE_MAX);
    }
}

static double get_row_height(const kd_figure *figure) {
    return 12 + 8 * (double)kd_ids_count(figure->series);
}

static double get_panel_height(const kd_figure *figure, const kd_panel *panel) {
    return TOP_MARGIN + BOTTOM_MARGIN +
           (panel->x_label ? CURVE_HEIGHT : (double)kd_ids_count(panel->rows) * get_row_height(figure));
}

static void draw_dot(kd_output *out, const kd_figure *figure, const kd_point *point, const axis_scale *scale) {
    const struct series_style *style = get_series_style(figure, point->series);
    kd_estimate estimate = kd_seed_estimates_average(&point->value);
    double row = TOP_MARGIN + get_row_height(figure) * point->row, y = row + 10 + 8 * (double)point->series;
    if (!isnan(estimate.low))
        draw_line(out, map_to_pixels(scale, estimate.low), y, map_to_pixels(scale, estimate.high), y, style->colour,
                  1.4);
    for (size_t i = 0; point->value.seed_count > 1 && i < point->value.seed_count; i++)
        draw_line(out, map_to_pixels(scale, point->value.values[i]), y - 4.5,
                  map_to_pixels(scale, point->value.values[i]), y + 4.5, style->colour, 0.6);
    if (!isnan(estimate.value))
        draw_marker(out, map_to_pixels(scale, estimate.value), y, style);
    if (*point->annotation.text)
        draw_text(out, scale->to + 6, row + get_row_height(figure) / 2 + 3.5, " font-size=\"10\"",
                  point->annotation.text, SIZE_MAX);
}

static void draw_dots(kd_output *out, const kd_figure *figure, const kd_panel *panel) {
    size_t label_length = 0, annotation_length = 0;
    for (size_t i = 0; i < panel->point_count; i++) {
        label_length =
            kd_max(label_length, count_characters(kd_ids_get(panel->rows, panel->points[i].row), MAX_LABEL_LENGTH));
        annotation_length = kd_max(annotation_length, strlen(panel->points[i].annotation.text));
    }
    double bottom = get_panel_height(figure, panel) - BOTTOM_MARGIN;
    axis_scale scale = make_value_scale(panel, 14 + CHARACTER_WIDTH * (double)label_length,
                                        PANEL_WIDTH - 12 - 0.9 * CHARACTER_WIDTH * (double)annotation_length);
    for (size_t row = 0; row < kd_ids_count(panel->rows); row++) {
        double y = TOP_MARGIN + get_row_height(figure) * (double)row;
        if (row % 2)
            kd_output_print(out, "<path d=\"M0 %.1fh%dv%.1fH0z\" fill=\"#f6f6f6\"/>\n", y, PANEL_WIDTH,
                            get_row_height(figure));
        draw_text(out, scale.from - 6, y + get_row_height(figure) / 2 + 3.8, " text-anchor=\"end\"",
                  kd_ids_get(panel->rows, row), MAX_LABEL_LENGTH);
    }
    if (!isnan(panel->ceiling.low)) {
        double low = map_to_pixels(&scale, panel->ceiling.low), high = map_to_pixels(&scale, panel->ceiling.high);
        kd_output_print(out, "<path d=\"M%.1f %.0fH%.1fV%.1fH%.1fz\" fill=\"#000\" fill-opacity=\".1\"/>\n", low,
                        TOP_MARGIN, high, bottom, low);
        draw_text(out, fmin((low + high) / 2, PANEL_WIDTH - 32), TOP_MARGIN - 4,
                  " font-size=\"10\" text-anchor=\"middle\" fill=\"#555\"", "noise ceiling", SIZE_MAX);
    }
    draw_ticks(out, &scale, false, bottom, TOP_MARGIN);
    draw_line(out, scale.from, bottom, scale.to, bottom, "#555", 0.8);
    if (!isnan(panel->reference))
        draw_line(out, map_to_pixels(&scale, panel->reference), TOP_MARGIN, map_to_pixels(&scale, panel->reference),
                  bottom, "#555", 0.8);
    for (size_t i = 0; i < panel->point_count; i++)
        draw_dot(out, figure, &panel->points[i], &scale);
    draw_text(out, (scale.from + scale.to) / 2, bottom + 28, " text-anchor=\"middle\"", panel->axis, MAX_TITLE_LENGTH);
}

typedef enum curve_path { LOWER_BOUND, MEAN, UPPER_BOUND } curve_path;

/* Writes the coordinates of one path of a series. The upper bound runs backwards, so that it closes the band. */
static void write_curve_points(kd_output *out, const kd_panel *panel, size_t series, curve_path path,
                               const axis_scale *x, const axis_scale *y) {
    for (size_t i = 0; i < panel->point_count; i++) {
        const kd_point *point = &panel->points[path == UPPER_BOUND ? panel->point_count - 1 - i : i];
        kd_estimate estimate = kd_seed_estimates_average(&point->value);
        const double values[] = {[LOWER_BOUND] = estimate.low, [MEAN] = estimate.value, [UPPER_BOUND] = estimate.high};
        if (point->series == series && !isnan(values[path]))
            kd_output_print(out, "%.1f,%.1f ", map_to_pixels(x, point->x), map_to_pixels(y, values[path]));
    }
}

static void draw_curves(kd_output *out, const kd_figure *figure, const kd_panel *panel) {
    axis_scale x = {NAN, NAN, 0, 48, PANEL_WIDTH - 16},
               y = make_value_scale(panel, TOP_MARGIN + CURVE_HEIGHT, TOP_MARGIN - 6);
    for (size_t i = 0; i < panel->point_count; i++)
        extend_scale(&x, panel->points[i].x);
    finalize_scale(&x, 0, 6);
    x.step = fmax(x.step, 1);
    draw_ticks(out, &x, false, y.from, y.to);
    draw_ticks(out, &y, true, x.from, x.to);
    draw_line(out, x.from, y.from, x.to, y.from, "#555", 0.8);
    if (!isnan(panel->reference))
        draw_line(out, x.from, map_to_pixels(&y, panel->reference), x.to, map_to_pixels(&y, panel->reference), "#555",
                  0.8);
    for (size_t series = kd_ids_count(figure->series); series-- > 0;) {
        const struct series_style *style = get_series_style(figure, series);
        kd_output_print(out, "<polygon fill=\"%s\" fill-opacity=\".15\" points=\"", style->colour);
        write_curve_points(out, panel, series, LOWER_BOUND, &x, &y);
        write_curve_points(out, panel, series, UPPER_BOUND, &x, &y);
        kd_output_print(
            out, "\"/>\n<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"1.5\" stroke-dasharray=\"%s\" points=\"",
            style->colour, style->dashes);
        write_curve_points(out, panel, series, MEAN, &x, &y);
        kd_output_print(out, "\"/>\n");
    }
    draw_text(out, (x.from + x.to) / 2, y.from + 28, " text-anchor=\"middle\"", panel->x_label, SIZE_MAX);
    draw_text(out, -(y.from + y.to) / 2, 11, " text-anchor=\"middle\" transform=\"rotate(-90)\"", panel->axis,
              SIZE_MAX);
}

static void draw_panel(kd_output *out, const kd_figure *figure, const kd_panel *panel) {
    draw_text(out, 0, 14, " font-size=\"12\" font-weight=\"bold\"", panel->title, MAX_TITLE_LENGTH);
    (panel->x_label ? draw_curves : draw_dots)(out, figure, panel);
}

/* Draws a series' legend key, which is 24 by 12 pixels. */
static void draw_legend_key(kd_output *out, const kd_figure *figure, size_t series, double x, double y) {
    const struct series_style *style = get_series_style(figure, series);
    kd_output_print(out, "<path d=\"M%.1f %.1fh24\" stroke=\"%s\" stroke-width=\"1.5\" stroke-dasharray=\"%s\"/>", x,
                    y + 6, style->colour, figure->panels->x_label ? style->dashes : "none");
    if (!figure->panels->x_label)
        draw_marker(out, x + 12, y + 6, style);
}

static bool needs_legend(const kd_figure *figure) {
    return *kd_ids_get(figure->series, 0) != '\0';
}

void kd_figure_write_html(kd_output *page, const kd_figure *figure) {
    kd_output_print(page, "<p class=\"legend\">");
    for (size_t series = 0; needs_legend(figure) && series < kd_ids_count(figure->series); series++) {
        kd_output_print(page, "<span><svg width=\"24\" height=\"12\" aria-hidden=\"true\">");
        draw_legend_key(page, figure, series, 0, 0);
        kd_output_print(page, "</svg> ");
        kd_html_write_text(page, kd_ids_get(figure->series, series));
        kd_output_print(page, "</span>");
    }
    kd_output_print(page, "</p>\n<div class=\"panels\">\n");
    for (const kd_panel *panel = figure->panels; panel < figure->panels + figure->panel_count; panel++) {
        kd_output_print(page, "<svg viewBox=\"0 0 %d %.0f\" " FONT " role=\"img\" aria-label=\"", PANEL_WIDTH,
                        get_panel_height(figure, panel));
        kd_html_write_text(page, panel->title);
        kd_output_print(page, "\">\n");
        draw_panel(page, figure, panel);
        kd_output_print(page, "</svg>\n");
    }
    kd_output_print(page, "</div>\n");
}

/* Returns the height that the legend and the panels take, and draws them unless `out` is NULL. */
static double lay_out_figure(kd_output *out, const kd_figure *figure, size_t column_count) {
    double x = 0, y = figure->is_simulated ? 20 : 0, row_height = 0;
    if (out && figure->is_simulated)
        draw_text(out, 0, 12, " font-weight=\"bold\"", "SIMULATED DATA", SIZE_MAX);
    for (size_t series = 0; needs_legend(figure) && series < kd_ids_count(figure->series); series++) {
        double width =
            48 + CHARACTER_WIDTH * (double)count_characters(kd_ids_get(figure->series, series), MAX_TITLE_LENGTH);
        if (x > 0 && x + width > (double)(column_count * PANEL_WIDTH)) {
            x = 0;
            y += 16;
        }
        if (out) {
            draw_legend_key(out, figure, series, x, y);
            draw_text(out, x + 29, y + 10, "", kd_ids_get(figure->series, series), MAX_TITLE_LENGTH);
        }
        x += width;
    }
    y += needs_legend(figure) ? 22 : 0;
    for (size_t i = 0; i < figure->panel_count; i++) {
        if (i % column_count == 0) {
            y += row_height;
            row_height = 0;
        }
        row_height = fmax(row_height, get_panel_height(figure, &figure->panels[i]));
        if (out) {
            kd_output_print(out, "<g transform=\"translate(%zu %.0f)\">\n",
                            i % column_count * (PANEL_WIDTH + PANEL_GAP), y);
            draw_panel(out, figure, &figure->panels[i]);
            kd_output_print(out, "</g>\n");
        }
    }
    return y + row_height;
}

kd_status kd_figure_save_svg(const kd_figure *figure, const char *path, kd_error *error) {
    kd_status status;
    kd_output out;
    size_t column_count = figure->panel_count == 4 ? 2 : kd_min(figure->panel_count, MAX_COLUMN_COUNT),
           width = column_count * (PANEL_WIDTH + PANEL_GAP);
    double height = lay_out_figure(nullptr, figure, column_count) + (double)PANEL_GAP;
    KD_TRY(kd_output_open(&out, path, error));
    kd_output_print(
        &out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%zu\" height=\"%.0f\" viewBox=\"0 0 %zu %.0f\" " FONT
        ">\n<title>",
        width, height, width, height);
    kd_html_write_text(&out, figure->title);
    kd_output_print(&out,
                    "</title>\n<path d=\"M0 0h%zuv%.0fH0z\" fill=\"#fff\"/>\n<g transform=\"translate(%d %d)\">\n",
                    width, height, PANEL_GAP / 2, PANEL_GAP / 2);
    lay_out_figure(&out, figure, column_count);
    kd_output_print(&out, "</g>\n</svg>\n");
    KD_TRY(kd_output_commit(&out, error));
done:
    kd_output_release(&out);
    return status;
}
