#include "data/fmri_alignment.h"

#include "core/join.h"
#include "core/natural_order.h"
#include "data/stimuli.h"
#include "formats/brain_image.h"

typedef struct row_aligner {
    kd_arena arena;
    const kd_axis_table *table;
    const kd_coded_table *cells;
    kd_response_axis axis;
    const char *responses;
    kd_result *result;

    kd_ids *names;            /* the distinct names of the axis */
    uint32_t *name_indices;   /* [names]: a name's index along the axis, or KD_NONE if it repeats */
    uint32_t *joined_indices; /* [rows], by `joined_column` */
    uint32_t *row_names;      /* [rows], by `repeated_column` */

    /* The columns whose cells are all among the names: once each, the same in another order, and with repeats. */
    const kd_coded_column *joined_column, *rival_column, *repeated_column;
    const char *unmatched_cell; /* of an id column that matches only some names */
} row_aligner;

static void free_aligner(row_aligner *aligner) {
    kd_ids_free(aligner->names);
    kd_arena_free(&aligner->arena);
}

/* Returns a bit for each reason why the responses may lack `row`: no image, or its kd_row_mark. */
static unsigned get_absence_reasons(const kd_axis_table *table, size_t row) {
    unsigned reasons = table->image_cells && kd_cell_is_missing(kd_get_cell(table->image_cells, row));
    return kd_is_row_marked(&table->cells, row) ? reasons | 1U << table->cells.row_marks[row] : reasons;
}

bool kd_are_names_counters(kd_response_axis axis) {
    size_t base = 0, number;
    bool is_counter = axis.names && axis.length > 0 && kd_parse_index(&base, axis.names[0]) && base <= 1;
    for (size_t i = 1; is_counter && i < axis.length; i++)
        is_counter = kd_parse_index(&number, axis.names[i]) && number == base + i;
    return is_counter;
}

/* Returns the part of a name or a cell that the join compares. */
static kd_string_view get_join_key(const char *text) {
    kd_string_view key = kd_parse_image_name(text);
    key.length -= kd_get_brain_extension_length(text);
    return key;
}

/* Sets level_names: [levels] to the index of each level of `column` in aligner->names, or KD_NONE. */
static kd_status match_levels(uint32_t *level_names, row_aligner *aligner, const kd_coded_column *column,
                              kd_error *error) {
    size_t level_count = kd_ids_count(column->levels);
    uint32_t *key_names = KD_NEW(&aligner->arena, uint32_t, level_count);
    kd_ids *keys = kd_ids_new();
    bool is_allocated = keys && key_names;
    for (size_t level = 0; is_allocated && level < level_count; level++) {
        level_names[level] = kd_ids_add(keys, get_join_key(kd_ids_get(column->levels, level)));
        is_allocated = level_names[level] != KD_NONE;
    }
    kd_status status =
        is_allocated ? kd_join_ids(key_names, keys, aligner->names, KD_MATCH_NAME, error) : KD_NO_MEMORY(error);
    for (size_t level = 0; status == KD_OK && level < level_count; level++)
        level_names[level] = key_names[level_names[level]];
    kd_ids_free(keys);
    return status;
}

/* Records the join by `column`, whose every included row has a name in row_names: [rows]. */
static kd_status record_join(row_aligner *aligner, const kd_coded_column *column, uint32_t *row_names,
                             kd_error *error) {
    size_t row_count = aligner->cells->row_count;
    uint32_t *indices = KD_NEW(&aligner->arena, uint32_t, row_count);
    bool *is_used = KD_NEW(&aligner->arena, bool, aligner->axis.length), is_unique = true;
    KD_CHECK(KD_ARENA_STATUS(&aligner->arena, error));
    for (size_t row = 0; row < row_count; row++) {
        indices[row] = row_names[row] == KD_NONE ? KD_NONE : aligner->name_indices[row_names[row]];
        if (indices[row] == KD_NONE || is_used[indices[row]])
            is_unique &= row_names[row] == KD_NONE;
        else
            is_used[indices[row]] = true;
    }
    if (!is_unique) {
        aligner->repeated_column = column;
        aligner->row_names = row_names;
    } else if (!aligner->joined_column) {
        aligner->joined_column = column;
        aligner->joined_indices = indices;
    } else if (memcmp(indices, aligner->joined_indices, row_count * sizeof *indices) != 0) {
        aligner->rival_column = column;
    }
    return KD_OK;
}

