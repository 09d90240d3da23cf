#include "data/stimuli.h"

#include "core/context.h"
#include "core/join.h"
#include "data/stimulus_overlap.h"

#include <assert.h>

kd_status kd_stimuli_new(kd_stimuli *stimuli, const char *path, const kd_eval *eval, kd_error *error) {
    *stimuli = (kd_stimuli){.eval = eval, .images = kd_ids_new(), .given_base = (int)eval->index_base - 1};
    stimuli->path = kd_arena_format(&stimuli->arena, "%s", path);
    return KD_ALLOCATED(stimuli->images && stimuli->path, error);
}

static kd_status add_image(uint32_t *image, kd_stimuli *stimuli, kd_string_view name, uint32_t line, kd_error *error) {
    size_t image_count = kd_ids_count(stimuli->images);
    KD_CHECK(KD_ALLOCATED(
        kd_reserve(&stimuli->first_lines, &stimuli->first_line_capacity, image_count + 1, sizeof line), error));
    stimuli->first_lines[image_count] = line;
    *image = kd_ids_add(stimuli->images, name);
    return KD_ALLOCATED(*image != KD_NONE, error);
}

kd_status kd_stimuli_from_rows(kd_stimuli *stimuli, const char *path, const kd_ids *ids, size_t row_count,
                               const kd_eval *eval, kd_error *error) {
    KD_CHECK(kd_stimuli_new(stimuli, path, eval, error));
    stimuli->is_positional = stimuli->is_numbered = !ids;
    stimuli->given_base = 0;
    for (uint32_t row = 0, image; row < row_count; row++) {
        char number[16];
        snprintf(number, sizeof number, "%u", row);
        KD_CHECK(add_image(&image, stimuli, kd_view_string(ids ? kd_ids_get(ids, row) : number), 0, error));
    }
    return KD_OK;
}

void kd_stimuli_free(kd_stimuli *stimuli) {
    for (size_t i = 0; stimuli->grouped_features && i < stimuli->eval->count; i++)
        kd_features_free(stimuli->grouped_features[i]);
    kd_ids_free(stimuli->images);
    free(stimuli->first_lines);
    kd_arena_free(&stimuli->arena);
    *stimuli = (kd_stimuli){};
}

kd_string_view kd_parse_image_name(const char *cell) {
    size_t number;
    return (kd_string_view){cell, kd_parse_index(&number, cell) ? strspn(cell, "0123456789") : strlen(cell)};
}

/* Each level is looked up once, and then cached in the column's `level_values` as the image + 1. */
kd_status kd_stimuli_read_cell(uint32_t *image, kd_stimuli *stimuli, const kd_coded_table *table, size_t column,
                               size_t row, kd_error *error) {
    const kd_coded_column *cells = &table->columns[column];
    uint32_t *cached = &cells->level_values[cells->codes[row]];
    if (*cached == 0) {
        if (kd_cell_is_missing(kd_get_cell(cells, row)))
            return KD_TABLE_FAIL(table, row, error, "there is no image under \"%s\"", cells->name);
        KD_CHECK(add_image(cached, stimuli, kd_parse_image_name(kd_get_cell(cells, row)), table->lines[row], error));
        ++*cached;
    }
    *image = *cached - 1;
    return KD_OK;
}

/* Converts numbered images to indices from 0 among `target_count` targets, which messages call `target_name`. */
static kd_status convert_to_indices(uint32_t *indices, const kd_stimuli *stimuli, size_t target_count,
                                    const char *target_name, kd_error *error) {
    size_t image_count = kd_ids_count(stimuli->images), min_image = 0, max_image = 0, number = 0;
    for (size_t i = 0; i < image_count; i++) {
        kd_parse_index(&number, kd_ids_get(stimuli->images, i));
        indices[i] = (uint32_t)number;
        min_image = indices[i] < indices[min_image] ? i : min_image;
        max_image = indices[i] > indices[max_image] ? i : max_image;
    }
    int base = stimuli->given_base;
    if (base == KD_UNKNOWN_BASE && indices[min_image] == 0)
        base = 0;
    if (base == KD_UNKNOWN_BASE && indices[max_image] >= target_count)
        base = 1;
    if (base == KD_UNKNOWN_BASE)
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the indices run from %u to %u for the %zu %s, so they may count from 0 or 1; add --index-base",
            stimuli->path, indices[min_image], indices[max_image], target_count, target_name);
    size_t extreme_image = indices[min_image] < (uint32_t)base ? min_image : max_image;
    if (indices[extreme_image] - (uint32_t)base >= target_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %u: index %u is outside the %zu %s, counted from %d",
                       stimuli->path, stimuli->first_lines[extreme_image], indices[extreme_image], target_count,
                       target_name, base);
    for (size_t i = 0; i < image_count; i++)
        indices[i] -= (uint32_t)base;
    return KD_OK;
}

