/* Checks every operation of the GPU against the reference backend, and then times the paper's training steps on
 * simulated features and tasks of the paper's sizes. It prints JSON.
 *
 * usage: gpu [IMAGES WIDTH BATCH] */
#include "compute/conformance.h"
#include "learn/optimiser.h"
#include "learn/trainable.h"

#include <omp.h>
#include <stdio.h>

static constexpr int TRIAL_COUNT = 120;
static constexpr int HEAD_COUNT = 16;
static constexpr int ACTIVE_COUNT = 64;
static constexpr int IMAGES_PER_TASK = 17;
static constexpr int WARMUP_STEP_COUNT = 3;
static constexpr int STEP_COUNT = 20;

static kd_status simulate_corpus(kd_matrix *rows, kd_corpus *corpus, kd_device *device, size_t image_count,
                                 size_t width, kd_error *error) {
    kd_random random = {};
    kd_sparse tasks;
    size_t padded_width = width + 2, latent_count = kd_max(image_count / IMAGES_PER_TASK, 3 * (size_t)ACTIVE_COUNT);
    float *values = KD_NEW(&corpus->arena, float, kd_multiply_saturating(image_count + 1, padded_width));
    KD_CHECK(kd_sparse_new(&tasks, &corpus->arena, image_count, latent_count, image_count * ACTIVE_COUNT, error));
    values[0] = 1;
    for (size_t i = 0; i < image_count; i++) {
        for (size_t c = 1; c < padded_width; c++)
            values[(i + 1) * padded_width + c] = c <= width ? (float)kd_random_normal(&random) : 1;
        for (size_t k = 0; k < ACTIVE_COUNT; k++) {
            tasks.indices[i * ACTIVE_COUNT + k] = kd_permute_index(kd_mix_bits(i), k, latent_count);
            tasks.values[i * ACTIVE_COUNT + k] = (float)kd_random_uniform(&random);
        }
        tasks.starts[i + 1] = (i + 1) * ACTIVE_COUNT;
    }
    KD_CHECK(kd_task_set_new(&corpus->tasks, &corpus->arena, &tasks, nullptr, image_count, error));
    corpus->tasks.first_row = KD_FEEDBACK_ROW + 1;
    kd_task_set_select(&corpus->tasks, TRIAL_COUNT, nullptr);
    if (corpus->tasks.task_count == 0)
        return KD_FAIL(error, KD_ERROR_OPTION, "too few images");
    kd_matrix staged = kd_device_allocate_matrix(device, image_count + 1, padded_width, KD_F32);
    KD_RUN(device, upload, staged, values);
    *rows = kd_device_convert_matrix(device, staged,
                                     kd_device_allocate_conversion_buffer(device, image_count + 1, padded_width));
    return kd_device_get_status(device, error);
}

static kd_status time_steps(kd_trainable *trainable, kd_error *error) {
    kd_optimiser optimiser;
    kd_loss loss;
    float *weights = KD_NEW(&trainable->arena, float, trainable->layout->size);
    KD_CHECK(KD_ALLOCATED(weights, error));
    kd_layout_randomise(weights, trainable->layout, 0);
    KD_CHECK(kd_optimiser_new(&optimiser, trainable->device, weights, trainable->layout->size, 2.5e-4, 0, error));
    double start_time = 0;
    for (size_t step = 0; step < WARMUP_STEP_COUNT + STEP_COUNT; step++) {
        start_time = step == WARMUP_STEP_COUNT ? omp_get_wtime() : start_time;
        kd_pass pass = {optimiser.y, optimiser.gradients, .dropout = 0.1F, .dropout_key = step,
                        .context = &(kd_context){}};
        KD_CHECK(trainable->run_step(&loss, trainable, pass, step, error));
        if (!kd_optimiser_step(&optimiser))
            return KD_FAIL(error, KD_ERROR_NUMERIC, "the gradients are not finite");
    }
    printf("{\"operations_match\": true, \"episodes_per_second\": %.1f, \"label_loss\": %.4f}\n",
           (double)(STEP_COUNT * trainable->options->batch) / (omp_get_wtime() - start_time), loss.label);
    return KD_OK;
}

int main(int argc, char **argv) {
    size_t sizes[] = {118287, 768, 4096};
    for (int i = 1; argc == 4 && i < argc; i++)
        sizes[i - 1] = strtoul(argv[i], nullptr, 10);
    kd_train_options options = {.embed = true,
                                .width = sizes[1],
                                .heads = HEAD_COUNT,
                                .layers = 1,
                                .outcome_loss = true,
                                .trials = TRIAL_COUNT,
                                .batch = sizes[2]};
    kd_status status;
    kd_error error;
    kd_device *device = nullptr;
    kd_trainable *trainable = nullptr;
    kd_corpus corpus = {};
    kd_matrix images;
    for (kd_type type = KD_F32; type <= KD_BF16; type++)
        for (uint64_t seed = 0; seed < KD_CONFORMANCE_SEED_COUNT; seed++)
            KD_TRY(kd_check_operations((kd_device_plan){kd_install_cuda, 0, type}, seed, &error));
    KD_TRY(kd_device_open(&device, (kd_device_plan){kd_install_cuda, 0, KD_BF16}, &error));
    KD_TRY(simulate_corpus(&images, &corpus, device, sizes[0], sizes[1], &error));
    KD_TRY(kd_episodic_new(&trainable, device, images, &corpus, &options, nullptr, &error));
    KD_TRY(time_steps(trainable, &error));
done:
    if (status != KD_OK)
        fprintf(stderr, "%s\n", error.message);
    if (trainable)
        trainable->free(trainable);
    kd_device_close(device);
    kd_arena_free(&corpus.arena);
    return status != KD_OK;
}
