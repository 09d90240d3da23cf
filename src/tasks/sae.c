/* A trained SAE: its file, and encoding with it. */
#include "tasks/sae.h"

#include "core/context.h"
#include "formats/column_record.h"
#include "formats/file.h"
#include "formats/origin.h"
#include "formats/settings.h"
#include "tasks/prisma.h"
#include "tasks/task_matrix.h"

#include <math.h>

kd_status kd_sae_from_tensors(kd_sae **out, kd_tensors *tensors, kd_error *error) {
    kd_status status;
    kd_sae *sae = kd_alloc(1, sizeof *sae);
    if (!sae) {
        kd_tensors_free(tensors);
        return KD_NO_MEMORY(error);
    }
    sae->tensors = tensors;
    sae->origin = kd_origin_from_json(json_object_get(kd_tensors_get_record(tensors), "origin"));
    kd_settings settings = {.path = kd_tensors_get_name(tensors), .error = error};
    sae->scaling = (kd_sae_scaling)kd_settings_get_choice(&settings, kd_tensors_get_record(tensors), "scaling",
                                                          KD_SAE_SCALINGS, KD_LAYER_NORM);
    KD_TRY(settings.status);
    const kd_array *encoder = kd_tensors_find(tensors, "W_enc");
    if (encoder && encoder->shape.rank == 2) {
        sae->width = encoder->shape.dimensions[0];
        sae->latent_count = encoder->shape.dimensions[1];
    }
    sae->active_count = (size_t)json_integer_value(json_object_get(kd_tensors_get_record(tensors), "active"));
    if (sae->width < 2 || sae->latent_count > KD_MAX_LATENTS || sae->active_count < 1 ||
        sae->active_count > kd_min(sae->latent_count, KD_MAX_ACTIVE))
        KD_RAISE(error, KD_ERROR_INPUT,
                 "%s: not an SAE, or a corrupt one: it needs a matrix W_enc and a number of active latents",
                 kd_tensors_get_name(tensors));
    sae->encoder = KD_NEW(&sae->arena, float, sae->width * sae->latent_count);
    sae->bias = KD_NEW(&sae->arena, float, sae->latent_count);
    sae->centre = KD_NEW(&sae->arena, float, sae->width);
    KD_TRY(KD_ARENA_STATUS(&sae->arena, error));
    KD_TRY(kd_tensors_read(sae->encoder, tensors, "W_enc", (kd_shape){2, {sae->width, sae->latent_count}}, error));
    KD_TRY(kd_tensors_read(sae->bias, tensors, "b_enc", (kd_shape){1, {sae->latent_count}}, error));
    KD_TRY(kd_tensors_read(sae->centre, tensors, "b_dec", (kd_shape){1, {sae->width}}, error));
    *out = sae;
    sae = nullptr;
done:
    kd_sae_free(sae);
    return status;
}

bool kd_is_published_sae_name(const char *name) {
    return kd_is_hub_name(name) && !kd_ends_with(name, ".safetensors") && !kd_ends_with(name, ".pt") &&
           !kd_ends_with(name, ".pth") && !kd_ends_with(name, ".bin");
}

kd_status kd_sae_load(kd_sae **out, const char *name, const kd_context *context, kd_error *error) {
    kd_status status;
    kd_source source = {};
    kd_tensors *tensors = nullptr;
    const char *path = name;
    bool is_published = kd_is_directory(name) || kd_is_published_sae_name(name);
    if (is_published) {
        KD_TRY(kd_source_open(&source, name, context, error));
        KD_TRY(kd_source_resolve_file(&path, &source, KD_PUBLISHED_SAE_FILE_NAME, error));
    }
    KD_TRY(kd_tensors_load(&tensors, path, KD_SAE_KIND, error));
    if (!kd_tensors_get_kind(tensors) && kd_tensors_find(tensors, "W_enc"))
        KD_TRY(kd_read_prisma_settings(tensors, is_published ? &source : nullptr, error));
    status = kd_sae_from_tensors(out, tensors, error);
    tensors = nullptr;
done:
    kd_tensors_free(tensors);
    kd_source_close(&source);
    return status;
}

const kd_origin *kd_sae_origin(const kd_sae *sae) {
    return &sae->origin;
}

kd_status kd_sae_save(const kd_sae *sae, const char *path, kd_error *error) {
    return kd_tensors_save(sae->tensors, path, error);
}

kd_status kd_sae_serialize(char **bytes, size_t *size, const kd_sae *sae, kd_error *error) {
    return kd_tensors_serialize(bytes, size, sae->tensors, error);
}

kd_status kd_sae_deserialize(kd_sae **out, const char *bytes, size_t size, const char *name, kd_error *error) {
    kd_tensors *tensors;
    KD_CHECK(kd_tensors_deserialize(&tensors, (kd_string_view){bytes, size}, name, KD_SAE_KIND, error));
    return kd_sae_from_tensors(out, tensors, error);
}

kd_sae_shape kd_sae_get_shape(const kd_sae *sae) {
    return (kd_sae_shape){sae->width, sae->latent_count, sae->active_count};
}

void kd_sae_free(kd_sae *sae) {
    if (!sae)
        return;
    kd_arena_free(&sae->arena);
    kd_tensors_free(sae->tensors);
    free(sae);
}

