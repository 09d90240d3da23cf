/* The command `odd`. */
#include "commands/inputs.h"

static kd_status report_choice(kd_call *call, const kd_input images[3], const double probabilities[3]) {
    size_t odd_index = 0;
    for (size_t i = 1; i < 3; i++)
        odd_index = probabilities[i] > probabilities[odd_index] ? i : odd_index;
    return kd_call_add_json(call, json_pack("{s:o, s:[ooo], s:[fff]}", "odd", kd_json_from_text(images[odd_index].name),
                                            "images", kd_json_from_text(images[0].name),
                                            kd_json_from_text(images[1].name), kd_json_from_text(images[2].name),
                                            "probabilities", probabilities[0], probabilities[1], probabilities[2]));
}

static kd_status run_job(kd_call *call) {
    const kd_input *features = kd_get_input_option(call->options, "features"), *images = call->operands + 1;
    double temperature = kd_get_number_option(call->options, "temperature", KD_TYPICAL_TEMPERATURE), probabilities[3];
    kd_call_slot *projected;
    size_t rows[3];
    for (size_t i = 0; i < 3 && !features; i++)
        if (!kd_is_image_file(images[i].name))
            return KD_FAIL(call->error, KD_ERROR_INPUT,
                           "%s: there is no such image file; if it is an id, add --features", images[i].name);
    KD_CHECK(kd_load_projected(&projected, call, features ? (kd_input_list){features, 1} : kd_get_operands(call, 1),
                               (kd_feature_request){.keeps_paths_as_ids = true}));
    for (size_t i = 0; i < 3; i++)
        KD_CHECK(kd_features_find(&rows[i], projected->features, images[i].name, call->error));
    KD_CHECK(kd_features_odd(probabilities, projected->features, rows, temperature, call->error));
    return report_choice(call, images, probabilities);
}

static const kd_option options[] = {
    KD_OPTION(FEATURES, "features", "FEATURES", "take A, B and C as ids in this file"),
    KD_NUMBER_OPTION("temperature", "of the softmax (default 0.33, a typical participant's under the default model)"),
    KD_ALLOW_MISMATCH_OPTION,
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    KD_ENCODER_PRECISION_OPTION,
    {}};

const kd_job kd_odd_job = {
    .name = "odd",
    .operands = "MODEL A B C",
    .summary = "pick the odd one out of three images",
    .description = "Gives each image's probability of being chosen as the odd one: a softmax of the cosine similarity\n"
                   "between the other two. MODEL may be `default`.",
    .example = "kindred odd default cat.jpg dog.jpg car.jpg",
    .fewest_operands = 4,
    .most_operands = 4,
    .options = options,
    .run = run_job};
