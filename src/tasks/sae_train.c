/* Training the SAE: Adam on the reconstruction error, with decoder rows of unit length. */
#include "core/context.h"
#include "core/random.h"
#include "formats/column_record.h"
#include "formats/digest.h"
#include "formats/origin.h"
#include "tasks/sae.h"
#include "tasks/task_matrix.h"

#include <math.h>

static constexpr int BATCH_SIZE = 512;
static constexpr int DEFAULT_EPOCH_COUNT = 40;
static constexpr int MIN_STEP_COUNT = 960;
static constexpr int WARMUP_STEP_COUNT = 50;
static constexpr int IMAGES_PER_LATENT = 16;
static constexpr int DEFAULT_ACTIVE_COUNT = 16;
static constexpr int LATENTS_PER_ACTIVE = 16;
static constexpr int MAX_DEFAULT_LATENT_COUNT = 512;

static constexpr double LEARNING_RATE = 6e-3;
static constexpr double DECAY_FRACTION = 0.3; /* the final fraction of the steps, over which the rate falls to 0 */
static constexpr double BETA1 = 0.9;
static constexpr double BETA2 = 0.999;

kd_sae_options kd_sae_defaults(void) {
    return (kd_sae_options){.latents = KD_AUTO, .active = KD_AUTO, .epochs = KD_AUTO};
}

static size_t count_steps_per_epoch(size_t image_count) {
    return kd_max(image_count / BATCH_SIZE, 1);
}

kd_status kd_sae_resolve(kd_sae_options *options, const kd_features *features, kd_error *error) {
    size_t default_latent_count =
        kd_min(kd_round_up(kd_max(features->row_count / IMAGES_PER_LATENT, 1), 64), MAX_DEFAULT_LATENT_COUNT);
    if (options->active == KD_AUTO)
        options->active = options->latents == KD_AUTO
                              ? kd_min(default_latent_count / LATENTS_PER_ACTIVE, DEFAULT_ACTIVE_COUNT)
                              : DEFAULT_ACTIVE_COUNT;
    KD_CHECK(kd_check_range("--active", (double)options->active, 1, KD_MAX_ACTIVE, error));
    if (options->latents == KD_AUTO)
        options->latents = kd_max(default_latent_count, 4 * options->active);
    if (options->epochs == KD_AUTO)
        options->epochs = kd_max(DEFAULT_EPOCH_COUNT, MIN_STEP_COUNT / count_steps_per_epoch(features->row_count));
    KD_CHECK(kd_check_range("--latents", (double)options->latents, (double)options->active, KD_MAX_LATENTS, error));
    KD_CHECK(kd_check_range("--epochs", (double)options->epochs, 1, 1e6, error));
    if (features->width < 2)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: an SAE needs features of width 2 or more", features->name);
    if (features->row_count < options->latents)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: too few images: an SAE of %zu latents needs at least as many, not %zu", features->name,
                       options->latents, features->row_count);
    return KD_OK;
}

/* The state is the four parameters, then their running means, then those of their squares. */
enum { ENCODER, DECODER, BIAS, CENTRE, PARAMETER_COUNT, STATE_COUNT = 3 * PARAMETER_COUNT };

typedef struct sae_trainer {
    kd_device *device;
    kd_matrix state[STATE_COUNT], gradients[PARAMETER_COUNT];
    kd_matrix images; /* standardised, in the order of their ids */
    kd_matrix rows, centred, conversion_buffer, scores, residual;
    kd_code code;
    kd_weights encoder;
    size_t step, step_count;
    uint64_t seed;
    double variance; /* of the images, summed over their width */
} sae_trainer;

static kd_sae_parts group_parameters(const kd_matrix *parts) {
    return (kd_sae_parts){parts[ENCODER], parts[DECODER], parts[BIAS], parts[CENTRE]};
}

