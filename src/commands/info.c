/* The command `info`. */
#include "commands/call.h"

static kd_status run_job(kd_call *call) {
    char *description;
    KD_CHECK(kd_describe_file(&description, call->operands->name, call->error));
    return kd_call_add_json_text(call, description);
}

const kd_job kd_info_job = {
    .name = "info",
    .operands = "FILE",
    .summary = "check and describe any file that Kindred reads",
    .description =
        "Reads features, tasks, an SAE, a model, a checkpoint, ids or a table of choices as the other commands\n"
        "would, and says what the file holds.",
    .example = "kindred info model.safetensors",
    .fewest_operands = 1,
    .most_operands = 1,
    .run = run_job,
    .is_blas_free = true};
