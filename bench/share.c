/* Prints the compute time of one of RANKS ranks in a step of the paper's recipe, on one thread. The other ranks and
 * the network are excluded: the collectives do nothing.
 *
 * usage: share FEATURES TASKS RANKS */
#include <kindred/kindred.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t skip_minimum(kd_team *communicator, uint64_t value) {
    (void)communicator;
    return value;
}

static void skip_sum(kd_team *communicator, void *values, size_t count, bool doubles) {
    (void)communicator, (void)values, (void)count, (void)doubles;
}

static void skip_broadcast(kd_team *communicator, void *bytes, size_t size, size_t from) {
    (void)communicator, (void)bytes, (void)size, (void)from;
}

int main(int argc, char **argv) {
    kd_team communicator = {
        0, argc == 4 ? strtoul(argv[3], nullptr, 10) : 0, skip_minimum, skip_sum, skip_broadcast, nullptr, KD_OK};
    kd_train_options options = kd_train_defaults(KD_RECIPE_PAPER);
    kd_features *features = nullptr;
    kd_tasks *tasks = nullptr;
    kd_model *model = nullptr;
    kd_train_cost cost;
    kd_error error = {.message = "usage: share FEATURES TASKS RANKS"};
    options.steps = communicator.size < 16 ? 2 : 6;
    options.validation_episodes = 1;
    bool failed = communicator.size == 0 || kd_features_load(&features, argv[1], nullptr, &error) ||
                  kd_tasks_load(&tasks, argv[2], nullptr, &error) ||
                  kd_train(&model, &cost, &(kd_train_data){features, .tasks = tasks}, &options,
                           &(kd_context){.threads = 1, .team = &communicator}, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("%g\n", cost.seconds / (double)options.steps);
    kd_model_free(model);
    kd_tasks_free(tasks);
    kd_features_free(features);
    return failed;
}
