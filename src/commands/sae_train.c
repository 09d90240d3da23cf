/* The command `sae train`. */
#include "commands/inputs.h"
#include "commands/sae_options.h"
#include "tasks/sae.h"
#include "tasks/screening.h"

static kd_status check_options(kd_call *call) {
    kd_sae_options options = kd_parse_sae_options(call->options);
    return kd_sae_resolve(&options, &(kd_features){.row_count = KD_MAX_ROWS, .width = 2}, call->error);
}

static kd_status run_job(kd_call *call) {
    kd_sae_options options = kd_parse_sae_options(call->options);
    kd_checkpoint_options checkpoints;
    kd_call_slot *source, *screened, *trained;
    KD_CHECK(kd_check_output(call, ".safetensors"));
    KD_CHECK(kd_begin_checkpoints(&checkpoints, call));
    KD_CHECK(kd_load_features(&source, call, kd_get_operands(call, 0),
                              (kd_feature_request){.pooling = KD_POOL_TASKS, .accepts_declaration = true}));
    KD_CHECK(kd_call_add_slot(&screened, call));
    if (!kd_has_option(call->options, "keep-all-rows"))
        KD_CHECK(kd_screen_features(&screened->features, source->features, call->context, call->error));
    const kd_features *features = screened->features ? screened->features : source->features;
    KD_CHECK(kd_call_add_slot(&trained, call));
    KD_CHECK(kd_sae_train(&trained->sae, features, &options, &checkpoints, call->context, call->error));
    return kd_write_output(call, trained);
}

static const kd_option options[] = {KD_OPTION(TEXT, "output", "SAE", "the .safetensors file to write"),
                                    KD_LATENTS_OPTION,
                                    KD_ACTIVE_OPTION,
                                    KD_EPOCHS_OPTION,
                                    KD_KEEP_ALL_ROWS_OPTION,
                                    KD_IMAGE_OPTIONS,
                                    KD_PRECISION_OPTION,
                                    KD_RESUME_OPTION,
                                    KD_CHECKPOINT_OPTION,
                                    {}};

const kd_job kd_sae_train_job = {
    .name = "sae train",
    .operands = "INPUT... -o SAE",
    .summary = "train a sparse autoencoder, whose latents are tasks",
    .description =
        "Trains a top-k sparse autoencoder on features, or on images' class tokens. Several inputs are stacked.",
    .example = "kindred sae train photos.npy -o sae.safetensors --latents 1024 --active 16",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .options = options,
    .check = check_options,
    .run = run_job};
