#include "tasks/episodes.h"

#include "core/random.h"

#include <assert.h>
#include <math.h>

/* A step's pool of negatives is sized so that each is shown about this often. */
static constexpr int NEGATIVE_REUSE = 4;

float kd_compute_outcome_scale(const float *values, size_t value_count) {
    double mean = 0, squares = 0;
    for (size_t i = 0; i < value_count; i++)
        mean += values[i];
    mean /= (double)value_count;
    for (size_t i = 0; i < value_count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    double deviation = sqrt(squares / (double)value_count);
    return (float)(deviation > 1e-6 * fabs(mean) ? deviation : fabs(mean));
}

kd_status kd_task_set_new(kd_task_set *set, kd_arena *arena, const kd_sparse *matrix, const uint32_t *rows,
                          size_t row_count, kd_error *error) {
    *set = (kd_task_set){.latents = KD_NEW(arena, uint32_t, matrix->column_count)};
    KD_CHECK(kd_sparse_transpose(&set->positives, arena, matrix, rows, row_count, error));
    size_t entry_count = set->positives.starts[set->positives.row_count];
    set->scale = entry_count ? kd_compute_outcome_scale(set->positives.values, entry_count) : 1;
    return KD_OK;
}

void kd_task_set_select(kd_task_set *set, size_t trial_count, const kd_task_set *candidates) {
    set->trial_count = trial_count;
    set->task_count = 0;
    for (uint32_t i = 0; i < (candidates ? candidates->task_count : set->positives.row_count); i++) {
        uint32_t latent = candidates ? candidates->latents[i] : i;
        size_t positive_count = kd_sparse_count_row_entries(&set->positives, latent);
        if (positive_count >= trial_count && set->positives.column_count - positive_count >= trial_count)
            set->latents[set->task_count++] = latent;
    }
}

kd_status kd_batch_new(kd_batch *batch, kd_arena *arena, size_t trial_count, size_t row_count, kd_error *error) {
    *batch = (kd_batch){.sequence = KD_NEW(arena, kd_trial, trial_count),
                        .rows = KD_NEW(arena, uint32_t, kd_get_max_slot_count(trial_count, row_count)),
                        .row_slots = KD_NEW(arena, uint32_t, row_count)};
    return KD_ARENA_STATUS(arena, error);
}

void kd_batch_finish(kd_batch *batch, float scale) {
    batch->rows[0] = KD_FEEDBACK_ROW;
    batch->slot_count = 1;
    batch->positive_count = 0;
    for (kd_trial *episode = batch->sequence; episode < batch->sequence + batch->episode_count * batch->trial_count;
         episode += batch->trial_count)
        for (size_t t = 0; t < batch->trial_count; t++) {
            uint32_t *slot = &batch->row_slots[episode[t].slot];
            if (*slot == 0) {
                batch->rows[batch->slot_count] = episode[t].slot;
                *slot = (uint32_t)batch->slot_count++;
            }
            episode[t].slot = *slot;
            episode[t].feedback = t ? episode[t - 1].outcome / scale : 0;
            batch->positive_count += episode[t].label != 0;
        }
    for (size_t slot = 0; slot < batch->slot_count; slot++)
        batch->row_slots[batch->rows[slot]] = 0;
}

static bool contains_value(const uint32_t *sorted, size_t value_count, uint32_t value) {
    for (; value_count > 1; value_count -= value_count / 2)
        sorted += sorted[value_count / 2] <= value ? value_count / 2 : 0;
    return *sorted == value;
}

/* Draws one episode. The negatives are the first non-members in the permutation `order` of all images, starting at a
 * random position below `pool_size`. From any position, that is a uniform draw without replacement. Episodes with
 * the same `order` share images, which saves time because the learner's cost is per distinct image. */
static void draw_episode(kd_trial *episode, const kd_task_set *set, uint32_t latent, kd_random *random, uint64_t order,
                         size_t pool_size) {
    size_t trial_count = set->trial_count, image_count = set->positives.column_count,
           member_count = kd_sparse_count_row_entries(&set->positives, latent);
    const uint32_t *members = set->positives.indices + set->positives.starts[latent];
    const float *outcomes = set->positives.values + set->positives.starts[latent];
    assert(member_count >= trial_count && image_count - member_count >= trial_count);
    double drawn_count = round((double)trial_count * (0.5 + kd_random_normal(random) / 20));
    size_t positive_count = (size_t)fmin(fmax(drawn_count, 0), (double)trial_count), t = 0;

    for (uint64_t choice = kd_random_bits(random); t < positive_count; t++) {
        uint32_t member = kd_permute_index(choice, t, member_count);
        episode[t] = (kd_trial){.slot = set->first_row + members[member], .label = 1, .outcome = outcomes[member]};
    }
    for (size_t position = kd_random_below(random, pool_size); t < trial_count;
         position = position + 1 < image_count ? position + 1 : 0) {
        uint32_t image = kd_permute_index(order, position, image_count);
        if (!contains_value(members, member_count, image))
            episode[t++] =
                (kd_trial){.slot = set->first_row + image,
                           .outcome = set->dense ? kd_features_get_row(set->dense, set->dense_rows[image])[latent] -
                                                       set->thresholds[latent]
                                                 : 0};
    }
    for (; t > 1; t--) {
        kd_trial *other = &episode[kd_random_below(random, t)], swapped = *other;
        *other = episode[t - 1];
        episode[t - 1] = swapped;
    }
}

/* Draws `episode_count` episodes, starting at index `first`. A `pool_size` of 0 selects the fixed list, which cycles
 * through the tasks and shares no negatives. */
static void fill_batch(kd_batch *batch, const kd_task_set *set, uint64_t key, size_t first, size_t episode_count,
                       size_t pool_size) {
    size_t trial_count = set->trial_count;
    bool is_fixed_list = pool_size == 0;
    batch->first_episode = first;
    batch->episode_count = episode_count;
    batch->trial_count = trial_count;
    batch->all_outcomes = set->dense;
#pragma omp parallel for schedule(static)
    for (size_t episode_index = 0; episode_index < episode_count; episode_index++) {
        kd_random random = {.key = kd_derive_key(key, first + episode_index)};
        size_t task =
            is_fixed_list ? (first + episode_index) % set->task_count : kd_random_below(&random, set->task_count);
        uint64_t order = is_fixed_list ? kd_random_bits(&random) : kd_mix_bits(key);
        draw_episode(batch->sequence + episode_index * trial_count, set, set->latents[task], &random, order,
                     is_fixed_list ? 1 : pool_size);
    }
    kd_batch_finish(batch, set->scale);
}

void kd_batch_draw(kd_batch *batch, const kd_task_set *set, uint64_t key, size_t episode_count, kd_shard shard) {
    size_t pool_size = kd_min(set->positives.column_count,
                              kd_max(episode_count * set->trial_count / 2 / NEGATIVE_REUSE, set->trial_count));
    fill_batch(batch, set, key, shard.start, shard.count, pool_size);
}

void kd_batch_list(kd_batch *batch, const kd_task_set *set, uint64_t key, size_t first, size_t episode_count) {
    fill_batch(batch, set, key, first, episode_count, 0);
}