/* Gives numbered images the names of the items that they index. */
static kd_status name_images(kd_stimuli *stimuli, const kd_ids *items, kd_error *error) {
    size_t image_count = kd_ids_count(stimuli->images), listed_count = 0, unambiguous_count = 0;
    uint32_t *indices = KD_NEW(&stimuli->arena, uint32_t, image_count);
    KD_CHECK(KD_ALLOCATED(indices, error));
    kd_status index_status = convert_to_indices(indices, stimuli, kd_ids_count(items), "items", error);
    stimuli->is_numbered = false;

    /* Items can themselves be numbers, which the table may then be naming. */
    for (size_t i = 0; i < image_count; i++) {
        uint32_t item = kd_ids_find(items, kd_view_string(kd_ids_get(stimuli->images, i)));
        listed_count += item != KD_NONE;
        unambiguous_count += item == indices[i];
    }
    if (listed_count == image_count && stimuli->given_base == KD_UNKNOWN_BASE) {
        if (index_status != KD_OK || unambiguous_count == image_count)
            return KD_OK;
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the images' numbers may be positions in --items, or names in it. For positions add "
                       "--index-base; for names, make the list the features' ids.",
                       stimuli->path);
    }
    KD_CHECK(index_status);

    kd_ids_free(stimuli->images);
    stimuli->images = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(stimuli->images, error));
    for (size_t i = 0; i < image_count; i++) {
        uint32_t image = kd_ids_add(stimuli->images, kd_view_string(kd_ids_get(items, indices[i])));
        KD_CHECK(KD_ALLOCATED(image != KD_NONE, error));
        if (image != i)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s, line %u: an index is written in two ways, as with a leading zero", stimuli->path,
                           stimuli->first_lines[i]);
    }
    return KD_OK;
}

/* Numbers with a few other cells among them are a corrupt column of indices, not names. */
kd_status kd_stimuli_resolve_ids(kd_stimuli *stimuli, kd_error *error) {
    const kd_ids *items = stimuli->eval->items;
    size_t image_count = kd_ids_count(stimuli->images), text_count = 0, first_text = 0, number;
    for (size_t i = 0; i < image_count; i++)
        if (!kd_parse_index(&number, kd_ids_get(stimuli->images, i)) && text_count++ == 0)
            first_text = i;
    stimuli->is_numbered = text_count == 0;
    if (!items)
        return KD_OK;
    if (stimuli->is_numbered)
        return name_images(stimuli, items, error);
    const char *text = kd_ids_get(stimuli->images, first_text);
    if (text_count * 2 < image_count && kd_ids_find(items, kd_view_string(text)) == KD_NONE)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %u: \"%.200s\" is not an index, as the other images are",
                       stimuli->path, stimuli->first_lines[first_text], text);
    return KD_OK;
}

static kd_status join_by_position(kd_stimuli *stimuli, size_t index, kd_error *error) {
    const kd_features *baseline = stimuli->features[0], *features = stimuli->features[index];
    if (!stimuli->is_numbered)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids, but %s names its images. Give it ids, or add --items.",
                       features->name, stimuli->path);
    size_t expected_row_count = stimuli->is_positional ? kd_ids_count(stimuli->images) : baseline->row_count;
    if (features->row_count != expected_row_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has %zu rows and no ids, but %s has %zu rows", features->name,
                       features->row_count, stimuli->is_positional ? stimuli->path : baseline->name,
                       expected_row_count);
    const char *target_name = kd_arena_format(&stimuli->arena, "rows of %s", features->name);
    KD_CHECK(KD_ALLOCATED(target_name, error));
    stimuli->joined_by = "position";
    KD_CHECK(convert_to_indices(stimuli->rows[index], stimuli, features->row_count, target_name, error));
    size_t used_row_count = 0;
    for (size_t image = 0; image < kd_ids_count(stimuli->images); image++)
        used_row_count = kd_max(used_row_count, stimuli->rows[index][image] + 1);
    if (used_row_count == features->width && used_row_count < features->row_count)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s has %zu rows and %zu columns, and %s uses only the first %zu rows, so it may be transposed. "
                       "Save it with a row for each image; if it has that already, name its rows with --items.",
                       features->name, features->row_count, features->width, stimuli->path, used_row_count);
    return KD_OK;
}

