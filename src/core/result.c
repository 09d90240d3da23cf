#include "core/result.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

typedef struct kd_stored_row {
    kd_result_row row;
    size_t field_capacity;
} kd_stored_row;

static constexpr size_t MAX_SENTENCE_LENGTH = 1024;

kd_status kd_result_new(kd_result **out, kd_error *error) {
    kd_result *result = kd_alloc(1, sizeof *result);
    KD_CHECK(KD_ALLOCATED(result, error));
    *result = (kd_result){
        .summary = "", .row_keys = kd_ids_new(), .interned_keys = kd_ids_new(), .table.columns = result->columns};
    if (!result->row_keys || !result->interned_keys) {
        kd_result_free(result);
        return KD_NO_MEMORY(error);
    }
    *out = result;
    return KD_OK;
}

void kd_result_free(kd_result *result) {
    if (!result)
        return;
    for (size_t i = 0; i < result->row_count; i++)
        free((kd_field *)result->rows[i].row.fields);
    free(result->rows);
    const kd_string_list lists[] = {result->representations, result->ranking, result->notes,
                                    result->exclusion_descriptions, result->interned};
    for (size_t i = 0; i < KD_LENGTH(lists); i++)
        free(lists[i].strings);
    kd_ids_free(result->row_keys);
    kd_ids_free(result->interned_keys);
    kd_arena_free(&result->arena);
    free(result);
}

static void append_pointer(kd_result *result, kd_string_list *list, const char *string) {
    if (kd_reserve(&list->strings, &list->capacity, list->count + 1, sizeof *list->strings))
        list->strings[list->count++] = string;
    else
        result->arena.has_failed = true;
}

/* Returns the result's copy of `text`. NULL stays NULL, and after a failed allocation the copy is empty. */
static const char *intern_string(kd_result *result, const char *text) {
    if (!text)
        return nullptr;
    uint32_t index = result->arena.has_failed ? KD_NONE : kd_ids_add(result->interned_keys, kd_view_string(text));
    if (index == result->interned.count)
        append_pointer(result, &result->interned, kd_arena_format(&result->arena, "%s", text));
    result->arena.has_failed |= index == KD_NONE;
    return result->arena.has_failed ? "" : result->interned.strings[index];
}

void kd_result_append_string(kd_result *result, kd_string_list *list, const char *text) {
    append_pointer(result, list, intern_string(result, text));
}

static uint64_t hash_coordinates(kd_coordinates coordinates) {
    const char *axes[] = {coordinates.representation, coordinates.condition, coordinates.baseline,
                          coordinates.group,          coordinates.roi,       coordinates.participant};
    uint64_t hash = kd_derive_key(coordinates.section, coordinates.trial);
    for (size_t i = 0; i < KD_LENGTH(axes); i++)
        hash = kd_derive_key(hash, axes[i] ? kd_hash_string(kd_view_string(axes[i])) + 1 : 0);
    return hash;
}

uint32_t kd_result_find_row(const kd_result *result, kd_coordinates coordinates) {
    uint64_t hash = hash_coordinates(coordinates);
    return kd_ids_find(result->row_keys, (kd_string_view){(const char *)&hash, sizeof hash});
}

/* Returns NULL once an allocation has failed. */
static kd_stored_row *find_or_add_row(kd_result *result, kd_coordinates coordinates) {
    uint64_t hash = hash_coordinates(coordinates);
    bool has_room = !result->arena.has_failed &&
                    kd_reserve(&result->rows, &result->row_capacity, result->row_count + 1, sizeof *result->rows);
    uint32_t index =
        has_room ? kd_ids_add(result->row_keys, (kd_string_view){(const char *)&hash, sizeof hash}) : KD_NONE;
    if (index == KD_NONE) {
        result->arena.has_failed = true;
        return nullptr;
    }
    if (index == result->row_count) {
        const char **axes[] = {&coordinates.representation, &coordinates.condition, &coordinates.baseline,
                               &coordinates.group,          &coordinates.roi,       &coordinates.participant};
        for (size_t i = 0; i < KD_LENGTH(axes); i++)
            *axes[i] = intern_string(result, *axes[i]);
        result->rows[result->row_count++] = (kd_stored_row){.row.coordinates = coordinates};
    }
    return &result->rows[index];
}

void kd_result_add_row(kd_result *result, kd_coordinates coordinates) {
    find_or_add_row(result, coordinates);
}

