/* Builds a ViT from the tensors of a checkpoint. */
#include "core/context.h"
#include "encoders/vit/network.h"

#define PATCH_LAYER                                                                                                    \
    "patch_embed.proj|embeddings.patch_embeddings.projection|embeddings.patch_embeddings|embeddings.patch_embedding|"  \
    "conv1"
#define POSITIONS "pos_embed|embeddings.position_embeddings|embeddings.position_embedding.weight|positional_embedding"
#define REGISTERS "reg_token|embeddings.register_tokens"

static constexpr int MAX_BLOCK_COUNT = 256;

typedef struct vit_loader {
    kd_vit *vit;
    kd_device *device;
    kd_vit_weights weights;
    kd_arena scratch;
    kd_type type; /* of the blocks' weights */
} vit_loader;

static kd_matrix upload_matrix(vit_loader *loader, const float *values, size_t row_count, size_t column_count) {
    kd_matrix matrix = kd_device_allocate_matrix(loader->device, row_count, column_count, KD_F32);
    KD_RUN(loader->device, upload, matrix, values);
    return matrix;
}

static bool check_output_count(vit_loader *loader, kd_dense layer, size_t output_count, const char *layer_name) {
    if (layer.output_count != output_count)
        kd_weights_fail(&loader->weights, "%s%s has %zu outputs, where the rest of the model needs %zu",
                        loader->weights.scope, layer_name, layer.output_count, output_count);
    return loader->weights.status == KD_OK;
}

static void add_to_fingerprint(vit_loader *loader, const float *values, size_t value_count) {
    loader->vit->fingerprint = kd_derive_key(
        loader->vit->fingerprint, kd_hash_string((kd_string_view){(const char *)values, value_count * sizeof *values}));
}

static kd_affine load_norm(vit_loader *loader, const char *names, bool is_required) {
    kd_dense norm = KD_READ_LAYER(&loader->scratch, &loader->weights, 1, is_required, names);
    if (!norm.output_count || !check_output_count(loader, norm, loader->vit->config.width, "a norm"))
        return (kd_affine){};
    add_to_fingerprint(loader, norm.weight, norm.output_count);
    return (kd_affine){upload_matrix(loader, norm.weight, 1, norm.output_count),
                       upload_matrix(loader, norm.bias, 1, norm.output_count)};
}

/* Quantises each row in place, with a step size for each row. Returns the scales: [2, output_count] of
 * apply_linear_int8. */
static float *quantise_weights(kd_arena *arena, kd_dense layer) {
    float *scales = KD_NEW(arena, float, 2 * layer.output_count);
    for (size_t output = 0; scales && output < layer.output_count; output++) {
        float *row = layer.weight + output * layer.input_count, max_magnitude = 1e-30F, sum = 0;
#pragma omp simd reduction(max : max_magnitude)
        for (size_t c = 0; c < layer.input_count; c++)
            max_magnitude = fabsf(row[c]) > max_magnitude ? fabsf(row[c]) : max_magnitude;
#pragma omp simd reduction(+ : sum)
        for (size_t c = 0; c < layer.input_count; c++)
            sum += row[c] = (float)(int)(row[c] * (KD_INT8_STEPS / max_magnitude) + copysignf(0.5F, row[c]));
        scales[output] = max_magnitude / KD_INT8_STEPS;
        scales[layer.output_count + output] = sum;
    }
    return scales;
}

/* Uploads `dense` with weights of `type`. `scale` names an optional layer scale to fold into it, or is nullptr. */
static kd_vit_layer upload_layer(vit_loader *loader, kd_dense dense, const char *scale, kd_type type) {
    kd_vit_layer layer = {
        .weights = {.output_count = dense.output_count, .input_count = dense.input_count, .type = type}};
    float *factors = KD_NEW(&loader->scratch, float, dense.output_count);
    if (scale && kd_weights_read(factors, dense.output_count, &loader->weights, scale, "", false))
        for (size_t output = 0; output < dense.output_count; output++) {
            dense.bias[output] *= factors[output];
            for (size_t c = 0; c < dense.input_count; c++)
                dense.weight[output * dense.input_count + c] *= factors[output];
        }
    if (loader->weights.status)
        return layer;
    add_to_fingerprint(loader, dense.weight, dense.input_count);
    add_to_fingerprint(loader, dense.weight + (dense.output_count - 1) * dense.input_count, dense.input_count);
    const float *scales = type == KD_INT8 ? quantise_weights(&loader->scratch, dense) : nullptr;
    if (scales)
        layer.scales = upload_matrix(loader, scales, 2, dense.output_count);
    layer.bias = upload_matrix(loader, dense.bias, 1, dense.output_count);
    KD_RUN(loader->device, pack_host_weights, &layer.weights, dense.weight);
    return layer;
}

