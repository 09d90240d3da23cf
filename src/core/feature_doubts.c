#include "core/feature_doubts.h"

#include "core/context.h"
#include "core/join.h"

#include <math.h>
#include <stdio.h>

/* With fewer rows, these patterns occur by chance. */
static constexpr size_t MIN_ROW_COUNT = 8;

/* The number of columns from which the others are judged. */
static constexpr size_t MAX_COLUMN_COUNT = 16;

typedef struct doubt {
    char text[512];
} doubt;

static float get_value(const kd_features *features, size_t row, size_t column) {
    return kd_features_get_row(features, row)[column];
}

static bool is_zero_row(const kd_features *features, size_t row) {
    for (size_t column = 0; column < features->width; column++)
        if (get_value(features, row, column) != 0)
            return false;
    return true;
}

static bool find_zero_rows(doubt *out, const kd_features *features) {
    size_t zero_count = 0, first = 0;
    for (size_t row = 0; features->width > 1 && row < features->row_count; row++)
        if (is_zero_row(features, row) && zero_count++ == 0)
            first = row;
    if (zero_count > 0)
        snprintf(out->text, sizeof out->text,
                 "%zu of %zu rows are all zeros, from row %zu on (counting from 0), as if they were never written",
                 zero_count, features->row_count, first);
    return zero_count > 0;
}

/* One-hot features may be symmetric too, but have few entries off the diagonal. */
static bool find_symmetry(doubt *out, const kd_features *features) {
    size_t size = features->width, nonzero_count = 0;
    if (features->row_count != size)
        return false;
    for (size_t row = 0; row < size; row++)
        for (size_t column = 0; column < row; column++) {
            float lower = get_value(features, row, column), upper = get_value(features, column, row);
            if (fabsf(lower - upper) > 1e-3f * (fabsf(lower) + fabsf(upper)) + 1e-6f)
                return false;
            nonzero_count += fabsf(lower) > 1e-6f;
        }
    snprintf(out->text, sizeof out->text,
             "the matrix is square and symmetric, like an RDM or a matrix of similarities, but each row is read as an "
             "image's features");
    return nonzero_count > size;
}

static bool is_integer_column(const kd_features *features, size_t column) {
    for (size_t row = 0; row < features->row_count; row++)
        if (get_value(features, row, column) != floorf(get_value(features, row, column)))
            return false;
    return true;
}

static bool is_label_column(const kd_features *features, size_t column) {
    bool is_constant = true, counts_rows = true;
    if (!is_integer_column(features, column))
        return false;
    for (size_t row = 1; row < features->row_count; row++) {
        is_constant &= get_value(features, row, column) == get_value(features, 0, column);
        counts_rows &= get_value(features, row, column) == get_value(features, 0, column) + (float)row;
    }
    size_t integer_count = 0, sampled_count = kd_min(features->width, MAX_COLUMN_COUNT);
    for (size_t other = 0; !is_constant && !counts_rows && other < sampled_count; other++)
        integer_count += is_integer_column(features, other);
    return !is_constant && 2 * integer_count < sampled_count;
}

/* A column's name would have settled what it is. */
static bool find_label_column(doubt *out, const kd_features *features) {
    if (features->column_names || features->row_count < MIN_ROW_COUNT || features->width < 3)
        return false;
    bool is_first = is_label_column(features, 0);
    snprintf(out->text, sizeof out->text,
             "the %s column holds integers that look like an index or a label, but it is read as a feature",
             is_first ? "first" : "last");
    return is_first || is_label_column(features, features->width - 1);
}

static bool find_summary_row(doubt *out, const kd_features *features) {
    size_t last = features->row_count - 1, varying_count = 0;
    bool is_sum = features->row_count >= MIN_ROW_COUNT, is_mean = is_sum;
    for (size_t column = 0; (is_sum || is_mean) && column < kd_min(features->width, MAX_COLUMN_COUNT); column++) {
        double sum = 0, spread = 0, stated = get_value(features, last, column);
        for (size_t row = 0; row < last; row++) {
            sum += get_value(features, row, column);
            spread += fabsf(get_value(features, row, column) - get_value(features, 0, column)) / (double)last;
        }
        varying_count += spread > 0 && stated != 0;
        is_sum &= fabs(stated - sum) <= 1e-3 * spread + 1e-5 * fabs(sum);
        is_mean &= fabs(stated - sum / (double)last) <= 1e-3 * spread + 1e-5 * fabs(stated);
    }
    snprintf(out->text, sizeof out->text, "the last row is the %s of the others, but it is read as an image",
             is_sum ? "sum" : "mean");
    return (is_sum || is_mean) && varying_count >= 2;
}

void kd_report_feature_doubts(const kd_features *features, kd_result *result, const kd_context *context) {
    static bool (*const checks[])(doubt *, const kd_features *) = {find_zero_rows, find_symmetry, find_label_column,
                                                                   find_summary_row};
    for (size_t i = 0; i < KD_LENGTH(checks); i++) {
        doubt found;
        if (!checks[i](&found, features))
            continue;
        kd_emit_warning(context, "%s: %s", features->name, found.text);
        if (result)
            kd_result_add_note(result, "Doubtful features: in %.200s, %s.", features->name, found.text);
    }
}

kd_status kd_report_unused_items(const kd_ids *ids, const char *name, const kd_ids *items, const kd_context *context,
                                 kd_error *error) {
    kd_id_agreement agreement = KD_IDS_UNRELATED;
    if (ids && items && kd_ids_count(ids) == kd_ids_count(items))
        KD_CHECK(kd_compare_id_lists(&agreement, ids, items, error));
    if (agreement == KD_IDS_CONFLICT)
        kd_emit_warning(context,
                        "%s has ids of its own, in the file or next to it, and they are used. --items lists them in "
                        "another order; if that is the right one, remove the other ids.",
                        name);
    return KD_OK;
}