static kd_status allocate_buffers(sae_trainer *trainer, size_t image_count, size_t width, const kd_sae_options *options,
                                  kd_error *error) {
    kd_device *device = trainer->device;
    size_t latent_count = options->latents, batch_size = kd_min(BATCH_SIZE, image_count);
    const size_t dimensions[PARAMETER_COUNT][2] = {
        {latent_count, width}, {latent_count, width}, {1, latent_count}, {1, width}};
    for (size_t i = 0; i < STATE_COUNT + PARAMETER_COUNT; i++)
        *(i < STATE_COUNT ? &trainer->state[i] : &trainer->gradients[i - STATE_COUNT]) = kd_device_allocate_matrix(
            device, dimensions[i % PARAMETER_COUNT][0], dimensions[i % PARAMETER_COUNT][1], KD_F32);
    trainer->images = kd_device_allocate_matrix(device, image_count, width, KD_F32);
    trainer->rows = kd_device_allocate_matrix(device, batch_size, 1, KD_WORD);
    trainer->centred = kd_device_allocate_matrix(device, batch_size, width, KD_F32);
    trainer->conversion_buffer = kd_device_allocate_conversion_buffer(device, batch_size, width);
    trainer->scores = kd_device_allocate_matrix(device, batch_size, latent_count, KD_F32);
    trainer->residual = kd_device_allocate_matrix(device, batch_size, width, KD_F32);
    trainer->code = (kd_code){kd_device_allocate_matrix(device, batch_size, options->active, KD_WORD),
                              kd_device_allocate_matrix(device, batch_size, options->active, KD_F32)};
    trainer->encoder = (kd_weights){.output_count = latent_count,
                                    .input_count = width,
                                    .type = device->compute_dtype,
                                    .has_fixed_summation_order = true};
    return kd_device_get_status(device, error);
}

/* Uploads the images, and starts the centre at their mean. */
static kd_status load_images(sae_trainer *trainer, const kd_features *features, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    size_t width = features->width;
    const uint32_t *order = kd_ids_argsort(&arena, features->ids, features->row_count);
    float *block = KD_NEW(&arena, float, kd_multiply_saturating(BATCH_SIZE, width));
    double *sums = KD_NEW(&arena, double, width), *squares = KD_NEW(&arena, double, width);
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    for (size_t first = 0; first < features->row_count; first += BATCH_SIZE) {
        size_t block_row_count = kd_min(BATCH_SIZE, features->row_count - first);
        kd_sae_standardise(block, KD_LAYER_NORM, features, order + first, block_row_count);
        KD_RUN(trainer->device, upload, kd_slice_rows(trainer->images, first, block_row_count), block);
        for (const float *row = block; row < block + block_row_count * width; row += width)
            for (size_t c = 0; c < width; c++) {
                sums[c] += row[c];
                squares[c] += (double)row[c] * row[c];
            }
    }
    for (size_t c = 0; c < width; c++) {
        double mean = sums[c] / (double)features->row_count;
        block[c] = (float)mean;
        trainer->variance += squares[c] / (double)features->row_count - mean * mean;
    }
    if (!(trainer->variance > 1e-9 * (double)width))
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the rows do not differ, so there are no tasks to find", features->name);
    KD_RUN(trainer->device, upload, trainer->state[CENTRE], block);
done:
    kd_arena_free(&arena);
    return status;
}

/* Random directions of unit length, the same in the encoder and the decoder. */
static kd_status draw_directions(sae_trainer *trainer, kd_error *error) {
    size_t latent_count = trainer->encoder.output_count, width = trainer->encoder.input_count;
    float *directions = kd_alloc(latent_count * width, sizeof *directions);
    KD_CHECK(KD_ALLOCATED(directions, error));
#pragma omp parallel for schedule(static)
    for (size_t latent = 0; latent < latent_count; latent++) {
        kd_random random = {.key = kd_derive_key(kd_derive_key(trainer->seed, KD_FOR_SAE_WEIGHTS), latent)};
        float *row = directions + latent * width, squares = 0;
        for (size_t c = 0; c < width; c++) {
            row[c] = (float)kd_random_normal(&random);
            squares += row[c] * row[c];
        }
        for (size_t c = 0; c < width; c++)
            row[c] /= sqrtf(squares);
    }
    KD_RUN(trainer->device, upload, trainer->state[ENCODER], directions);
    KD_RUN(trainer->device, upload, trainer->state[DECODER], directions);
    free(directions);
    return KD_OK;
}

