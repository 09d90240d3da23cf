/* Episodes have the paper's distribution, and runs stop by its rule. */
#include "learn/validation.h"
#include "support.h"

#include <omp.h>

static constexpr int IMAGE_COUNT = 400;
static constexpr int LATENT_COUNT = 4;
static constexpr int TRIAL_COUNT = 40;
static constexpr int EPISODE_COUNT = 16;
static constexpr int STEP_COUNT = 600;

/* Latent 0 is too rare and latent 3 too common to be a task. An outcome encodes its image and latent. */
static bool is_positive(size_t image, size_t latent) {
    static const size_t periods[LATENT_COUNT] = {20, 8, 3, 1};
    return image % periods[latent] == 0;
}

static float get_outcome(size_t image, size_t latent) {
    return (float)(image * LATENT_COUNT + latent + 1);
}

static void make_tasks(kd_task_set *set, kd_batch *batch) {
    kd_sparse matrix;
    assert_ok(kd_sparse_new(&matrix, &test_arena, IMAGE_COUNT, LATENT_COUNT, (size_t)IMAGE_COUNT * LATENT_COUNT,
                            &test_error));
    for (size_t image = 0, e = 0; image < IMAGE_COUNT; matrix.starts[++image] = e)
        for (uint32_t latent = 0; latent < LATENT_COUNT; latent++)
            if (is_positive(image, latent)) {
                matrix.indices[e] = latent;
                matrix.values[e++] = get_outcome(image, latent);
            }
    assert_ok(kd_task_set_new(set, &test_arena, &matrix, nullptr, IMAGE_COUNT, &test_error));
    set->first_row = 1;
    kd_task_set_select(set, TRIAL_COUNT, nullptr);
    assert_ok(kd_batch_new(batch, &test_arena, (size_t)EPISODE_COUNT * TRIAL_COUNT, IMAGE_COUNT + 1, &test_error));
}

/* Returns the episode's latent, after checking everything that must hold exactly. */
static size_t check_episode(const kd_batch *batch, const kd_trial *episode, float scale) {
    size_t latent = 0;
    bool seen[IMAGE_COUNT] = {false};
    for (size_t t = 0; t < TRIAL_COUNT; t++)
        latent = episode[t].label != 0 ? ((size_t)episode[t].outcome - 1) % LATENT_COUNT : latent;
    for (size_t t = 0; t < TRIAL_COUNT; t++) {
        size_t image = batch->rows[episode[t].slot] - 1;
        assert_false(seen[image]);
        seen[image] = true;
        assert_true(episode[t].label == (float)is_positive(image, latent));
        assert_true(episode[t].outcome == episode[t].label * get_outcome(image, latent));
        assert_true(episode[t].feedback == (t ? episode[t - 1].outcome / scale : 0));
    }
    return latent;
}

/* Returns the z-score of the chi-squared statistic of `counts` under a uniform distribution. */
static double compute_chi_squared_z(const double *counts, size_t cell_count) {
    double mean = 0, statistic = 0;
    for (size_t i = 0; i < cell_count; i++)
        mean += counts[i] / (double)cell_count;
    for (size_t i = 0; i < cell_count; i++)
        statistic += (counts[i] - mean) * (counts[i] - mean) / mean;
    return (statistic - (double)(cell_count - 1)) / sqrt(2 * (double)(cell_count - 1));
}

static void test_episodes_match_paper_distribution(void **state) {
    (void)state;
    kd_task_set set;
    kd_batch batch;
    make_tasks(&set, &batch);
    assert_int_equal(set.task_count, 2);
    double by_latent[LATENT_COUNT] = {}, by_trial[TRIAL_COUNT] = {}, shown[IMAGE_COUNT] = {}, sum = 0, squares = 0;
    for (uint64_t step = 0; step < STEP_COUNT; step++) {
        kd_batch_draw(&batch, &set, kd_derive_key(1, step), EPISODE_COUNT, (kd_shard){0, EPISODE_COUNT});
        for (size_t e = 0; e < EPISODE_COUNT; e++) {
            const kd_trial *episode = batch.sequence + e * TRIAL_COUNT;
            size_t latent = check_episode(&batch, episode, set.scale);
            double positives = 0;
            by_latent[latent]++;
            for (size_t t = 0; t < TRIAL_COUNT; t++) {
                positives += episode[t].label;
                by_trial[t] += episode[t].label;
                /* A step's episodes share negatives, so only one of them is an independent draw. */
                shown[batch.rows[episode[t].slot] - 1] += e == 0 && latent == 1;
            }
            sum += positives;
            squares += (positives - TRIAL_COUNT / 2.0) * (positives - TRIAL_COUNT / 2.0);
        }
    }
    assert_below("tasks", compute_chi_squared_z(by_latent + 1, 2), 6);
    assert_below("positions", compute_chi_squared_z(by_trial, TRIAL_COUNT), 3);
    assert_below("mean positives", fabs(sum / (STEP_COUNT * EPISODE_COUNT) - TRIAL_COUNT / 2.0), 0.08);
    assert_below("their variance, with rounding", fabs(squares / (STEP_COUNT * EPISODE_COUNT) - (4 + 1 / 12.0)), 0.25);
    double counts_by_label[2][IMAGE_COUNT];
    size_t counts[2] = {};
    for (size_t image = 0; image < IMAGE_COUNT; image++)
        counts_by_label[is_positive(image, 1)][counts[is_positive(image, 1)]++] = shown[image];
    assert_below("negatives", compute_chi_squared_z(counts_by_label[0], counts[0]), 3);
    assert_below("positives", compute_chi_squared_z(counts_by_label[1], counts[1]), 3);
}