static kd_dense read_qkv(vit_loader *loader, size_t width) {
    kd_dense qkv = KD_READ_LAYER(&loader->scratch, &loader->weights, width, false, "attn.qkv|attn.in_proj_");
    if (!qkv.output_count)
        qkv = KD_READ_LAYER(&loader->scratch, &loader->weights, width, true,
                            "attention.attention.query|attention.q_proj|self_attn.q_proj",
                            "attention.attention.key|attention.k_proj|self_attn.k_proj",
                            "attention.attention.value|attention.v_proj|self_attn.v_proj");
    if (check_output_count(loader, qkv, 3 * width, "qkv")) {
        kd_weights_read(qkv.bias, width, &loader->weights, "attn.q_bias", "", false);
        kd_weights_read(qkv.bias + 2 * width, width, &loader->weights, "attn.v_bias", "", false);
    }
    return qkv;
}

/* In a gated MLP, the first layer has twice as many outputs as the second has inputs. */
static void load_mlp(kd_vit_block *block, vit_loader *loader, size_t width) {
    const char *down_names = "mlp.fc2|output.dense|mlp.c_proj|mlp.weights_out|mlp.down_proj";
    kd_dense up = KD_READ_LAYER(&loader->scratch, &loader->weights, width, false, "mlp.fc1_g|mlp.gate_proj",
                                "mlp.fc1_x|mlp.up_proj");
    if (!up.output_count)
        up = KD_READ_LAYER(&loader->scratch, &loader->weights, width, true,
                           "mlp.fc1|intermediate.dense|mlp.c_fc|mlp.weights_in|mlp.up_proj");
    const kd_array *stored = kd_weights_find(&loader->weights, down_names, ".weight");
    bool is_gated = stored && 2 * stored->shape.dimensions[1] == up.output_count;
    kd_dense down = KD_READ_LAYER(&loader->scratch, &loader->weights, is_gated ? up.output_count / 2 : up.output_count,
                                  true, down_names);
    check_output_count(loader, down, width, "mlp");
    block->up = upload_layer(loader, up, nullptr, loader->type);
    block->down = upload_layer(loader, down, "ls2.gamma|gamma_2|layer_scale2.lambda1|ls_2.gamma", loader->type);
    const kd_vit_block *first = loader->vit->blocks;
    if (up.output_count != first->up.weights.output_count || down.input_count != first->down.weights.input_count)
        kd_weights_fail(&loader->weights, "%smlp is not as wide as the first block's", loader->weights.scope);
}

static void load_block(kd_vit_block *block, vit_loader *loader) {
    size_t width = loader->vit->config.width;
    block->attention_norm = load_norm(loader, "norm1|layernorm_before|layer_norm1|ln_1", true);
    block->mlp_norm = load_norm(loader, "norm2|layernorm_after|layer_norm2|ln_2", true);
    block->qkv = upload_layer(loader, read_qkv(loader, width), nullptr, loader->type);
    kd_dense attention_output =
        KD_READ_LAYER(&loader->scratch, &loader->weights, width, true,
                      "attn.proj|attention.output.dense|attention.o_proj|self_attn.out_proj|attn.out_proj");
    check_output_count(loader, attention_output, width, "attention");
    block->attention_output =
        upload_layer(loader, attention_output, "ls1.gamma|gamma_1|layer_scale1.lambda1|ls_1.gamma", loader->type);
    load_mlp(block, loader, width);
}

static void read_values(float *out, const void *source, size_t first, size_t value_count) {
    memcpy(out, (const float *)source + first, value_count * sizeof *out);
}

/* Adds the position embeddings to `start`. They cover the patches, optionally preceded by the class token or the
 * whole prefix. */
