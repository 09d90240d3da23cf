/* Any evaluation's result as text: its summary, a table for each kind of row, and its notes. */
#include "report/text.h"

#include <math.h>
#include <string.h>

enum { CELL_SIZE = 160, MAX_COLUMN_COUNT = 16 };

typedef enum breakdown { WHOLE, BY_GROUP, BY_ROI, BY_PARTICIPANT, BY_SEVERAL_AXES } breakdown;

/* The rows of one section and breakdown. */
typedef struct table_spec {
    kd_section section;
    breakdown rows;
    const char *title;   /* or NULL */
    const char *axes[3]; /* the columns that precede the fields; ends with NULL */
} table_spec;

static const table_spec tables[] = {
    {KD_SECTION_DATA, BY_PARTICIPANT, nullptr, {"participant"}},
    {KD_SECTION_SCORES, WHOLE, nullptr, {"name"}},
    {KD_SECTION_COMPARISONS, WHOLE, nullptr, {"baseline", "name"}},
    {KD_SECTION_CEILING, WHOLE, "Noise ceiling", {}},
    {KD_SECTION_SCORES, BY_GROUP, "By group", {"name", "group"}},
    {KD_SECTION_COMPARISONS, BY_GROUP, "Against the first, by group", {"name", "group"}},
    {KD_SECTION_SCORES, BY_ROI, "By ROI", {"name", "roi"}},
    {KD_SECTION_COMPARISONS, BY_ROI, "Against the first, by ROI", {"name", "roi"}},
    {KD_SECTION_COMPARISONS, BY_PARTICIPANT, "Against the first, by participant", {"name", "participant"}},
    {KD_SECTION_PAIRS, WHOLE, "All pairs", {"baseline", "name"}}};

static breakdown get_breakdown(kd_coordinates coordinates) {
    int axis_count = !!coordinates.group + !!coordinates.roi + !!coordinates.participant;
    if (coordinates.trial > 0 || axis_count > 1)
        return BY_SEVERAL_AXES;
    if (coordinates.group)
        return BY_GROUP;
    if (coordinates.roi)
        return BY_ROI;
    return coordinates.participant ? BY_PARTICIPANT : WHOLE;
}

/* Returns the table's first row from `*cursor` on, and advances the cursor past it. Returns NULL after the last. */
static const kd_result_row *find_next_row(size_t *cursor, const kd_result *result, const table_spec *table) {
    for (const kd_result_row *row; (row = kd_result_get_row(result, (*cursor)++));)
        if (row->coordinates.section == table->section && get_breakdown(row->coordinates) == table->rows)
            return row;
    return nullptr;
}

static void format_heading(char text[static CELL_SIZE], const char *key) {
    static const char *const headings[][2] = {{"r2", "McFadden R2"},
                                              {"r2_difference", "difference in R2"},
                                              {"accuracy", "accuracy, %"},
                                              {"accuracy_difference", "in accuracy, points"},
                                              {"nll", "NLL"},
                                              {"nll_difference", "difference in NLL"},
                                              {"pxp", "PXP"},
                                              {"joint_pxp", "joint PXP"},
                                              {"p_holm", "p, Holm"},
                                              {"baseline", "against"},
                                              {"cka", "CKA"}};
    const char *heading = key;
    for (size_t i = 0; i < KD_LENGTH(headings); i++)
        heading = strcmp(key, headings[i][0]) == 0 ? headings[i][1] : heading;
    snprintf(text, CELL_SIZE, "%s", heading);
    for (char *underscore = text; (underscore = strchr(underscore, '_'));)
        *underscore = ' ';
}

static void format_estimate(char text[static CELL_SIZE], const kd_field *field) {
    bool is_percentage = kd_starts_with(kd_view_string(field->name), "accuracy");
    double scale = is_percentage ? 100 : 1;
    int digit_count = is_percentage ? 2 : 4;
    if (kd_starts_with(kd_view_string(field->name), "nll"))
        digit_count = 1;
    snprintf(text, CELL_SIZE, strstr(field->name, "difference") ? "%+.*f" : "%.*f", digit_count, scale * field->value);
    if (!isnan(field->low) && strcmp(field->name, "nll") != 0)
        snprintf(text + strlen(text), CELL_SIZE - strlen(text), " [%.*f, %.*f]", digit_count, scale * field->low,
                 digit_count, scale * field->high);
}