void kd_result_add_representation(kd_result *result, const char *name) {
    kd_result_append_string(result, &result->representations, name);
    kd_result_add_row(result, (kd_coordinates){.representation = name});
}

const kd_field *kd_row_find_field(const kd_result_row *row, const char *name) {
    for (size_t i = 0; row && i < row->field_count; i++)
        if (strcmp(row->fields[i].name, name) == 0)
            return &row->fields[i];
    return nullptr;
}

void kd_result_set_field(kd_result *result, kd_coordinates coordinates, kd_field field) {
    kd_stored_row *stored = find_or_add_row(result, coordinates);
    if (!stored)
        return;
    kd_result_row *row = &stored->row;
    kd_field *target = (kd_field *)kd_row_find_field(row, field.name);
    if (!target && !kd_reserve(&row->fields, &stored->field_capacity, row->field_count + 1, sizeof field)) {
        result->arena.has_failed = true;
        return;
    }
    target = target ? target : (kd_field *)&row->fields[row->field_count++];
    field.name = intern_string(result, field.name);
    field.text = intern_string(result, field.text);
    *target = field;
}

static kd_field make_field(const char *name, kd_field_type type, double value) {
    return (kd_field){name, type, isfinite(value) ? value : NAN, NAN, NAN, nullptr};
}

void kd_result_set_estimate(kd_result *result, kd_coordinates coordinates, const char *name, kd_estimate estimate) {
    kd_field field = make_field(name, KD_FIELD_ESTIMATE, estimate.value);
    if (isfinite(estimate.low) && isfinite(estimate.high)) {
        field.low = estimate.low;
        field.high = estimate.high;
    }
    kd_result_set_field(result, coordinates, field);
}

void kd_result_set_number(kd_result *result, kd_coordinates coordinates, const char *name, double value) {
    kd_result_set_field(result, coordinates, make_field(name, KD_FIELD_NUMBER, value));
}

void kd_result_set_count(kd_result *result, kd_coordinates coordinates, const char *name, size_t count) {
    kd_result_set_field(result, coordinates, make_field(name, KD_FIELD_COUNT, (double)count));
}

void kd_result_set_flag(kd_result *result, kd_coordinates coordinates, const char *name, bool flag) {
    kd_result_set_field(result, coordinates, make_field(name, KD_FIELD_FLAG, flag));
}

void kd_result_set_text(kd_result *result, kd_coordinates coordinates, const char *name, const char *text) {
    kd_result_set_field(result, coordinates, (kd_field){name, KD_FIELD_TEXT, NAN, NAN, NAN, text ? text : ""});
}

void kd_result_copy_row(kd_result *result, kd_coordinates destination, kd_coordinates source) {
    uint32_t index = kd_result_find_row(result, source);
    for (size_t i = 0; index != KD_NONE && i < result->rows[index].row.field_count; i++)
        kd_result_set_field(result, destination, result->rows[index].row.fields[i]);
}

[[gnu::format(printf, 2, 0)]] static const char *format_sentence(kd_result *result, const char *format,
                                                                 va_list arguments) {
    char text[MAX_SENTENCE_LENGTH];
    vsnprintf(text, sizeof text, format, arguments);
    return intern_string(result, text);
}

void kd_result_set_summary(kd_result *result, const char *format, ...) {
    va_list arguments;
    va_start(arguments);
    result->summary = format_sentence(result, format, arguments);
    va_end(arguments);
}

void kd_result_add_note(kd_result *result, const char *format, ...) {
    va_list arguments;
    va_start(arguments);
    append_pointer(result, &result->notes, format_sentence(result, format, arguments));
    va_end(arguments);
}

void kd_result_describe_intervals(kd_result *result, const char *method) {
    kd_result_set_text(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "intervals", method);
    kd_result_add_note(result, "Intervals: %s.", method);
}

void kd_result_count_exclusion(kd_result *result, const char *name, size_t count, const char *description) {
    kd_coordinates coordinates = kd_make_coordinates(KD_SECTION_EXCLUSIONS);
    const kd_field *previous = kd_result_find_field(result, coordinates, name);
    if (!previous)
        kd_result_append_string(result, &result->exclusion_descriptions, description);
    kd_result_set_count(result, coordinates, name, count + (previous ? (size_t)previous->value : 0));
}