static void run_step(sae_trainer *trainer) {
    kd_device *device = trainer->device;
    size_t image_count = trainer->images.row_count, epoch = trainer->step / count_steps_per_epoch(image_count),
           first = trainer->step % count_steps_per_epoch(image_count) * BATCH_SIZE;
    uint64_t order = kd_derive_key(kd_derive_key(trainer->seed, KD_FOR_SAE_ORDER), epoch);
    uint32_t rows[BATCH_SIZE];
    for (size_t i = 0; i < trainer->rows.row_count; i++)
        rows[i] = kd_permute_index(order, first + i, image_count);

    kd_sae_parts sae = group_parameters(trainer->state);
    KD_RUN(device, upload, trainer->rows, rows);
    KD_RUN(device, gather_rows, trainer->centred, trainer->images, trainer->rows, sae.centre);
    KD_RUN(device, pack_weights, &trainer->encoder, sae.encoder, false);
    KD_RUN(device, apply_linear, trainer->scores,
           kd_device_convert_matrix(device, trainer->centred, trainer->conversion_buffer), &trainer->encoder, false);
    KD_RUN(device, select_top_k, trainer->code, trainer->scores, sae.bias);
    KD_RUN(device, compute_sae_backward, group_parameters(trainer->gradients), trainer->residual, trainer->code,
           trainer->centred, sae);

    double remaining_fraction = 1 - (double)trainer->step / (double)trainer->step_count,
           step_number = (double)++trainer->step;
    double rate = LEARNING_RATE * fmin(1, fmin(step_number / WARMUP_STEP_COUNT, remaining_fraction / DECAY_FRACTION));
    kd_adam adam = {(float)BETA1, (float)BETA2, (float)(1 / (1 - pow(BETA2, step_number))),
                    (float)(rate / (1 - pow(BETA1, step_number))), false};
    for (size_t i = 0; i < PARAMETER_COUNT; i++) {
        adam.normalise_rows = i == DECODER;
        KD_RUN(device, step_adam, trainer->state[i], trainer->state[PARAMETER_COUNT + i],
               trainer->state[STATE_COUNT - PARAMETER_COUNT + i], trainer->gradients[i], adam);
    }
}

/* A finished SAE needs only its parameters. */
static kd_stage make_stage(const sae_trainer *trainer) {
    return (kd_stage){"sae", trainer->device, trainer->state,
                      trainer->step == trainer->step_count ? PARAMETER_COUNT : STATE_COUNT};
}

static kd_status save_checkpoint(const sae_trainer *trainer, kd_checkpoint *checkpoint, kd_error *error) {
    return kd_checkpoint_save(checkpoint, make_stage(trainer), json_pack("{s:I}", "step", (json_int_t)trainer->step),
                              error);
}

static kd_status run_steps(sae_trainer *trainer, kd_checkpoint *checkpoint, const kd_context *context,
                           kd_error *error) {
    json_t *metadata = kd_checkpoint_get_metadata(checkpoint, "sae");
    trainer->step = (size_t)json_integer_value(json_object_get(metadata, "step"));
    if (trainer->step > trainer->step_count)
        return kd_checkpoint_fail_corrupt(checkpoint, error);
    KD_CHECK(metadata ? kd_checkpoint_restore(checkpoint, make_stage(trainer), error)
                      : draw_directions(trainer, error));
    while (trainer->step < trainer->step_count) {
        kd_progress progress = {"training the SAE", "images", trainer->step * trainer->rows.row_count,
                                trainer->step_count * trainer->rows.row_count};
        kd_status status = kd_report_progress(context, progress, error);
        if (status == KD_CANCELLED || kd_checkpoint_is_due(checkpoint))
            KD_CHECK(save_checkpoint(trainer, checkpoint, error));
        KD_CHECK(status);
        run_step(trainer);
        KD_CHECK(kd_device_get_status(trainer->device, error));
    }
    return save_checkpoint(trainer, checkpoint, error);
}

