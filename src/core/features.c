#include "core/features.h"

#include <float.h>
#include <math.h>

kd_status kd_features_wrap(kd_features **out, const float *values, size_t row_count, size_t width, const kd_ids *ids,
                           const char *name, kd_error *error) {
    if (row_count == 0 || width == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the matrix is empty (%zu x %zu)", name, row_count, width);
    if (row_count > KD_MAX_ROWS || width > KD_MAX_ROWS)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: %zu x %zu is past the limit of %zu a side", name, row_count, width,
                       KD_MAX_ROWS);
    kd_features *features = kd_alloc(1, sizeof *features);
    KD_CHECK(KD_ALLOCATED(features, error));
    *features = (kd_features){.row_count = row_count,
                              .width = width,
                              .values = values ? (float *)values
                                               : kd_alloc(kd_multiply_saturating(row_count, width), sizeof(float)),
                              .is_borrowed = values != nullptr,
                              .ids = ids ? kd_ids_copy(ids) : nullptr,
                              .name = strdup(name)};
    if (!features->values || !features->name || (ids && !features->ids)) {
        kd_features_free(features);
        return KD_FAIL(error, KD_ERROR_MEMORY, "%s: out of memory for %zu x %zu values", name, row_count, width);
    }
    *out = features;
    return KD_OK;
}

kd_status kd_features_allocate(kd_features **out, size_t row_count, size_t width, const kd_ids *ids, const char *name,
                               kd_error *error) {
    return kd_features_wrap(out, nullptr, row_count, width, ids, name, error);
}

void kd_features_free(kd_features *features) {
    if (!features)
        return;
    free(features->is_borrowed ? nullptr : features->values);
    kd_ids_free(features->ids);
    free(features->is_training_row);
    free(features->name);
    free(features);
}

kd_status kd_features_check_width(const kd_features *features, size_t width, const char *consumer_name,
                                  kd_error *error) {
    if (features->width == width)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s has width %zu, but %s takes features of width %zu; they must come from the same encoder",
                   features->name, features->width, consumer_name, width);
}

const char *kd_pooling_name(kd_pooling pooling) {
    static const char *const names[] = {"auto", "cls", "mean", "head", "tasks"};
    return names[pooling <= KD_POOL_TASKS ? pooling : KD_POOL_AUTO];
}

void kd_error_append_origin(kd_error *error, const kd_origin *origin) {
    kd_error_append(error, "%.500s, --pool %s", origin->encoder, kd_pooling_name(origin->tap.pooling));
    if (origin->tap.layer != KD_FINAL)
        kd_error_append(error, " --layer %zu", origin->tap.layer);
}

kd_status kd_origin_check(const kd_origin *origin, const char *name, const kd_origin *other, const char *other_name,
                          kd_error *error) {
    bool has_same_weights = origin->fingerprint == other->fingerprint;
    bool has_same_tap = origin->tap.pooling == other->tap.pooling && origin->tap.layer == other->tap.layer;
    bool has_same_preprocessing =
        !origin->preprocessing || !other->preprocessing || origin->preprocessing == other->preprocessing;
    if (!*origin->encoder || !*other->encoder || (has_same_weights && has_same_tap && has_same_preprocessing))
        return KD_OK;
    kd_error_set(error, "%s: the features come from ", name);
    kd_error_append_origin(error, origin);
    kd_error_append(error, ".\nThose of %s come from %s", other_name, has_same_weights ? "" : "other weights: ");
    kd_error_append_origin(error, other);
    if (has_same_weights && !has_same_preprocessing)
        kd_error_append(error, ", with other preprocessing (resizing, cropping or normalisation)");
    return KD_ERROR_INPUT;
}

const kd_origin *kd_features_origin(const kd_features *features) {
    return &features->origin;
}

kd_status kd_features_declare(kd_features *features, const kd_origin *origin, kd_error *error) {
    KD_CHECK(kd_origin_check(&features->origin, features->name, origin, "the given options", error));
    if (!*features->origin.encoder)
        features->origin = *origin;
    return KD_OK;
}

size_t kd_count_not_finite(const float *values, size_t count) {
    constexpr size_t BLOCK_SIZE = 1 << 16;
    size_t invalid_count = 0;
#pragma omp parallel for schedule(static) reduction(+ : invalid_count) if (count > 16 * BLOCK_SIZE)
    for (size_t first = 0; first < count; first += BLOCK_SIZE) {
        uint32_t block_invalid_count = 0;
        for (size_t i = first, end = kd_min(first + BLOCK_SIZE, count); i < end; i++)
            block_invalid_count += !(fabsf(values[i]) <= FLT_MAX);
        invalid_count += block_invalid_count;
    }
    return invalid_count;
}