static void add_positions(float *start, vit_loader *loader, size_t grid_size) {
    const kd_vit *vit = loader->vit;
    const kd_array *stored = kd_weights_find(&loader->weights, POSITIONS, "");
    size_t width = vit->config.width, row_count = stored ? kd_shape_count_elements(stored->shape) / width : 0,
           patch_count = grid_size * grid_size;
    float *table = KD_NEW(&loader->scratch, float, kd_max(row_count, patch_count + 1) * width);
    if (!kd_weights_read(table, row_count * width, &loader->weights, POSITIONS, "", vit->config.rotary_base == 0))
        return;
    size_t stored_grid_size = (size_t)sqrt((double)row_count - 1);
    if (vit->config.interpolates && stored_grid_size > 0 && stored_grid_size * stored_grid_size + 1 == row_count &&
        stored_grid_size != grid_size) {
        kd_crop_range range = {grid_size, 0, grid_size}; /* in place: all of the table is read before any is written */
        loader->weights.status = kd_grid_resize(
            table + width, &(kd_grid){stored_grid_size, stored_grid_size, width, read_values, table + width}, range,
            range, vit->config.position_filter, loader->weights.error);
        row_count = patch_count + 1;
    }
    if (row_count != patch_count && row_count != patch_count + vit->has_class_token && row_count != vit->token_count) {
        kd_weights_fail(&loader->weights, "its %zu positions do not fit an image size of %zu in patches of %zu",
                        row_count, vit->config.preprocessing.crop_size, vit->config.patch_size);
        return;
    }
    for (size_t row = 0, leading_count = row_count - patch_count; row < row_count; row++)
        for (size_t c = 0; c < width; c++)
            start[(row < leading_count ? row : vit->prefix_count + row - leading_count) * width + c] +=
                table[row * width + c];
}

/* Computes DINOv3's rotary angles. Half of a head's angles depend on the patch's row and half on its column, both
 * scaled to [-1, 1]. */
static void compute_rotary_angles(vit_loader *loader, size_t grid_size) {
    kd_vit *vit = loader->vit;
    size_t half_width = vit->config.width / vit->config.head_count / 2, period_count = half_width / 2;
    float *cosines = KD_NEW(&loader->scratch, float, vit->token_count *half_width),
          *sines = KD_NEW(&loader->scratch, float, vit->token_count *half_width);
    if (period_count == 0 || 4 * period_count * vit->config.head_count != vit->config.width)
        kd_weights_fail(&loader->weights, "rotary positions need heads whose width is a multiple of 4");
    if (!sines || loader->weights.status || period_count == 0)
        return;
    for (size_t i = 0; i < vit->token_count * half_width; i++) {
        size_t patch = i / half_width - vit->prefix_count,
               coordinate = i % half_width < period_count ? patch / grid_size : patch % grid_size;
        double period = pow(vit->config.rotary_base, (double)(i % period_count) / (double)period_count);
        double angle = i / half_width < vit->prefix_count
                           ? 0
                           : 2 * M_PI * ((2 * (double)coordinate + 1) / (double)grid_size - 1) / period;
        cosines[i] = (float)cos(angle);
        sines[i] = (float)sin(angle);
    }
    vit->attention.cosines = upload_matrix(loader, cosines, vit->token_count, half_width);
    vit->attention.sines = upload_matrix(loader, sines, vit->token_count, half_width);
}

/* Sets `*setting` to the value `actual` of the weights, and fails if the config specified a different one. */
static void reconcile_setting(vit_loader *loader, size_t *setting, size_t actual, const char *name) {
    if (*setting && *setting != actual)
        kd_weights_fail(&loader->weights, "the config gives a %s of %zu, but the weights have %zu", name, *setting,
                        actual);
    *setting = actual;
}