static kd_status export_tensors(kd_tensors *tensors, const sae_trainer *trainer, const kd_sae_options *options,
                                kd_error *error) {
    size_t latent_count = trainer->encoder.output_count, width = trainer->encoder.input_count;
    float *encoder, *decoder, *bias, *centre;
    KD_CHECK(kd_tensors_write(&encoder, tensors, "W_enc", (kd_shape){2, {width, latent_count}}, error));
    KD_CHECK(kd_tensors_write(&bias, tensors, "b_enc", (kd_shape){1, {latent_count}}, error));
    KD_CHECK(kd_tensors_write(&decoder, tensors, "W_dec", (kd_shape){2, {latent_count, width}}, error));
    KD_CHECK(kd_tensors_write(&centre, tensors, "b_dec", (kd_shape){1, {width}}, error));
    KD_RUN(trainer->device, download, decoder, trainer->state[ENCODER]); /* a temporary buffer for the transposition */
    for (size_t latent = 0; latent < latent_count; latent++)
        for (size_t c = 0; c < width; c++)
            encoder[c * latent_count + latent] = decoder[latent * width + c];
    KD_RUN(trainer->device, download, decoder, trainer->state[DECODER]);
    KD_RUN(trainer->device, download, bias, trainer->state[BIAS]);
    KD_RUN(trainer->device, download, centre, trainer->state[CENTRE]);
    double squares = 0;
    KD_RUN(trainer->device, sum_squares, &squares, kd_flatten_matrix(trainer->residual));
    KD_CHECK(kd_device_get_status(trainer->device, error));
    return kd_tensors_annotate(
        tensors,
        json_pack("{s:I, s:I, s:I, s:s, s:o}", "width", (json_int_t)width, "latents", (json_int_t)latent_count,
                  "active", (json_int_t)options->active, "precision", kd_get_type_name(trainer->device->compute_dtype),
                  "last_batch_unexplained_variance",
                  kd_json_from_number(squares / (double)trainer->rows.row_count / trainer->variance)),
        error);
}

kd_status kd_sae_fit(kd_sae **out, const kd_features *features, const kd_sae_options *options, kd_type compute_dtype,
                     kd_checkpoint *checkpoint, const kd_context *context, kd_error *error) {
    kd_status status;
    kd_tensors *tensors = nullptr;
    sae_trainer trainer = {.step_count = options->epochs * count_steps_per_epoch(features->row_count),
                           .seed = context->seed};
    KD_TRY(kd_device_open_for_context(&trainer.device, context, compute_dtype, error));
    KD_TRY(allocate_buffers(&trainer, features->row_count, features->width, options, error));
    KD_TRY(load_images(&trainer, features, error));
    KD_TRY(run_steps(&trainer, checkpoint, context, error));
    KD_TRY(kd_tensors_new(&tensors, KD_SAE_KIND, error));
    KD_TRY(export_tensors(tensors, &trainer, options, error));
    KD_TRY(kd_tensors_annotate(tensors, json_pack("{s:o}", "origin", kd_origin_to_portable_json(&features->origin)),
                               error));
    KD_TRY(KD_ALLOCATED(kd_record_columns(kd_tensors_get_record(tensors), features), error));
    status = kd_sae_from_tensors(out, tensors, error);
    tensors = nullptr;
done:
    kd_tensors_free(tensors);
    kd_device_close(trainer.device);
    return status;
}

kd_status kd_sae_train(kd_sae **out, const kd_features *features, const kd_sae_options *options,
                       const kd_checkpoint_options *checkpoint_options, const kd_context *context, kd_error *error) {
    kd_status status;
    kd_checkpoint checkpoint = {};
    kd_sae_options resolved = *options;
    kd_sae *sae = nullptr;
    json_t *description = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(kd_sae_resolve(&resolved, features, error));
    description = json_pack("{s:I, s:I, s:I, s:I, s:o}", "latents", (json_int_t)resolved.latents, "active",
                            (json_int_t)resolved.active, "epochs", (json_int_t)resolved.epochs, "seed",
                            (json_int_t)context->seed, "features", kd_digest_features(features));
    KD_TRY(kd_checkpoint_open(&checkpoint, checkpoint_options, description, context, error));
    KD_TRY(kd_sae_fit(&sae, features, &resolved, kd_select_compute_dtype(resolved.precision, context), &checkpoint,
                      context, error));
    KD_TRY(kd_tensors_annotate(sae->tensors, json_incref(description), error));
    *out = sae;
    sae = nullptr;
done:
    kd_sae_free(sae);
    json_decref(description);
    kd_threads_restore(previous_thread_count);
    return kd_checkpoint_close(&checkpoint, status, error);
}
