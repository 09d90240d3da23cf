/* The command `sae encode`. */
#include "commands/inputs.h"

static kd_status run_job(kd_call *call) {
    kd_call_slot *slot;
    KD_CHECK(kd_check_output(call, ".npz"));
    KD_CHECK(kd_load_encoded(&slot, call));
    return kd_write_output(call, slot);
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "TASKS", "the .npz file to write; its ids go to a sidecar file"),
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    KD_ENCODER_PRECISION_OPTION,
    {}};

const kd_job kd_sae_encode_job = {
    .name = "sae encode",
    .operands = "SAE INPUT... -o TASKS",
    .summary = "turn images or features into a matrix of tasks",
    .description = "Writes each image's active latents as a SciPy sparse matrix, for `kindred train --tasks`.\n"
                   "SAE is Kindred's, or Prisma's as a file, a directory or a Hub name.",
    .example = "kindred sae encode sae.safetensors photos.npy -o tasks.npz",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .options = options,
    .run = run_job};