static kd_status try_join(row_aligner *aligner, const kd_coded_column *column, bool is_id_column, kd_error *error) {
    uint32_t *level_names = KD_NEW(&aligner->arena, uint32_t, kd_ids_count(column->levels));
    uint32_t *row_names = KD_NEW(&aligner->arena, uint32_t, aligner->cells->row_count);
    KD_CHECK(KD_ARENA_STATUS(&aligner->arena, error));
    KD_CHECK(match_levels(level_names, aligner, column, error));
    const char *unmatched_cell = nullptr;
    bool has_match = false;
    for (size_t row = 0; row < aligner->cells->row_count; row++) {
        bool is_included = get_absence_reasons(aligner->table, row) == 0;
        row_names[row] = is_included ? level_names[column->codes[row]] : KD_NONE;
        has_match |= row_names[row] != KD_NONE;
        if (is_included && row_names[row] == KD_NONE && !unmatched_cell)
            unmatched_cell = kd_get_cell(column, row);
    }
    if (has_match && !unmatched_cell)
        return record_join(aligner, column, row_names, error);
    if (has_match && is_id_column)
        aligner->unmatched_cell = unmatched_cell;
    return KD_OK;
}

static bool has_repeated_images(const kd_axis_table *table) {
    size_t included_count = 0;
    for (size_t row = 0; row < table->cells.row_count; row++)
        included_count += get_absence_reasons(table, row) == 0;
    return included_count > kd_ids_count(table->images.levels);
}

/* Compares the names with the columns. Numbers could match any column by chance, so they are compared only with ids,
 * and counters only with images. */
static kd_status join_names(row_aligner *aligner, kd_error *error) {
    const kd_axis_table *table = aligner->table;
    kd_response_axis axis = aligner->axis;
    if (!axis.names)
        return KD_OK;
    aligner->names = kd_ids_new();
    aligner->name_indices = KD_NEW(&aligner->arena, uint32_t, axis.length);
    KD_CHECK(KD_ALLOCATED(aligner->names && aligner->name_indices, error));
    bool are_numbers = true, are_counters = kd_are_names_counters(axis);
    for (uint32_t i = 0; i < axis.length; i++) {
        size_t name_count = kd_ids_count(aligner->names), number;
        uint32_t name = kd_ids_add(aligner->names, get_join_key(axis.names[i]));
        KD_CHECK(KD_ALLOCATED(name != KD_NONE, error));
        aligner->name_indices[name] = name == name_count ? i : KD_NONE;
        are_numbers &= kd_parse_index(&number, axis.names[i]);
    }
    /* Distinct numbers are not the ids of images that repeat, but may be those of the trials. */
    bool may_name_images = table->image_cells &&
                           !(are_numbers && kd_ids_count(aligner->names) == axis.length && has_repeated_images(table));
    if (may_name_images)
        KD_CHECK(try_join(aligner, &table->images, true, error));
    for (size_t i = 0; i < table->cells.column_count; i++) {
        const kd_coded_column *column = &table->cells.columns[i];
        if (!column->levels)
            continue;
        bool has_ids = kd_match_column_name(kd_view_string(column->name), table->id_names) && !are_counters;
        has_ids |= may_name_images && column == table->image_cells;
        bool could_be_unique = 2 * kd_ids_count(column->levels) > table->cells.row_count;
        if (has_ids || (!are_numbers && could_be_unique))
            KD_CHECK(try_join(aligner, column, has_ids, error));
    }
    if (are_counters) {
        aligner->repeated_column = nullptr;
        aligner->unmatched_cell = nullptr;
    }
    return KD_OK;
}

/* Returns the first set of reasons from `first_set` on whose rows the responses could lack, given their length; or -1.
 */
static int find_absent_rows(const kd_axis_table *table, size_t length, int first_set) {
    for (int reasons = first_set; reasons < 1 << KD_ROW_MARK_COUNT; reasons++) {
        size_t present_count = 0;
        for (size_t row = 0; row < table->cells.row_count; row++)
            present_count += (get_absence_reasons(table, row) & (unsigned)reasons) == 0;
        if (present_count == length)
            return reasons;
    }
    return -1;
}

bool kd_could_have_length(const kd_axis_table *table, size_t length) {
    return find_absent_rows(table, length, 0) >= 0;
}

kd_status kd_measure_axis_fit(kd_axis_fit *out, const kd_axis_table *table, kd_response_axis axis, kd_error *error) {
    [[gnu::cleanup(free_aligner)]] row_aligner aligner = {.table = table, .cells = &table->cells, .axis = axis};
    KD_CHECK(join_names(&aligner, error));
    bool is_joined = aligner.joined_column && !kd_are_names_counters(axis);
    int absence_reasons = find_absent_rows(table, axis.length, 0);
    if (absence_reasons < 0)
        *out = is_joined ? KD_FITS_IN_PART : KD_FITS_NOT;
    else if (is_joined || aligner.repeated_column)
        *out = KD_FITS_BY_NAME;
    else
        *out = absence_reasons == 0 ? KD_FITS_BY_LENGTH : KD_FITS_IN_PART;
    return KD_OK;
}

