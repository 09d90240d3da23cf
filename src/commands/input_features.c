/* Features from a call's inputs, which may be files of features, matrices in memory, or images to encode. */
#include "commands/inputs.h"
#include "core/feature_doubts.h"
#include "formats/input_objects.h"
#include "formats/portable_path.h"

kd_status kd_open_encoder(kd_encoder **out, kd_call *call, const char *default_name) {
    const char *name = kd_get_text_option(call->options, "encoder");
    name = name ? name : default_name;
    kd_precision precision = (kd_precision)kd_get_choice_option(call->options, "precision", KD_PRECISION_AUTO);
    return kd_encoder_open(out, name ? name : KD_DEFAULT_ENCODER, precision, call->context, call->error);
}

static bool is_target_known(const kd_feature_request *request) {
    return request->target_origin && *request->target_origin->encoder;
}

static kd_tap select_tap(const kd_call *call, const kd_feature_request *request) {
    if (request->pooling == KD_POOL_TASKS && !request->accepts_declaration) /* --pool is then about the main input */
        return (kd_tap){KD_POOL_TASKS, KD_AUTO};
    kd_tap tap = is_target_known(request) ? request->target_origin->tap : (kd_tap){request->pooling, KD_AUTO};
    if (kd_has_option(call->options, "pool"))
        tap.pooling = (kd_pooling)(KD_POOL_CLS + kd_get_choice_option(call->options, "pool", 0));
    tap.layer = kd_get_count_option(call->options, "layer", tap.layer);
    return tap;
}

static bool names_encoder_and_pool(const kd_call *call) {
    return kd_has_option(call->options, "encoder") && kd_has_option(call->options, "pool");
}

/* Sets `*name` to the encoder that the target records, and locates it if it is a directory. */
static kd_status find_target_encoder(const char **name, kd_call *call, const kd_feature_request *request) {
    const char *recorded_name = *name = request->target_origin->encoder;
    if (kd_has_option(call->options, "encoder") || !kd_is_explicit_path(recorded_name))
        return KD_OK;
    *name = kd_find_portable_directory(&call->arena, recorded_name, request->target_name);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    if (*name)
        return KD_OK;
    return KD_FAIL(call->error, KD_ERROR_INPUT,
                   "%s needs the local encoder %s, which was not found. Give its directory with --encoder.",
                   request->target_name, recorded_name);
}

/* The caller frees `*out` whether or not this succeeds. */
static kd_status open_matching_encoder(kd_encoder **out, kd_call *call, const kd_feature_request *request) {
    kd_origin origin;
    size_t width;
    bool is_known = is_target_known(request);
    if (request->target_origin && !is_known && !names_encoder_and_pool(call))
        return KD_FAIL(call->error, KD_ERROR_INPUT,
                       "%s does not say which encoder its features came from. For images, add --encoder and --pool.",
                       request->target_name);
    const char *name = nullptr;
    KD_CHECK(is_known ? find_target_encoder(&name, call, request) : KD_OK);
    kd_status status = kd_open_encoder(out, call, name);
    status = status ? status : kd_encoder_origin(&origin, &width, *out, select_tap(call, request), call->error);
    if (status == KD_OK && is_known)
        status = kd_origin_check(&origin, "the images", request->target_origin, request->target_name, call->error);
    if (status == KD_ERROR_INPUT && name && kd_is_explicit_path(name) && !kd_has_option(call->options, "encoder"))
        kd_error_append(call->error, "\nIf %s is the wrong directory, give the right one with --encoder.", name);
    return status;
}

static kd_status encode_images(kd_features **out, kd_call *call, kd_input_list inputs,
                               const kd_feature_request *request) {
    kd_status status;
    const kd_images *images;
    const char *name = inputs.inputs->name;
    kd_encoder *encoder = nullptr;
    kd_extraction *extraction = nullptr;
    kd_extract_options options = {.taps = (kd_tap[]){select_tap(call, request), {KD_POOL_TASKS, KD_AUTO}},
                                  .tap_count = request->task_features ? 2 : 1,
                                  .plain_pixels = kd_has_option(call->options, "plain-pixels") ||
                                                  (request->target_origin && request->target_origin->plain_pixels),
                                  .skip_bad = kd_has_option(call->options, "skip-bad")};
    KD_TRY(kd_load_images(&images, call, inputs, request->keeps_paths_as_ids));
    if (request->training)
        KD_TRY(kd_train_check_images(request->training, kd_images_count(images), name, call->error));
    KD_TRY(open_matching_encoder(&encoder, call, request));
    KD_TRY(kd_register_checkpoint(&options.checkpoint, call, request->role ? request->role : "images"));
    KD_TRY(kd_extract(&extraction, encoder, images, &options, call->context, call->error));
    KD_TRY(kd_extraction_features(out, extraction, 0, name, call->error));
    if (request->task_features) {
        kd_call_slot *slot;
        KD_TRY(kd_call_add_slot(&slot, call));
        KD_TRY(kd_extraction_features(&slot->features, extraction, 1, name, call->error));
        *request->task_features = slot->features;
    }
done:
    kd_extraction_free(extraction);
    kd_encoder_free(encoder);
    return status;
}