kd_status kd_result_finish(kd_result *result, kd_error *error) {
    KD_CHECK(KD_ARENA_STATUS(&result->arena, error));
    const kd_result_row *exclusions =
        kd_result_get_row(result, kd_result_find_row(result, kd_make_coordinates(KD_SECTION_EXCLUSIONS)));
    for (size_t i = 0; exclusions && i < result->exclusion_descriptions.count; i++)
        if (exclusions->fields[i].value > 0)
            kd_result_add_note(result, "Left out: %s %s.", kd_with_commas((size_t)exclusions->fields[i].value).text,
                               result->exclusion_descriptions.strings[i]);
    return KD_ARENA_STATUS(&result->arena, error);
}

void kd_result_begin_table(kd_result *result, size_t row_count) {
    assert(result->table.column_count == 0);
    result->table.row_count = row_count;
}

void kd_result_add_column(kd_result *result, kd_column column) {
    assert(result->table.column_count < KD_MAX_RESULT_COLUMN_COUNT);
    result->columns[result->table.column_count++] = column;
}

static void add_cyclic_column(kd_result *result, kd_column column, size_t repeat_count) {
    size_t row_count = result->table.row_count;
    assert(row_count == 0 || (repeat_count > 0 && column.value_count > 0));
    bool has_value_per_row = repeat_count == 1 && column.value_count == row_count;
    uint32_t *codes = has_value_per_row ? nullptr : KD_NEW(&result->arena, uint32_t, row_count);
    for (size_t row = 0; codes && row < row_count; row++)
        codes[row] = (uint32_t)(row / repeat_count % column.value_count);
    column.codes = codes;
    kd_result_add_column(result, column);
}

void kd_result_add_number_column(kd_result *result, const char *name, const double *numbers, size_t value_count,
                                 size_t repeat_count) {
    add_cyclic_column(result, (kd_column){.name = name, .numbers = numbers, .value_count = value_count}, repeat_count);
}

void kd_result_add_text_column(kd_result *result, const char *name, const char *const *texts, size_t value_count,
                               size_t repeat_count) {
    const char **copies = KD_NEW(&result->arena, const char *, value_count);
    for (size_t i = 0; copies && i < value_count; i++)
        copies[i] = intern_string(result, texts[i]);
    add_cyclic_column(result, (kd_column){.name = name, .texts = copies, .value_count = value_count}, repeat_count);
}

void kd_result_begin_representation_table(kd_result *result, size_t rows_per_representation) {
    kd_string_list names = result->representations;
    kd_result_begin_table(result, names.count * rows_per_representation);
    kd_result_add_text_column(result, "representation", names.strings, names.count, rows_per_representation);
}

void kd_result_add_index_column(kd_result *result, const char *name, size_t count) {
    double *indices = KD_NEW(&result->arena, double, count);
    for (size_t i = 0; indices && i < count; i++)
        indices[i] = (double)i;
    kd_result_add_number_column(result, name, indices, count, 1);
}

const kd_result_row *kd_result_get_row(const kd_result *result, size_t index) {
    return index < result->row_count ? &result->rows[index].row : nullptr;
}

const kd_field *kd_result_find_field(const kd_result *result, kd_coordinates coordinates, const char *name) {
    return kd_row_find_field(kd_result_get_row(result, kd_result_find_row(result, coordinates)), name);
}

static const char *get_string(kd_string_list list, size_t index) {
    return index < list.count ? list.strings[index] : nullptr;
}

const char *kd_result_get_representation(const kd_result *result, size_t index) {
    return get_string(result->representations, index);
}

const char *kd_result_get_ranked_representation(const kd_result *result, size_t index) {
    return get_string(result->ranking, index);
}

const char *kd_result_get_summary(const kd_result *result) {
    return result->summary;
}

const char *kd_result_get_note(const kd_result *result, size_t index) {
    return get_string(result->notes, index);
}

const kd_table *kd_result_get_table(const kd_result *result) {
    return &result->table;
}

void kd_describe_sampling(kd_result *result, bool samples_participants, bool samples_stimuli) {
    static const char *const methods[2][2] = {
        {"none, as there is only one participant", "95%, allowing for other stimuli; there is only one participant"},
        {"95%, allowing for other participants", "95%, allowing for other participants and other stimuli"}};
    kd_result_describe_intervals(result, methods[samples_participants][samples_stimuli]);
}