static kd_status align_by_position(uint32_t *indices, const row_aligner *aligner, kd_error *error) {
    const kd_axis_table *table = aligner->table;
    size_t row_count = table->cells.row_count, length = aligner->axis.length;
    int reasons = find_absent_rows(table, length, 0);
    for (size_t row = 0, index = 0; row < row_count; row++)
        indices[row] = get_absence_reasons(table, row) & (unsigned)reasons ? KD_NONE : (uint32_t)index++;
    for (int other = reasons; length < row_count && (other = find_absent_rows(table, length, other + 1)) >= 0;)
        for (size_t row = 0; row < row_count; row++)
            if ((indices[row] == KD_NONE) != ((get_absence_reasons(table, row) & (unsigned)other) != 0))
                return KD_TABLE_FAIL(aligner->cells, row, error,
                                     "%s has %zu of the %zu %ss, and may lack this one or another excluded one; remove "
                                     "the rows that have no response",
                                     aligner->responses, length, row_count, table->noun);
    if (length < row_count)
        kd_result_add_note(aligner->result, "Order: %s has no response for the %s of %s that are excluded or blank.",
                           aligner->responses, kd_format_count(row_count - length, "row").text, table->cells.name);
    return KD_OK;
}

/* The numbers of the id column, in the rows that have a response. */
typedef struct id_summary {
    bool has_text, has_duplicate;
    size_t id_count, descent_count, min, max;
} id_summary;

static kd_status summarise_ids(id_summary *out, row_aligner *aligner, const uint32_t *indices, kd_error *error) {
    const kd_coded_column *ids = &aligner->cells->columns[0];
    uint64_t *numbers = KD_NEW(&aligner->arena, uint64_t, aligner->cells->row_count);
    KD_CHECK(KD_ALLOCATED(numbers, error));
    *out = (id_summary){};
    const char *previous = nullptr;
    for (size_t row = 0; row < aligner->cells->row_count; row++) {
        const char *cell = kd_get_cell(ids, row);
        size_t number = 0;
        if (indices[row] == KD_NONE || kd_cell_is_missing(cell))
            continue;
        out->has_text |= !kd_parse_index(&number, cell);
        out->descent_count += previous && kd_compare_naturally(previous, cell).order > 0;
        numbers[out->id_count++] = number;
        previous = cell;
    }
    qsort(numbers, out->id_count, sizeof *numbers, kd_compare_uint64);
    for (size_t i = 1; i < out->id_count; i++)
        out->has_duplicate |= numbers[i] == numbers[i - 1];
    out->min = numbers[0];
    out->max = numbers[kd_max(out->id_count, 1) - 1];
    return KD_OK;
}

/* Replaces the positions in `indices` by the id column's numbers, if those are indices. Sets *has_unsorted_ids if the
 * column has text that is not in ascending order. */
static kd_status apply_id_column(uint32_t *indices, bool *has_unsorted_ids, row_aligner *aligner, kd_error *error) {
    const kd_axis_table *table = aligner->table;
    const kd_coded_column *ids = &table->cells.columns[0];
    id_summary summary;
    KD_CHECK(summarise_ids(&summary, aligner, indices, error));
    size_t length = aligner->axis.length;
    bool is_permutation = !summary.has_text && !summary.has_duplicate && summary.id_count == length &&
                          summary.min <= 1 && summary.max - summary.min + 1 == length;
    if (summary.id_count == 0 || (is_permutation && summary.descent_count == 0))
        return KD_OK;
    if (is_permutation && kd_match_column_name(kd_view_string(ids->name), table->index_names)) {
        for (size_t row = 0, number; row < table->cells.row_count; row++)
            if (indices[row] != KD_NONE && kd_parse_index(&number, kd_get_cell(ids, row)))
                indices[row] = (uint32_t)(number - summary.min);
        return KD_OK;
    }
    /* Numbers that restart in each run or hemisphere descend rarely. */
    bool has_restarts = summary.has_duplicate && 4 * summary.descent_count < length;
    *has_unsorted_ids = summary.has_text && summary.descent_count > 0;
    if (!summary.has_text && summary.descent_count > 0 && !has_restarts)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the %ss of %s may be in the order of the rows, or sorted by \"%s\"%s. Give each row's "
                       "index in the responses in a column \"row\", from 0 to %zu.",
                       table->cells.name, table->noun, aligner->responses, ids->name,
                       is_permutation ? "" : ", which has gaps or duplicates", length - 1);
    kd_result_add_note(aligner->result,
                       "Order: the rows of %s are matched with the responses by position, as \"%s\" does not count "
                       "them consecutively.",
                       table->cells.name, ids->name);
    return KD_OK;
}