static void test_draws_are_independent_of_threads_and_batching(void **state) {
    (void)state;
    kd_task_set set;
    kd_batch a, b;
    make_tasks(&set, &a);
    make_tasks(&set, &b);
    omp_set_num_threads(1);
    kd_batch_draw(&a, &set, 9, EPISODE_COUNT, (kd_shard){0, EPISODE_COUNT});
    omp_set_num_threads(3);
    kd_batch_draw(&b, &set, 9, EPISODE_COUNT, (kd_shard){0, EPISODE_COUNT});
    assert_memory_equal(a.sequence, b.sequence, sizeof(kd_trial) * EPISODE_COUNT * TRIAL_COUNT);
    assert_memory_equal(a.rows, b.rows, a.slot_count * sizeof *a.rows);

    kd_batch_list(&a, &set, 9, 0, 6);
    kd_batch_list(&b, &set, 9, 5, 1);
    for (size_t t = 0; t < TRIAL_COUNT; t++)
        assert_int_equal(a.rows[a.sequence[(size_t)5 * TRIAL_COUNT + t].slot], b.rows[b.sequence[t].slot]);
}

static void test_permutations_are_bijective_and_uniform(void **state) {
    (void)state;
    const size_t sizes[] = {1, 2, 5, 16, 17, 130, 257};
    for (const size_t *size = sizes; size < sizes + KD_LENGTH(sizes); size++) {
        bool *seen = TEST_NEW(bool, *size);
        for (size_t i = 0; i < *size; i++)
            seen[kd_permute_index(kd_mix_bits(*size), i, *size)] = true;
        assert_null(memchr(seen, 0, *size));
        if (*size < 3)
            continue;
        double *pairs = TEST_NEW(double, *size **size); /* of the first two elements */
        for (uint64_t draw = 0; draw < 8 * *size * *size + 2000; draw++) {
            size_t first = kd_permute_index(kd_mix_bits(draw), 0, *size),
                   second = kd_permute_index(kd_mix_bits(draw), 1, *size);
            pairs[first * (*size - 1) + second - (second > first)]++;
        }
        assert_below("pairs", compute_chi_squared_z(pairs, *size * (*size - 1)), 4);
    }
}

static size_t find_stopping_step(double accuracy, double gain_per_check, size_t *best) {
    kd_stopping stopping = {};
    size_t step = 0;
    while (step < 10000 && !kd_stopping_is_due(&stopping)) {
        step += 100;
        kd_stopping_record(&stopping, step, 0.5 + gain_per_check * (double)step / 100, accuracy);
    }
    *best = stopping.best_step;
    return step;
}

static void test_early_stopping_matches_paper(void **state) {
    (void)state;
    size_t best;
    assert_int_equal(find_stopping_step(0.7, -0.01, &best), 1900); /* the checks at 1,000 to 1,900 */
    assert_int_equal(best, 100);
    assert_int_equal(find_stopping_step(0.59, -0.01, &best), 10000);
    assert_int_equal(find_stopping_step(0.7, 0.002, &best), 10000);
    assert_int_equal(find_stopping_step(0.7, 0.00001, &best),
                     1900); /* the best step is updated even by gains below the threshold */
    assert_int_equal(best, 1900);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_episodes_match_paper_distribution), TEST(test_draws_are_independent_of_threads_and_batching),
        TEST(test_permutations_are_bijective_and_uniform), TEST(test_early_stopping_matches_paper)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