static kd_status join_by_id(kd_stimuli *stimuli, size_t index, const kd_context *context, kd_error *error) {
    const kd_join_options *options = &stimuli->eval->join;
    if (stimuli->is_positional)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids, but %s has; name its rows with --items", stimuli->path,
                       stimuli->features[index]->name);
    if (options->match == KD_MATCH_FOLDER) {
        KD_CHECK(kd_features_group_by_directory(&stimuli->grouped_features[index], stimuli->features[index],
                                                options->per_id, error));
        stimuli->features[index] = stimuli->grouped_features[index];
    }
    const kd_features *features = stimuli->features[index];
    uint32_t *rows = stimuli->rows[index];
    KD_CHECK(kd_join_ids(rows, stimuli->images, features->ids, options->match, error));
    size_t image_count = kd_ids_count(stimuli->images), missing_count = 0, first_missing = 0;
    for (size_t image = 0; image < image_count; image++) {
        if (rows[image] == KD_NONE && missing_count++ == 0)
            first_missing = image;
        stimuli->is_missing[image] |= rows[image] == KD_NONE;
    }
    /* Indices that mostly happen to be ids would be joined off by one, so numbers pass as ids only if all are. */
    if (stimuli->is_numbered && (missing_count > 0 || stimuli->given_base >= 0))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s gives its images as numbers, but %s has ids such as \"%.200s\".\nAdd --items, listing the "
                       "images' ids in the order that the numbers count.",
                       stimuli->path, features->name, kd_ids_get(features->ids, 0));
    if (stimuli->is_numbered)
        kd_emit_warning(context, "the numbers in %s are taken as ids of %s, not as row numbers", stimuli->path,
                        features->name);
    if (missing_count == 0 || (options->skip_missing && missing_count < image_count))
        return KD_OK;

    const char *id = kd_ids_get(stimuli->images, first_missing);
    uint32_t line = stimuli->first_lines[first_missing];
    kd_error_set(error, line ? "%s, line %u: " : "%s: ", stimuli->path, line);
    kd_join_explain(error, id, missing_count, image_count, features->ids, features->name);
    if (options->match == KD_MATCH_NAME && kd_join_would_match_by_directory(id, features->ids))
        kd_error_append(error, " To match by directory name, add --match folder.");
    else if (missing_count < image_count)
        kd_error_append(error, " To leave those out, add --skip-missing.");
    return KD_ERROR_INPUT;
}

static kd_status record_overlap(const kd_stimuli *stimuli, kd_error *error) {
    for (size_t i = 0; i < stimuli->eval->count; i++)
        for (size_t image = 0; image < kd_ids_count(stimuli->images); image++)
            if (!stimuli->is_missing[image])
                KD_CHECK(kd_overlap_add_stimulus(
                    stimuli->eval->overlap, i, kd_ids_get(stimuli->images, image),
                    kd_features_is_training_row(stimuli->features[i], stimuli->rows[i][image]), error));
    return KD_OK;
}

kd_status kd_stimuli_join(kd_stimuli *stimuli, const kd_context *context, kd_error *error) {
    kd_arena *arena = &stimuli->arena;
    size_t image_count = kd_ids_count(stimuli->images), representation_count = stimuli->eval->count;
    stimuli->is_missing = KD_NEW(arena, bool, image_count);
    stimuli->features = KD_NEW(arena, const kd_features *, representation_count);
    stimuli->grouped_features = KD_NEW(arena, kd_features *, representation_count);
    stimuli->rows = KD_NEW(arena, uint32_t *, representation_count);
    stimuli->joined_by = "id";
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    for (size_t i = 0; i < representation_count; i++) {
        stimuli->features[i] = stimuli->eval->representations[i].features;
        KD_CHECK(KD_ALLOCATED(stimuli->rows[i] = KD_NEW(arena, uint32_t, image_count), error));
        KD_CHECK(stimuli->features[i]->ids ? join_by_id(stimuli, i, context, error)
                                           : join_by_position(stimuli, i, error));
    }
    return stimuli->eval->overlap ? record_overlap(stimuli, error) : KD_OK;
}

uint32_t *kd_stimuli_list_present(size_t *image_count, kd_stimuli *stimuli) {
    uint32_t *images = KD_NEW(&stimuli->arena, uint32_t, kd_ids_count(stimuli->images));
    *image_count = 0;
    for (uint32_t image = 0; images && image < kd_ids_count(stimuli->images); image++)
        if (!stimuli->is_missing[image])
            images[(*image_count)++] = image;
    return images;
}

void kd_stimuli_gather(double *out, const kd_stimuli *stimuli, size_t representation_index, const uint32_t *images,
                       size_t image_count) {
    const kd_features *features = stimuli->features[representation_index];
    for (size_t i = 0; i < image_count; i++) {
        assert(!stimuli->is_missing[images[i]]);
        const float *row = kd_features_get_row(features, stimuli->rows[representation_index][images[i]]);
        for (size_t column = 0; column < features->width; column++)
            *out++ = row[column];
    }
}
