/* The command `project`. */
#include "commands/inputs.h"

static kd_status run_job(kd_call *call) {
    kd_call_slot *projected, *rdm;
    KD_CHECK(kd_check_features_output(call));
    KD_CHECK(kd_load_projected(&projected, call, kd_get_operands(call, 1), (kd_feature_request){}));
    if (!kd_has_option(call->options, "rdm"))
        return kd_write_output(call, projected);
    KD_CHECK(kd_call_add_slot(&rdm, call));
    KD_CHECK(kd_features_rdm(&rdm->features, projected->features, call->context, call->error));
    return kd_write_output(call, rdm);
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "OUT", "the .npy, .h5 or .csv file to write"),
    KD_SWITCH_OPTION("rdm", "write the matrix of 1 - cosine similarity instead"),
    KD_SWITCH_OPTION("final-norm", "apply the learner's final norm too, as the paper's code does for multitask"),
    KD_ALLOW_MISMATCH_OPTION,
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    KD_ENCODER_PRECISION_OPTION,
    {}};

const kd_job kd_project_job = {
    .name = "project",
    .operands = "MODEL INPUT... -o OUT",
    .summary = "turn images or features into a model's representation",
    .description =
        "Applies a model's input projection to images, or to features from the encoder that it was trained on.\n"
        "MODEL may be `default`, the bundled one.",
    .example = "kindred project model.safetensors things.npy -o mine.npy",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .options = options,
    .run = run_job};
