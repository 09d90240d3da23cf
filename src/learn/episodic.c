/* The kd_trainable of a meta-learner, which trains on batches of episodes. */

#include "learn/trainable.h"

typedef struct episodic_trainable {
    kd_trainable trainable;
    kd_learner *learner;
    kd_batch batch, next_batch;
    size_t next_batch_step; /* the step of next_batch, or SIZE_MAX */
    float *predictions;
} episodic_trainable;

static void prefetch_batch(episodic_trainable *episodic, const kd_context *context, size_t step) {
    const kd_trainable *trainable = &episodic->trainable;
    if (episodic->next_batch_step != step)
        kd_batch_draw(&episodic->next_batch, &trainable->corpus->tasks, kd_derive_step_key(context->seed, step),
                      trainable->options->batch, kd_get_shard(context->team, trainable->options->batch));
    episodic->next_batch_step = step;
}

static kd_status run_step(kd_loss *out, kd_trainable *trainable, kd_pass pass, size_t step, kd_error *error) {
    episodic_trainable *episodic = (episodic_trainable *)trainable;
    kd_objective objective;
    prefetch_batch(episodic, pass.context, step);
    kd_batch drawn = episodic->next_batch;
    episodic->next_batch = episodic->batch;
    episodic->batch = drawn;
    episodic->next_batch_step = SIZE_MAX;
    KD_CHECK(kd_episodes_begin(&objective, episodic->learner, &episodic->batch, &pass, trainable->options->outcome_loss,
                               error));
    prefetch_batch(episodic, pass.context, step + 1); /* overlaps with the GPU's pass */
    return kd_episodes_end(out, episodic->predictions, &objective, episodic->learner, &episodic->batch, &pass, error);
}

static kd_status run_validation(kd_validation *out, kd_trainable *trainable, const kd_pass *pass, uint64_t key,
                                kd_error *error) {
    episodic_trainable *episodic = (episodic_trainable *)trainable;
    const kd_task_set *tasks = &trainable->corpus->validation_tasks;
    return tasks->task_count ? kd_validate_learner(out, episodic->learner, pass, tasks, key,
                                                   tasks->task_count * trainable->options->validation_episodes,
                                                   &episodic->batch, episodic->predictions, error)
                             : KD_OK;
}

static void free_episodic(kd_trainable *trainable) {
    kd_learner_free(((episodic_trainable *)trainable)->learner);
    kd_arena_free(&trainable->arena);
    free(trainable);
}

kd_status kd_episodic_new(kd_trainable **out, kd_device *device, kd_matrix images, const kd_corpus *corpus,
                          const kd_train_options *options, const kd_team *communicator, kd_error *error) {
    episodic_trainable *episodic = kd_alloc(1, sizeof *episodic);
    KD_CHECK(KD_ALLOCATED(episodic, error));
    episodic->trainable =
        (kd_trainable){nullptr,       "meta-learning", "episodes", "episodes", run_step, run_validation,
                       free_episodic, device,          corpus,     options,    {}};
    episodic->next_batch_step = SIZE_MAX;
    *out = &episodic->trainable;
    size_t episode_count = kd_max(kd_get_shard(communicator, options->batch).count, 1),
           trial_count = episode_count * options->trials;
    kd_learner_shape shape = {options->width,
                              options->heads,
                              episode_count,
                              options->trials,
                              options->layers,
                              options->mlp,
                              options->learner == KD_LEARNER_LSTM,
                              !options->embed};
    KD_CHECK(kd_learner_new(&episodic->learner, device, images, shape, error));
    episodic->trainable.layout = &episodic->learner->layout;
    episodic->predictions = KD_NEW(&episodic->trainable.arena, float, 2 * trial_count);
    KD_CHECK(kd_batch_new(&episodic->next_batch, &episodic->trainable.arena, trial_count, images.row_count, error));
    return kd_batch_new(&episodic->batch, &episodic->trainable.arena, trial_count, images.row_count, error);
}