/* Records the origin that --encoder, --pool and --layer give, if any. */
static kd_status declare_origin(kd_features *features, kd_call *call, const kd_feature_request *request,
                                const char *name) {
    kd_status status;
    kd_encoder *encoder = nullptr;
    kd_origin origin;
    size_t width;
    if (!kd_has_option(call->options, "encoder") && !kd_has_option(call->options, "pool") &&
        !kd_has_option(call->options, "layer"))
        return KD_OK;
    if (!names_encoder_and_pool(call))
        return KD_FAIL(call->error, KD_ERROR_OPTION,
                       "%s holds features. To record what made them, give both --encoder and --pool.", name);
    KD_TRY(kd_open_encoder(&encoder, call, nullptr));
    KD_TRY(kd_encoder_origin(&origin, &width, encoder, select_tap(call, request), call->error));
    origin.plain_pixels = kd_has_option(call->options, "plain-pixels");
    if (width != features->width)
        KD_RAISE(call->error, KD_ERROR_INPUT, "%s has width %zu, but %s gives %zu", name, features->width,
                 origin.encoder, width);
    KD_TRY(kd_features_declare(features, &origin, call->error));
done:
    kd_encoder_free(encoder);
    return status;
}

static kd_status report_doubts(const kd_features *features, const kd_call *call, const kd_feature_request *request) {
    kd_report_feature_doubts(features, nullptr, call->context);
    bool may_share_items = request->ignores_items || !kd_finds_tasks_in_input(call);
    return may_share_items
               ? KD_OK
               : kd_report_unused_items(features->ids, features->name, call->items, call->context, call->error);
}

/* Features come first, in their order, and then all the images. */
kd_status kd_load_features(kd_call_slot **out, kd_call *call, kd_input_list inputs, kd_feature_request request) {
    kd_status status;
    kd_features **parts = KD_NEW(&call->arena, kd_features *, inputs.count + 1);
    kd_input *images = KD_NEW(&call->arena, kd_input, inputs.count);
    size_t part_count = 0, image_input_count = 0;
    KD_CHECK(KD_ALLOCATED(parts && images, call->error));
    KD_TRY(kd_load_items(call));
    KD_TRY(kd_call_add_slot(out, call));
    for (const kd_input *input = inputs.inputs; input < inputs.inputs + inputs.count; input++) {
        if (kd_is_image_input(input)) {
            images[image_input_count++] = *input;
            continue;
        }
        KD_TRY(kd_features_read_input(&parts[part_count++], input, request.ignores_items ? nullptr : call->items,
                                      call->error));
        if (!request.is_representation)
            KD_TRY(report_doubts(parts[part_count - 1], call, &request));
        request.training = nullptr;
        request.task_features = nullptr;
        if (!request.target_origin) {
            request.target_origin = &parts[0]->origin;
            request.target_name = input->name;
        }
    }
    if (image_input_count > 0)
        KD_TRY(encode_images(&parts[part_count++], call, (kd_input_list){images, image_input_count}, &request));
    if (part_count > 1) {
        KD_TRY(kd_features_stack(&(*out)->features, (const kd_features *const *)parts, part_count, call->error));
    } else {
        (*out)->features = parts[0];
        part_count = 0;
    }
    if (inputs.count > 0 && image_input_count == 0 && request.accepts_declaration)
        KD_TRY(declare_origin((*out)->features, call, &request, inputs.inputs->name));
done:
    for (size_t i = 0; i < part_count; i++)
        kd_features_free(parts[i]);
    return status;
}

kd_status kd_load_option_features(const kd_features **out, kd_call *call, kd_feature_request request) {
    kd_call_slot *slot;
    kd_input_list inputs = kd_list_option_inputs(call->options, request.role, &call->arena);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    KD_CHECK(kd_load_features(&slot, call, inputs, request));
    *out = slot->features;
    return KD_OK;
}