static void load_embedding(vit_loader *loader) {
    constexpr int MAX_TOKEN_COUNT = 1 << 14;
    const char *class_token_names = "cls_token|embeddings.cls_token|embeddings.class_embedding|class_embedding";
    kd_vit *vit = loader->vit;
    kd_vit_config *config = &vit->config;
    const kd_array *kernel = kd_weights_find(&loader->weights, PATCH_LAYER, ".weight"),
                   *registers = kd_weights_find(&loader->weights, REGISTERS, "");
    size_t patch = kernel ? kernel->shape.dimensions[2] : 0;
    kd_dense layer =
        KD_READ_LAYER(&loader->scratch, &loader->weights, kd_multiply_saturating(3 * patch, patch), true, PATCH_LAYER);
    reconcile_setting(loader, &config->width, layer.output_count, "width");
    reconcile_setting(loader, &config->patch_size, patch, "patch size");
    size_t width = config->width, grid_size = patch ? config->preprocessing.crop_size / patch : 0;
    vit->has_class_token = kd_weights_find(&loader->weights, class_token_names, "");
    vit->prefix_count =
        vit->has_class_token + (registers && width ? kd_shape_count_elements(registers->shape) / width : 0);
    vit->token_count = vit->prefix_count + grid_size * grid_size;
    if (grid_size == 0 || vit->token_count > MAX_TOKEN_COUNT || config->head_count == 0 ||
        width % config->head_count != 0)
        kd_weights_fail(
            &loader->weights,
            "expected 1 to %d tokens and a width divisible by the head count; got %zu patches, width %zu and %zu heads",
            MAX_TOKEN_COUNT, grid_size * grid_size, width, config->head_count);
    float *start = loader->weights.status ? nullptr : KD_NEW(&loader->scratch, float, vit->token_count *width);
    kd_weights_read(start, width, &loader->weights, class_token_names, "", false);
    if (!start || grid_size == 0)
        return;
    kd_weights_read(start + vit->has_class_token * width, (vit->prefix_count - vit->has_class_token) * width,
                    &loader->weights, REGISTERS, "", false);
    for (size_t t = vit->prefix_count; t < vit->token_count; t++)
        memcpy(start + t * width, layer.bias, width * sizeof *start);
    add_positions(start, loader, grid_size);
    vit->attention = (kd_image_attention){.token_count = vit->token_count, .head_count = config->head_count};
    if (config->rotary_base > 0)
        compute_rotary_angles(loader, grid_size);
    vit->initial_stream = upload_matrix(loader, start, vit->token_count, width);
    vit->zeros = kd_device_allocate_matrix(loader->device, 1, width, KD_F32);
    vit->embedding = upload_layer(loader, layer, nullptr, KD_F32);
    vit->first_norm = load_norm(loader, "norm_pre|pre_layrnorm|ln_pre", false);
}

/* Frees the scratch memory of one loading step, and returns the step's status. */
static kd_status finish_step(vit_loader *loader, kd_error *error) {
    kd_status status = loader->weights.status ? loader->weights.status : KD_ARENA_STATUS(&loader->scratch, error);
    kd_arena_free(&loader->scratch);
    return status ? status : kd_device_get_status(loader->device, error);
}

kd_status kd_vit_open(kd_vit *vit, kd_source *source, const kd_vit_config *config, kd_precision precision,
                      const kd_context *context, kd_error *error) {
    kd_status status;
    vit_loader loader_state = {.vit = vit};
    *vit = (kd_vit){.config = *config};
    vit->blocks = KD_NEW(&vit->arena, kd_vit_block, MAX_BLOCK_COUNT);
    KD_TRY(KD_ALLOCATED(vit->blocks, error));
    if (precision == KD_PRECISION_INT8 && context->device == KD_DEVICE_CUDA)
        KD_RAISE(error, KD_ERROR_OPTION, "--precision int8 is for --device cpu");
    KD_TRY(kd_weights_open(&loader_state.weights, source, config, error));
    KD_TRY(kd_device_open_for_context(&vit->device, context, kd_select_compute_dtype(precision, context), error));
    loader_state.device = vit->device;
    loader_state.type = precision == KD_PRECISION_INT8 ? KD_INT8 : loader_state.device->compute_dtype;
    load_embedding(&loader_state);
    KD_TRY(finish_step(&loader_state, error));
    size_t depth = 0;
    for (; kd_weights_enter_block(&loader_state.weights, depth) && depth < MAX_BLOCK_COUNT; depth++) {
        KD_TRY(kd_report_progress(context, (kd_progress){"loading the encoder", "blocks", 0, 1}, error));
        load_block(&vit->blocks[depth], &loader_state);
        KD_TRY(finish_step(&loader_state, error));
    }
    reconcile_setting(&loader_state, &vit->config.depth, depth, "depth");
    if (depth == 0)
        kd_weights_fail(&loader_state.weights, "the weights have no blocks under any known tensor name");
    kd_head_load(&vit->head, &vit->arena, &loader_state.weights, &vit->config);
    vit->final_norm =
        load_norm(&loader_state, "norm|layernorm|post_layernorm|ln_post", !vit->head.last_norm.output_count);
    KD_TRY(finish_step(&loader_state, error));
    KD_TRY(KD_ARENA_STATUS(&vit->arena, error));
    KD_TRY(kd_weights_finish(&loader_state.weights));
done:
    kd_weights_close(&loader_state.weights);
    return status;
}

void kd_vit_close(kd_vit *vit) {
    kd_device_close(vit->device);
    kd_arena_free(&vit->arena);
}