void kd_sae_standardise(float *out, kd_sae_scaling scaling, const kd_features *features, const uint32_t *rows,
                        size_t row_count) {
    size_t width = features->width;
#pragma omp parallel for schedule(static)
    for (size_t i = 0; i < row_count; i++) {
        const float *x = kd_features_get_row(features, rows[i]);
        double mean = 0, squares = 0;
#pragma omp simd reduction(+ : mean)
        for (size_t c = 0; c < width; c++)
            mean += x[c];
        mean = scaling == KD_LAYER_NORM ? mean / (double)width : 0;
#pragma omp simd reduction(+ : squares)
        for (size_t c = 0; c < width; c++)
            squares += (x[c] - mean) * (x[c] - mean);
        double scale = 1;
        if (scaling == KD_LAYER_NORM)
            scale = 1 / (sqrt(squares / (double)(width - 1)) + 1e-5);
        else if (scaling == KD_CONSTANT_NORM && squares > 0)
            scale = sqrt((double)width / squares);
        for (size_t c = 0; c < width; c++)
            out[i * width + c] = (float)((x[c] - mean) * scale);
    }
}

/* Appends a row, sorted by latent and without the unused entries. */
static void append_row(kd_sparse *matrix, size_t row, const uint32_t *latents, const float *values,
                       size_t active_count) {
    size_t start = matrix->starts[row], end = start;
    for (size_t k = 0; k < active_count; k++) {
        if (!(values[k] > 0))
            continue;
        size_t position = end++;
        for (; position > start && matrix->indices[position - 1] > latents[k]; position--) {
            matrix->indices[position] = matrix->indices[position - 1];
            matrix->values[position] = matrix->values[position - 1];
        }
        matrix->indices[position] = latents[k];
        matrix->values[position] = values[k];
    }
    matrix->starts[row + 1] = end;
}

/* Always uses float32, so that the selected latents do not depend on bf16 support. */
static kd_status encode_rows(kd_sparse *matrix, kd_device *device, const kd_sae *sae, const kd_features *features,
                             const kd_context *context, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    size_t block_size = kd_min(features->row_count, kd_max(256, (1 << 19) / sae->latent_count)), width = sae->width;
    kd_matrix encoder = kd_device_allocate_matrix(device, width, sae->latent_count, KD_F32);
    kd_matrix bias = kd_device_allocate_matrix(device, 1, sae->latent_count, KD_F32);
    kd_matrix input = kd_device_allocate_matrix(device, block_size, width, KD_F32);
    kd_matrix scores = kd_device_allocate_matrix(device, block_size, sae->latent_count, KD_F32);
    kd_code code = {kd_device_allocate_matrix(device, block_size, sae->active_count, KD_WORD),
                    kd_device_allocate_matrix(device, block_size, sae->active_count, KD_F32)};
    const uint32_t *rows = kd_ids_argsort(&arena, nullptr, features->row_count);
    float *centred = KD_NEW(&arena, float, kd_multiply_saturating(block_size, width)),
          *values = KD_NEW(&arena, float, block_size * sae->active_count);
    uint32_t *latents = KD_NEW(&arena, uint32_t, block_size * sae->active_count);
    KD_TRY(KD_ARENA_STATUS(&arena, error));

    kd_weights weights = {.output_count = sae->latent_count, .input_count = width, .has_fixed_summation_order = true};
    KD_RUN(device, upload, encoder, sae->encoder);
    KD_RUN(device, upload, bias, sae->bias);
    KD_RUN(device, pack_weights, &weights, encoder, true);
    for (size_t first = 0; first < features->row_count; first += block_size) {
        KD_TRY(kd_report_progress(context, (kd_progress){"encoding", "images", first, features->row_count}, error));
        size_t row_count = kd_min(block_size, features->row_count - first);
        kd_sae_standardise(centred, sae->scaling, features, rows + first, row_count);
        for (size_t i = 0; i < row_count; i++)
            for (size_t c = 0; c < width; c++)
                centred[i * width + c] -= sae->centre[c];
        KD_RUN(device, upload, input, centred);
        KD_RUN(device, apply_linear, scores, input, &weights, false);
        KD_RUN(device, select_top_k, code, scores, bias);
        KD_RUN(device, download, latents, code.latents);
        KD_RUN(device, download, values, code.values);
        KD_TRY(kd_device_get_status(device, error));
        for (size_t i = 0; i < row_count; i++)
            append_row(matrix, first + i, latents + i * sae->active_count, values + i * sae->active_count,
                       sae->active_count);
    }
done:
    kd_arena_free(&arena);
    return status;
}

kd_status kd_sae_encode(kd_tasks **out, const kd_sae *sae, const kd_features *features, const kd_context *context,
                        kd_error *error) {
    kd_status status;
    kd_device *device = nullptr;
    kd_tasks *tasks = nullptr;
    [[gnu::cleanup(kd_features_release)]] kd_features *aligned = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(kd_origin_check(&features->origin, features->name, &sae->origin, kd_tensors_get_name(sae->tensors), error));
    KD_TRY(kd_features_check_width(features, sae->width, kd_tensors_get_name(sae->tensors), error));
    KD_TRY(kd_align_with_record(&aligned, features, sae->tensors, error));
    features = aligned ? aligned : features;
    KD_TRY(kd_tasks_allocate(&tasks, features->ids, features->name, error));
    KD_TRY(kd_sparse_new(&tasks->matrix, &tasks->arena, features->row_count, sae->latent_count,
                         kd_multiply_saturating(features->row_count, sae->active_count), error));
    KD_TRY(kd_device_open_for_context(&device, context, KD_F32, error));
    KD_TRY(encode_rows(&tasks->matrix, device, sae, features, context, error));
    *out = tasks;
    tasks = nullptr;
done:
    kd_tasks_free(tasks);
    kd_device_close(device);
    kd_threads_restore(previous_thread_count);
    return status;
}