/* Names that repeat cannot be joined, but they confirm or contradict the order. */
static kd_status check_repeated_names(const uint32_t *indices, const row_aligner *aligner, kd_error *error) {
    for (size_t row = 0; row < aligner->cells->row_count; row++) {
        const char *name = aligner->row_names[row] == KD_NONE ? nullptr : aligner->axis.names[indices[row]];
        if (name && kd_ids_find(aligner->names, get_join_key(name)) != aligner->row_names[row])
            return KD_TABLE_FAIL(aligner->cells, row, error,
                                 "\"%s\" is \"%.200s\", but that %s has the id \"%.200s\" in %s. The ids repeat, so "
                                 "put the rows in the order of the responses.",
                                 aligner->repeated_column->name, kd_get_cell(aligner->repeated_column, row),
                                 aligner->table->noun, name, aligner->responses);
    }
    return KD_OK;
}

/* Names that match no column are harmless if they are a numbered series, or if they identify nothing. */
static kd_status check_unused_names(const row_aligner *aligner, bool has_unsorted_ids, kd_error *error) {
    const kd_axis_table *table = aligner->table;
    const char **names = aligner->axis.names;
    size_t length = aligner->axis.length, unsorted_index = 0, gap_index = 0;
    for (size_t i = length; i-- > 1;) {
        unsorted_index = kd_follows_in_series(names[i - 1], names[i]) ? unsorted_index : i;
        gap_index = kd_compare_naturally(names[i - 1], names[i]).skips_number ? i : gap_index;
    }
    bool are_unique = kd_ids_count(aligner->names) == length;
    bool expects_join = table->image_cells || table->cells.columns[0].levels;
    size_t example = kd_max(unsorted_index, 1);
    if (are_unique && length > 1 && (has_unsorted_ids || (unsorted_index > 0 && expects_join)))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: no column has the ids of the %ss in %s, such as \"%.200s\" and \"%.200s\", so their order "
                       "is unknown. Add a column \"%s_id\" with them, or remove them from the responses.",
                       table->cells.name, table->noun, aligner->responses, names[example - 1], names[example],
                       table->noun);
    if (*names[0])
        kd_result_add_note(aligner->result,
                           "Order: the %ss of %s are taken in order, from \"%.100s\" to \"%.100s\", as no column of %s "
                           "has those ids.",
                           table->noun, aligner->responses, names[0], names[length - 1], table->cells.name);
    if (gap_index > 0 && table->image_cells)
        kd_result_add_note(aligner->result, "Order: the numbers in %s have a gap between \"%.100s\" and \"%.100s\".",
                           aligner->responses, names[gap_index - 1], names[gap_index]);
    return KD_OK;
}

kd_status kd_align_rows(uint32_t *indices, const kd_axis_table *table, kd_response_axis axis, const char *responses,
                        kd_result *result, kd_error *error) {
    [[gnu::cleanup(free_aligner)]] row_aligner aligner = {
        .table = table, .cells = &table->cells, .axis = axis, .responses = responses, .result = result};
    KD_CHECK(join_names(&aligner, error));
    if (aligner.rival_column)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the ids in %s match both \"%s\" and \"%s\", in different orders; rename or remove one",
                       table->cells.name, responses, aligner.joined_column->name, aligner.rival_column->name);
    if (aligner.joined_column) {
        if (kd_are_names_counters(axis))
            kd_result_add_note(result, "Order: the numbers that name the %ss of %s are read as ids under \"%s\".",
                               table->noun, responses, aligner.joined_column->name);
        memcpy(indices, aligner.joined_indices, table->cells.row_count * sizeof *indices);
        return KD_OK;
    }
    if (aligner.unmatched_cell && !aligner.repeated_column)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" is not among the ids of the %ss in %s, as others are",
                       table->cells.name, aligner.unmatched_cell, table->noun, responses);
    bool has_unsorted_ids = false;
    KD_CHECK(align_by_position(indices, &aligner, error));
    if (table->cells.columns[0].levels)
        KD_CHECK(apply_id_column(indices, &has_unsorted_ids, &aligner, error));
    if (aligner.repeated_column)
        return check_repeated_names(indices, &aligner, error);
    bool has_ids = axis.names && !axis.has_tentative_names && !kd_are_names_counters(axis);
    return has_ids ? check_unused_names(&aligner, has_unsorted_ids, error) : KD_OK;
}