kd_status kd_features_check_finite(const kd_features *features, kd_error *error) {
    size_t value_count = features->row_count * features->width,
           invalid_count = kd_count_not_finite(features->values, value_count), first = 0;
    if (invalid_count == 0)
        return KD_OK;
    while (isfinite(features->values[first]))
        first++;
    size_t row = first / features->width;
    kd_error_set(error, "%s: %s at row %zu, column %zu (counting from 0)", features->name,
                 isnan(features->values[first]) ? "NaN" : "an infinite or too large value", row,
                 first % features->width);
    if (features->ids)
        kd_error_append(error, ", image \"%.200s\"", kd_ids_get(features->ids, row));
    kd_error_append(error, "; %zu of %zu values are not finite", invalid_count, value_count);
    return KD_ERROR_INPUT;
}

kd_status kd_features_add_id(kd_features *features, const char *id, const char *source, kd_error *error) {
    if (!features->ids)
        features->ids = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(features->ids, error));
    return kd_ids_append_unique(features->ids, id, source, features->name, error);
}

kd_status kd_features_new(kd_features **out, const float *values, size_t row_count, size_t width,
                          const char *const *ids, const char *name, kd_error *error) {
    kd_status status;
    kd_features *features = nullptr;
    KD_TRY(kd_features_allocate(&features, row_count, width, nullptr, name, error));
    memcpy(features->values, values, row_count * width * sizeof *values);
    for (size_t row = 0; ids && row < row_count; row++)
        KD_TRY(kd_features_add_id(features, ids[row], name, error));
    KD_TRY(kd_features_check_finite(features, error));
    *out = features;
    features = nullptr;
done:
    kd_features_free(features);
    return status;
}

kd_status kd_features_drop_rows(kd_features **out, const kd_features *features, const bool *is_dropped,
                                kd_error *error) {
    kd_status status;
    kd_features *kept = nullptr;
    size_t kept_count = 0;
    for (size_t row = 0; row < features->row_count; row++)
        kept_count += !is_dropped[row];
    KD_TRY(kd_features_allocate(&kept, kept_count, features->width, nullptr, features->name, error));
    kept->origin = features->origin;
    for (size_t row = 0, next = 0; row < features->row_count; row++) {
        if (is_dropped[row])
            continue;
        memcpy(kd_features_get_row(kept, next++), kd_features_get_row(features, row), features->width * sizeof(float));
        if (features->ids)
            KD_TRY(kd_features_add_id(kept, kd_ids_get(features->ids, row), features->name, error));
    }
    *out = kept;
    kept = nullptr;
done:
    kd_features_free(kept);
    return status;
}

static kd_status check_stackable(const kd_features *part, const kd_features *first, kd_error *error) {
    if (part->width != first->width)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has width %zu, but %s has width %zu", part->name, part->width,
                       first->name, first->width);
    if (!part->ids != !first->ids)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids, but %s has; name its rows with --items",
                       (part->ids ? first : part)->name, (part->ids ? part : first)->name);
    return KD_OK;
}

kd_status kd_features_stack(kd_features **out, const kd_features *const *parts, size_t count, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_features *stack = nullptr;
    const char *name = "no features";
    size_t row_count = 0, origin_index = 0; /* a part with the most complete origin */
    for (size_t i = 0; i < count; i++) {
        KD_TRY(kd_origin_check(&parts[i]->origin, parts[i]->name, &parts[origin_index]->origin,
                               parts[origin_index]->name, error));
        if (*parts[i]->origin.encoder && (parts[i]->origin.preprocessing || !parts[origin_index]->origin.preprocessing))
            origin_index = i;
        KD_TRY(check_stackable(parts[i], parts[0], error));
        name = i ? kd_arena_format(&arena, "%.500s + %s", name, parts[i]->name) : parts[i]->name;
        KD_TRY(KD_ALLOCATED(name, error));
        row_count += parts[i]->row_count;
    }
    KD_TRY(kd_features_allocate(&stack, row_count, count ? parts[0]->width : 0, nullptr, name, error));
    stack->origin = parts[origin_index]->origin;
    for (size_t i = 0, first_row = 0; i < count; first_row += parts[i++]->row_count) {
        memcpy(kd_features_get_row(stack, first_row), parts[i]->values,
               parts[i]->row_count * stack->width * sizeof(float));
        for (size_t row = 0; parts[i]->ids && row < parts[i]->row_count; row++)
            KD_TRY(kd_features_add_id(stack, kd_ids_get(parts[i]->ids, row), parts[i]->name, error));
        KD_TRY(kd_features_copy_training_rows(stack, first_row, parts[i], error));
    }
    *out = stack;
    stack = nullptr;
done:
    kd_features_free(stack);
    kd_arena_free(&arena);
    return status;
}

size_t kd_features_rows(const kd_features *features) {
    return features->row_count;
}

size_t kd_features_width(const kd_features *features) {
    return features->width;
}

const float *kd_features_values(const kd_features *features) {
    return features->values;
}

const char *kd_features_id(const kd_features *features, size_t row) {
    return features->ids ? kd_ids_get(features->ids, row) : nullptr;
}

const kd_ids *kd_features_get_ids(const kd_features *features) {
    return features->ids;
}
