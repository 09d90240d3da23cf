/* The command `extract`. */
#include "commands/inputs.h"
#include "core/communicator.h"
#include "core/context.h"
#include "encoders/bitmap.h"
#include "encoders/extraction.h"

typedef struct output_plan {
    size_t tap_count;
    kd_tap taps[KD_MAX_TAPS];
    const char *paths[KD_MAX_TAPS]; /* unset for a call without an output */
} output_plan;

/* Parses POOL or POOL:LAYER, and advances `*cursor` to the comma or the end that must follow. */
static bool parse_tap(kd_tap *tap, const char **cursor) {
    kd_string_view name = {*cursor, strcspn(*cursor, ":,")};
    bool is_known = false;
    for (kd_pooling pooling = KD_POOL_AUTO; pooling <= KD_POOL_TASKS; pooling++)
        if (kd_are_strings_equal(name, kd_view_string(kd_pooling_name(pooling)))) {
            tap->pooling = pooling;
            is_known = true;
        }
    *cursor += name.length;
    size_t digit_count = **cursor == ':' ? strspn(*cursor + 1, "0123456789") : 0;
    if (digit_count > 0 && digit_count < 6) {
        tap->layer = strtoul(*cursor + 1, nullptr, 10);
        *cursor += 1 + digit_count;
    }
    return is_known && (**cursor == ',' || **cursor == '\0');
}

static kd_status parse_taps(output_plan *plan, const kd_call *call) {
    const char *pools = kd_get_text_option(call->options, "pool"), *cursor = pools ? pools : "auto";
    do {
        kd_tap tap = {KD_POOL_AUTO, kd_get_count_option(call->options, "layer", KD_AUTO)};
        if (plan->tap_count == KD_MAX_TAPS || !parse_tap(&tap, &cursor))
            return KD_FAIL(call->error, KD_ERROR_OPTION,
                           "--pool takes up to %d of cls, mean, head, tasks and auto, as in cls,mean,cls:6; not \"%s\"",
                           KD_MAX_TAPS, pools);
        plan->taps[plan->tap_count++] = tap;
    } while (*cursor++ == ',');
    return KD_OK;
}

/* With several taps, each one's name goes before the output's extension. */
static kd_status name_outputs(output_plan *plan, kd_call *call) {
    KD_CHECK(kd_features_check_name(call->output, call->error));
    const char *extension = strrchr(call->output, '.');
    for (size_t i = 0; i < plan->tap_count; i++) {
        char layer[24] = "";
        if (plan->taps[i].layer != KD_AUTO)
            snprintf(layer, sizeof layer, "%zu", plan->taps[i].layer);
        plan->paths[i] = plan->tap_count == 1
                             ? call->output
                             : kd_arena_format(&call->arena, "%.*s.%s%s%s", (int)(extension - call->output),
                                               call->output, kd_pooling_name(plan->taps[i].pooling), layer, extension);
        KD_CHECK(KD_ALLOCATED(plan->paths[i], call->error));
        if (kd_is_root_rank(call->context->team))
            KD_CHECK(kd_check_writable(plan->paths[i], call->error));
    }
    return KD_OK;
}

static kd_status write_outputs(kd_call *call, const kd_extraction *extraction, const output_plan *plan) {
    for (size_t i = 0; call->output && kd_is_root_rank(call->context->team) && i < plan->tap_count; i++)
        KD_CHECK(KD_WRITE(call->context, call->error,
                          kd_extraction_write(extraction, i, plan->paths[i], call->context, call->error)));
    for (size_t i = 0; call->keeps_outputs && i < plan->tap_count; i++) {
        kd_call_slot *slot;
        KD_CHECK(kd_call_add_slot(&slot, call));
        KD_CHECK(kd_extraction_features(&slot->features, extraction, i, call->operands->name, call->error));
        slot->is_output = true;
    }
    json_t *paths = json_array();
    for (size_t i = 0; call->output && i < plan->tap_count; i++)
        paths = kd_json_append(paths, kd_json_from_text(plan->paths[i]));
    KD_CHECK(kd_call_add_json(call, json_pack("{s:o}", "outputs", paths)));
    char *description;
    KD_CHECK(kd_extraction_describe(&description, extraction, call->error));
    return kd_call_add_json_text(call, description);
}

static kd_status run_job(kd_call *call) {
    kd_status status;
    output_plan plan = {};
    const kd_images *images;
    kd_encoder *encoder = nullptr;
    kd_extraction *extraction = nullptr;
    KD_TRY(parse_taps(&plan, call));
    KD_TRY(call->output ? name_outputs(&plan, call) : KD_OK);
    kd_extract_options options = {.taps = plan.taps,
                                  .tap_count = plan.tap_count,
                                  .plain_pixels = kd_has_option(call->options, "plain-pixels"),
                                  .skip_bad = kd_has_option(call->options, "skip-bad"),
                                  .batch = kd_get_count_option(call->options, "batch", 0)};
    KD_TRY(kd_load_images(&images, call, kd_get_operands(call, 0), false));
    KD_TRY(kd_open_encoder(&encoder, call, nullptr));
    KD_TRY(kd_register_checkpoint(&options.checkpoint, call, nullptr));
    KD_TRY(kd_extract(&extraction, encoder, images, &options, call->context, call->error));
    KD_TRY(write_outputs(call, extraction, &plan));
done:
    kd_extraction_free(extraction);
    kd_encoder_free(encoder);
    return status;
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "OUT", "the .npy, .h5 or .csv file to write"),
    KD_OPTION(TEXT, "encoder", "NAME",
              "clip, dinov3, siglip2, mae, a Hub name or a directory (default " KD_DEFAULT_ENCODER ")"),
    KD_OPTION(TEXT, "pool", "POOL[:LAYER],...",
              "cls, mean, head, tasks, or the default auto: mean, or the paper's for a short name"),
    KD_COUNT_OPTION("layer", "read block N, from 0 (default: after the final norm)"),
    KD_PIXEL_OPTIONS,
    KD_ENCODER_PRECISION_OPTION,
    KD_DEVICE_OPTION,
    KD_COUNT_OPTION("batch", "images that a thread takes at a time (default: a few hundred tokens' worth)"),
    KD_SWITCH_OPTION("resume", "resume from OUTPUT.checkpoint, as extraction does even without this"),
    {}};

const kd_job kd_extract_job = {
    .name = "extract",
    .operands = "IMAGES... -o OUT",
    .summary = "turn images into an encoder's features",
    .description = "Runs a vision transformer on image files, and on those anywhere in the given directories.\n"
                   "It reads " KD_IMAGE_FORMAT_NAMES ".\n"
                   "Ids are relative paths. With several pools, one pass writes a file for each, such as OUT.cls.npy.",
    .example = "kindred extract photos/ -o photos.npy --pool cls,mean,cls:6",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .needs_output = true,
    .spreads = true,
    .options = options,
    .run = run_job,
    .is_blas_free = true};
