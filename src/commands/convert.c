/* The command `convert`. */
#include "commands/inputs.h"
#include "core/features.h"

static kd_status convert_tasks(kd_call *call) {
    const kd_tasks *tasks;
    if (call->operand_count > 1)
        return KD_FAIL(call->error, KD_ERROR_OPTION, "%s: an .npz output takes one file of tasks", call->output);
    KD_CHECK(kd_check_output(call, nullptr));
    KD_CHECK(kd_load_tasks(&tasks, call, call->operands));
    return kd_write_output(call, &(kd_call_slot){.tasks = (kd_tasks *)tasks});
}

static kd_status run_job(kd_call *call) {
    if (call->output && kd_ends_with(call->output, ".npz"))
        return convert_tasks(call);
    kd_call_slot *slot;
    KD_CHECK(kd_check_features_output(call));
    KD_CHECK(
        kd_load_features(&slot, call, kd_get_operands(call, 0), (kd_feature_request){.accepts_declaration = true}));
    const kd_features *features = slot->features;
    if (call->keeps_outputs && features->is_borrowed) { /* an output must not depend on the caller's memory */
        KD_CHECK(kd_call_add_slot(&slot, call));
        KD_CHECK(kd_features_stack(&slot->features, &features, 1, call->error));
    }
    return kd_write_output(call, slot);
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "OUT", "the .npy, .h5 or .csv file to write, or for tasks the .npz"),
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    {}};

const kd_job kd_convert_job = {.name = "convert",
                               .operands = "FEATURES... -o OUT",
                               .summary = "write features or tasks in another format",
                               .description = "Reads features in any format, stacks them, and writes them with their "
                                              "ids. --encoder and --pool record what\nmade them.",
                               .example = "kindred convert features.mat --items names.txt -o features.npy",
                               .fewest_operands = 1,
                               .most_operands = SIZE_MAX,
                               .needs_output = true,
                               .options = options,
                               .run = run_job,
                               .is_blas_free = true};