static void format_number(char text[static CELL_SIZE], const kd_field *field) {
    if (!strstr(field->name, "pxp"))
        snprintf(text, CELL_SIZE, field->value < 1e-10 && !strstr(field->name, "share") ? "< 1e-10" : "%.2g",
                 field->value);
    else if (field->value > 0.999)
        snprintf(text, CELL_SIZE, "> 0.999");
    else
        snprintf(text, CELL_SIZE, field->value < 0.001 ? "< 0.001" : "%.3f", field->value);
}

/* Returns the row's coordinate on the axis `key`, or NULL if `key` is no axis. */
static const char *get_coordinate(kd_coordinates coordinates, const char *key) {
    const char *values[] = {kd_get_subject_name(coordinates), coordinates.baseline, coordinates.group, coordinates.roi,
                            coordinates.participant};
    int index = kd_find_choice("name|baseline|group|roi|participant", kd_view_string(key));
    return index < 0 ? nullptr : values[index];
}

static void format_cell(char text[static CELL_SIZE], const kd_result_row *row, const char *key) {
    const kd_field *field = kd_row_find_field(row, key);
    const char *string = field ? field->text : get_coordinate(row->coordinates, key);
    if (string || !field || isnan(field->value))
        snprintf(text, CELL_SIZE, "%s", string ? string : "none");
    else if (field->type == KD_FIELD_ESTIMATE)
        format_estimate(text, field);
    else if (field->type == KD_FIELD_NUMBER)
        format_number(text, field);
    else
        snprintf(text, CELL_SIZE, "%s", kd_with_commas((size_t)field->value).text);
}

static void print_cell(FILE *out, const char *text, size_t width, bool is_last) {
    int length = kd_print_text(out, text);
    fprintf(out, "%*s", is_last ? 0 : (int)width + 2 - length, is_last ? "\n" : "");
}

/* The columns are the table's axes, and the fields of its first row. */
static void print_table(FILE *out, const kd_result *result, const table_spec *table) {
    const char *keys[MAX_COLUMN_COUNT];
    size_t widths[MAX_COLUMN_COUNT], column_count = 0, cursor = 0;
    char text[CELL_SIZE];
    const kd_result_row *row = find_next_row(&cursor, result, table);
    if (!row || row->field_count == 0)
        return;
    for (; table->axes[column_count]; column_count++)
        keys[column_count] = table->axes[column_count];
    for (size_t i = 0; i < row->field_count && column_count < MAX_COLUMN_COUNT; i++)
        keys[column_count++] = row->fields[i].name;
    fprintf(out, "\n%s%s", table->title ? table->title : "", table->title ? ":\n" : "");
    for (size_t column = 0; column < column_count; column++) {
        widths[column] = 0;
        for (cursor = 0; (row = find_next_row(&cursor, result, table));) {
            format_cell(text, row, keys[column]);
            widths[column] = kd_max(widths[column], strlen(text));
        }
        format_heading(text, keys[column]);
        widths[column] = kd_max(widths[column], strlen(text));
        print_cell(out, text, widths[column], column + 1 == column_count);
    }
    for (cursor = 0; (row = find_next_row(&cursor, result, table));)
        for (size_t column = 0; column < column_count; column++) {
            format_cell(text, row, keys[column]);
            print_cell(out, text, widths[column], column + 1 == column_count);
        }
}

static bool has_several_participants(const kd_result *result, const table_spec *table) {
    size_t cursor = 0;
    const kd_result_row *first = find_next_row(&cursor, result, table);
    for (const kd_result_row *row; first && (row = find_next_row(&cursor, result, table));)
        if (strcmp(row->coordinates.participant, first->coordinates.participant) != 0)
            return true;
    return false;
}

void kd_print_evaluation(FILE *out, const kd_result *result) {
    print_cell(out, kd_result_get_summary(result), 0, true);
    for (const table_spec *table = tables; table < tables + KD_LENGTH(tables); table++) {
        bool compares_participants = table->section == KD_SECTION_COMPARISONS && table->rows == BY_PARTICIPANT;
        if (!compares_participants || has_several_participants(result, table))
            print_table(out, result, table);
    }
    fputc('\n', out);
    for (size_t i = 0; kd_result_get_note(result, i); i++)
        print_cell(out, kd_result_get_note(result, i), 0, true);
}
