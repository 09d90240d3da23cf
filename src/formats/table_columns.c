/* Deciding which fields of a header a table reads, and choosing among the synonyms of a requested column. */
#include "formats/row_marks.h"
#include "formats/table_header.h"

/* Returns the 1-based index of the tier of `names` that lists `name`, or 0. */
static int find_tier(const char *name, const char *names) {
    int rank = kd_match_column_name(kd_view_string(name), names), tier = rank > 0;
    for (; rank > 1; names++) {
        rank -= *names == '|' || *names == ';';
        tier += *names == ';';
    }
    return tier;
}

/* Returns the index of the request whose column has a synonym of the same tier in `name`, or KD_ABSENT. */
static int find_rivalled_request(const char *name, const kd_header *header, const kd_table_query *query) {
    for (size_t i = 0; i < query->request_count; i++) {
        long field = header->request_fields[i];
        const char *names = query->requests[i].names;
        if (field != KD_ABSENT && find_tier(name, names) == find_tier(header->names[field], names))
            return (int)i;
    }
    return KD_ABSENT;
}

static bool is_extra_column(const char *name, const kd_table_query *query) {
    return !kd_is_flag_column(name) &&
           (query->reads_all_columns ||
            (query->extra_names && kd_match_column_name(kd_view_string(name), query->extra_names)));
}

kd_status kd_assign_columns(int **out, kd_coded_table *table, const kd_header *header, const kd_table_query *query,
                            kd_error *error) {
    table->has_header = true;
    int *field_columns = KD_NEW(&table->arena, int, header->field_count);
    KD_CHECK(KD_ALLOCATED(field_columns, error));
    for (size_t field = 0; field < header->field_count; field++)
        field_columns[field] = KD_ABSENT;
    for (size_t i = 0; i < query->request_count; i++) {
        long field = header->request_fields[i];
        if (field == KD_ABSENT)
            continue;
        if (field_columns[field] != KD_ABSENT)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: column \"%.100s\" cannot serve two purposes", table->name,
                           header->names[field]);
        field_columns[field] = (int)i;
    }
    size_t column_count = query->request_count;
    for (size_t field = 0; field < header->field_count; field++) {
        const char *name = header->names[field];
        if (field_columns[field] == KD_ABSENT && (is_extra_column(name, query) || kd_is_mark_column(name) ||
                                                  find_rivalled_request(name, header, query) != KD_ABSENT))
            field_columns[field] = (int)column_count++;
        if (column_count > KD_TABLE_MAX_COLUMNS + query->request_count)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: the header has %zu fields, which exceeds the limit of %d columns", table->name,
                           header->field_count, KD_TABLE_MAX_COLUMNS);
    }
    *out = field_columns;
    return kd_coded_table_widen(table, column_count, error);
}

static bool is_empty(const kd_coded_column *column) {
    for (size_t level = 0; level < kd_ids_count(column->levels); level++)
        if (!kd_cell_is_missing(kd_ids_get(column->levels, level)))
            return false;
    return true;
}

/* Two columns agree if they have the same cells, or if they group the rows alike into groups that are large enough for
 * that to be evidence. Levels are in order of appearance, so equal groups have equal codes. */
static bool do_columns_agree(const kd_coded_column *first, const kd_coded_column *second, size_t row_count) {
    if (memcmp(first->codes, second->codes, row_count * sizeof *first->codes) != 0)
        return false;
    size_t level_count = kd_ids_count(first->levels);
    for (size_t level = 0; 2 * level_count > row_count && level < level_count; level++)
        if (strcmp(kd_ids_get(first->levels, level), kd_ids_get(second->levels, level)) != 0)
            return false;
    return true;
}

/* Leaves the better of two synonyms in `chosen`. */
static kd_status resolve_rival(kd_coded_column *chosen, kd_coded_column *rival, const kd_coded_table *table,
                               const kd_column_request *request, kd_error *error) {
    if (is_empty(rival) || do_columns_agree(chosen, rival, table->row_count))
        return KD_OK;
    if (is_empty(chosen)) {
        kd_coded_column empty = *chosen;
        *chosen = *rival;
        *rival = empty;
        return KD_OK;
    }
    kd_error_set(error, "%s: the columns \"%.100s\" and \"%.100s\" differ, and either could be the column \"%.*s\". ",
                 table->name, chosen->name, rival->name, (int)strcspn(request->names, "|;"), request->names);
    kd_error_append(error, request->advice ? request->advice : "Rename or remove the other one.", nullptr);
    return KD_ERROR_INPUT;
}

kd_status kd_resolve_columns(kd_coded_table *table, const kd_header *header, const kd_table_query *query,
                             kd_error *error) {
    KD_CHECK(kd_mark_rows(table, error));
    for (size_t i = query->request_count; i < table->column_count; i++) {
        kd_coded_column *column = &table->columns[i];
        int request = find_rivalled_request(column->name, header, query);
        if (request != KD_ABSENT)
            KD_CHECK(resolve_rival(&table->columns[request], column, table, &query->requests[request], error));
        if (request != KD_ABSENT || !is_extra_column(column->name, query)) {
            kd_ids_free(column->levels);
            column->levels = nullptr;
        }
    }
    size_t kept_count = query->request_count;
    for (size_t i = kept_count; i < table->column_count; i++)
        if (table->columns[i].levels)
            table->columns[kept_count++] = table->columns[i];
    table->column_count = kept_count;
    return KD_OK;
}
