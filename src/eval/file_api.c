/* The functions of <kindred/eval.h> that take paths and structures of options. Each converts those to the arguments of
 * a descriptor. */
#include "eval/registry.h"

#include <stdio.h>

typedef struct argument_builder {
    kd_arena arena;
    kd_eval_arguments arguments;
    kd_option_value *values;
    size_t value_capacity;
} argument_builder;

static void add_option(argument_builder *builder, bool is_set, kd_option_value value) {
    size_t *count = &builder->arguments.options.value_count;
    if (is_set && kd_reserve(&builder->values, &builder->value_capacity, *count + 1, sizeof value))
        builder->values[(*count)++] = value;
    else
        builder->arena.has_failed |= is_set;
}

/* A count of 0 and NULL text select the default. */
static void add_count(argument_builder *builder, const char *name, size_t count) {
    add_option(builder, count > 0, (kd_option_value){.name = name, .count = count});
}

static void add_text(argument_builder *builder, const char *name, const char *text) {
    add_option(builder, text, (kd_option_value){.name = name, .text = text, .input.name = text});
}

static void add_switch(argument_builder *builder, const char *name, bool is_set) {
    add_option(builder, is_set, (kd_option_value){.name = name});
}

static void add_paths(argument_builder *builder, const char *name, kd_paths paths) {
    for (size_t i = 0; i < paths.count; i++)
        add_text(builder, name, paths.paths[i]);
}

static argument_builder begin_arguments(const kd_eval *eval, kd_paths data) {
    argument_builder builder = {.arguments.eval = *eval};
    kd_input *inputs = KD_NEW(&builder.arena, kd_input, data.count);
    for (size_t i = 0; inputs && i < data.count; i++)
        inputs[i].name = data.paths[i];
    builder.arguments.data = (kd_input_list){inputs, data.count};
    return builder;
}

static void add_scans(argument_builder *builder, const kd_scans *scans) {
    add_paths(builder, "trials", scans->trials);
    add_paths(builder, "voxels", scans->voxels);
    add_paths(builder, "mask", scans->masks);
    add_paths(builder, "roi", scans->rois);
    add_text(builder, "image-column", scans->image_column);
    add_text(builder, "fold-by", scans->fold_column);
    add_count(builder, "folds", scans->folds);
    add_option(builder, true, (kd_option_value){.name = "min-ceiling", .number = scans->min_ceiling});
}

static kd_status run_and_free(kd_result **out, const kd_evaluation *evaluation, argument_builder *builder,
                              const kd_context *context, kd_error *error) {
    builder->arguments.options.table = evaluation->job.options;
    builder->arguments.options.values = builder->values;
    kd_status status = builder->arena.has_failed
                           ? KD_NO_MEMORY(error)
                           : kd_run_evaluation(out, evaluation, &builder->arguments, context, error);
    free(builder->values);
    kd_arena_free(&builder->arena);
    return status;
}

kd_status kd_eval_triplets(kd_result **out, const char *trials, const kd_triplet_options *options, const kd_eval *eval,
                           const kd_context *context, kd_error *error) {
    argument_builder builder = begin_arguments(eval, (kd_paths){&trials, 1});
    add_count(&builder, "folds", options->folds);
    add_text(&builder, "by", options->by);
    add_switch(&builder, "position-biases", options->position_biases);
    return run_and_free(out, &kd_triplets_evaluation, &builder, context, error);
}

kd_status kd_eval_category(kd_result **out, const char *trials, const kd_eval *eval, const kd_context *context,
                           kd_error *error) {
    argument_builder builder = begin_arguments(eval, (kd_paths){&trials, 1});
    return run_and_free(out, &kd_category_evaluation, &builder, context, error);
}

kd_status kd_eval_reward(kd_result **out, const char *trials, const kd_eval *eval, const kd_context *context,
                         kd_error *error) {
    argument_builder builder = begin_arguments(eval, (kd_paths){&trials, 1});
    return run_and_free(out, &kd_reward_evaluation, &builder, context, error);
}

kd_status kd_eval_brain(kd_result **out, const kd_scans *scans, const kd_brain_options *options, const kd_eval *eval,
                        const kd_context *context, kd_error *error) {
    argument_builder builder = begin_arguments(eval, scans->responses);
    add_scans(&builder, scans);
    char alphas[96];
    locale_t previous_locale = kd_push_c_locale();
    snprintf(alphas, sizeof alphas, "%.17g:%.17g:%zu", options->lowest_alpha, options->highest_alpha, options->alphas);
    kd_pop_locale(previous_locale);
    add_text(&builder, "alphas", options->alphas ? alphas : nullptr);
    add_switch(&builder, "exact", options->exact);
    builder.arguments.map_path = options->map;
    return run_and_free(out, &kd_brain_evaluation, &builder, context, error);
}

kd_status kd_eval_rsa(kd_result **out, const kd_scans *scans, const kd_rsa_options *options, const kd_eval *eval,
                      const kd_context *context, kd_error *error) {
    static const char *const distances[] = {"correlation", "cosine", "euclidean"};
    KD_CHECK(kd_check_range("distance", options->distance, KD_CORRELATION_DISTANCE, KD_EUCLIDEAN_DISTANCE, error));
    argument_builder builder = begin_arguments(eval, scans->responses);
    add_text(&builder, "distance", distances[options->distance]);
    if (options->source != KD_READY_RDMS) {
        add_scans(&builder, scans);
        add_text(&builder, "rdms-by", options->source == KD_RDMS_BY_CROSSNOBIS ? "crossnobis" : "correlation");
    }
    return run_and_free(out, &kd_rsa_evaluation, &builder, context, error);
}

kd_status kd_eval_geometry(kd_result **out, const kd_geometry_options *options, const kd_eval *eval,
                           const kd_context *context, kd_error *error) {
    argument_builder builder = begin_arguments(eval, (kd_paths){});
    add_option(&builder, options->reference,
               (kd_option_value){.name = "reference", .input = {.name = "reference", .features = options->reference}});
    add_text(&builder, "labels", options->labels);
    add_count(&builder, "resamples", options->resamples);
    add_switch(&builder, "label-by-folder", options->label_by_folder);
    return run_and_free(out, &kd_geometry_evaluation, &builder, context, error);
}

kd_status kd_eval_icl(kd_result **out, const kd_model *model, const kd_train_data *data, const kd_icl_options *options,
                      const kd_context *context, kd_error *error) {
    argument_builder builder = begin_arguments(&(kd_eval){}, (kd_paths){});
    builder.arguments.model = model;
    builder.arguments.images = data;
    add_count(&builder, "episodes", options->episodes);
    add_count(&builder, "heads", options->heads);
    return run_and_free(out, &kd_icl_evaluation, &builder, context, error);
}

kd_status kd_compare_tables(kd_result **out, kd_paths tables, const kd_eval *eval, const kd_context *context,
                            kd_error *error) {
    argument_builder builder = begin_arguments(eval, tables);
    return run_and_free(out, &kd_compare_evaluation, &builder, context, error);
}
