/* The command `sae show`. */
#include "commands/inputs.h"

static kd_status run_job(kd_call *call) {
    const kd_input *directory = kd_get_input_option(call->options, "images");
    const kd_images *images;
    kd_call_slot *slot;
    if (!call->output)
        return KD_FAIL(call->error, KD_ERROR_OPTION, "the page is written to a file, so add --output");
    if (!directory && !kd_is_image_input(&call->operands[1]))
        return KD_FAIL(call->error, KD_ERROR_OPTION,
                       "%s holds features, so say where their images are with --images DIR", call->operands[1].name);
    KD_CHECK(kd_check_output(call, ".html"));
    KD_CHECK(
        kd_load_images(&images, call, directory ? (kd_input_list){directory, 1} : kd_get_operands(call, 1), false));
    KD_CHECK(kd_load_encoded(&slot, call));
    KD_CHECK(kd_tasks_show(slot->tasks, images, kd_get_count_option(call->options, "most", 1000),
                           kd_get_count_option(call->options, "top", 8), call->output, call->context, call->error));
    return kd_report_output(call);
}

static const kd_option options[] = {KD_OPTION(TEXT, "output", "PAGE", "the .html file to write"),
                                    KD_OPTION(PATH, "images", "DIR", "the directory with the features' images"),
                                    KD_COUNT_OPTION("top", "images for each task (default 8)"),
                                    KD_COUNT_OPTION("most", "tasks to show, the commonest first (default 1,000)"),
                                    KD_ITEMS_OPTION,
                                    KD_IMAGE_OPTIONS,
                                    KD_ENCODER_PRECISION_OPTION,
                                    {}};

const kd_job kd_sae_show_job = {
    .name = "sae show",
    .operands = "SAE INPUT... -o PAGE",
    .summary = "draw each task's strongest images",
    .description = "Writes one page, with thumbnails, of the images on which each latent is most active.",
    .example = "kindred sae show sae.safetensors photos.npy --images photos/ -o tasks.html",
    .fewest_operands = 2,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .options = options,
    .run = run_job};
