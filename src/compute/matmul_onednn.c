#include "compute/matmul_onednn.h"

#include "core/memory_limit.h"

#include <assert.h>
#include <dnnl.h>

/* The calls that differ between oneDNN 2 and 3. */

#if DNNL_VERSION_MAJOR >= 3
typedef const_dnnl_memory_desc_t layout;
#define GET_LAYOUT(description) (description)
#define DESCRIBE_STRIDED dnnl_memory_desc_create_with_strides
#define DESCRIBE_TAGGED dnnl_memory_desc_create_with_tag
#define DESTROY_DESCRIPTION(description) dnnl_memory_desc_destroy(description)
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum((post_ops), 1, 0, dnnl_data_type_undef)

static dnnl_status_t describe_product(dnnl_primitive_desc_t *out, dnnl_engine_t engine, layout a, layout b, layout c,
                                      const_dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(out, engine, a, b, nullptr, c, attributes);
}
#else
typedef const dnnl_memory_desc_t *layout;
#define GET_LAYOUT(description) (&(description))
#define DESCRIBE_STRIDED dnnl_memory_desc_init_by_strides
#define DESCRIBE_TAGGED dnnl_memory_desc_init_by_tag
#define DESTROY_DESCRIPTION(description) ((void)0)
#define APPEND_SUM(post_ops) dnnl_post_ops_append_sum((post_ops), 1)

static dnnl_status_t describe_product(dnnl_primitive_desc_t *out, dnnl_engine_t engine, layout a, layout b, layout c,
                                      const_dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t product;
    dnnl_status_t status = dnnl_matmul_desc_init(&product, a, b, nullptr, c);
    return status ? status : dnnl_primitive_desc_create(out, &product, attributes, engine, nullptr);
}
#endif

kd_processor kd_detect_processor(void) {
#ifdef __x86_64__
    /* Each value has the bits of those that it includes. */
    unsigned isa = dnnl_get_effective_cpu_isa();
    return (kd_processor){(isa & dnnl_cpu_isa_avx2) == dnnl_cpu_isa_avx2,
                          (isa & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core,
                          (isa & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16};
#else
    return (kd_processor){};
#endif
}

/* oneDNN compiles a kernel for each combination of shapes, so the most recent ones are cached. */

static constexpr int PLAN_CACHE_SIZE = 128;
static constexpr int TYPICAL_ROW_COUNT = 1024;

typedef struct argument {
    kd_matrix matrix;
    bool transposed;
    dnnl_memory_t packed; /* supplies the layout, which the dimensions and the type determine */
} argument;

/* A compiled primitive. A product has the arguments (out, a, b), and a reorder has only the first two. */
typedef struct primitive_plan {
    argument arguments[3];
    int argument_count;
    bool accumulate;
    dnnl_memory_t memory[3];
    dnnl_primitive_t primitive;
} primitive_plan;

typedef struct onednn_state {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_post_ops_t sum;
    dnnl_primitive_attr_t accumulate_attributes;
    primitive_plan plans[PLAN_CACHE_SIZE];
    size_t compiled_count;
    dnnl_memory_t *packed;
    size_t packed_count, packed_capacity;
} onednn_state;

static bool record_failure(kd_device *device, dnnl_status_t status) {
    if (status == dnnl_out_of_memory)
        kd_device_fail(device, KD_ERROR_MEMORY, "out of memory in a matrix product");
    else if (status != dnnl_success)
        kd_device_fail(device, KD_ERROR_SYSTEM, "oneDNN could not run a matrix product");
    return status != dnnl_success;
}

static dnnl_data_type_t get_onednn_type(kd_type type) {
    static const dnnl_data_type_t types[] = {
        [KD_F32] = dnnl_f32, [KD_BF16] = dnnl_bf16, [KD_WORD] = dnnl_s32, [KD_INT8] = dnnl_s8, [KD_BYTE] = dnnl_u8};
    return types[type];
}

static layout get_memory_layout(dnnl_memory_t memory) {
    layout description = nullptr;
    dnnl_memory_get_memory_desc(memory, &description);
    return description;
}

static dnnl_status_t wrap_argument(dnnl_memory_t *out, dnnl_engine_t engine, argument source) {
    if (source.packed)
        return dnnl_memory_create(out, get_memory_layout(source.packed), engine, DNNL_MEMORY_NONE);
    dnnl_dims_t dimensions = {}, strides = {1, 1};
    dimensions[source.transposed] = (dnnl_dim_t)source.matrix.row_count;
    dimensions[!source.transposed] = (dnnl_dim_t)source.matrix.column_count;
    strides[source.transposed] = (dnnl_dim_t)source.matrix.stride;
    dnnl_memory_desc_t description;
    dnnl_status_t status = DESCRIBE_STRIDED(&description, 2, dimensions, get_onednn_type(source.matrix.type), strides);
    if (status)
        return status;
    status = dnnl_memory_create(out, GET_LAYOUT(description), engine, DNNL_MEMORY_NONE);
    DESTROY_DESCRIPTION(description);
    return status;
}

static void destroy_plan(primitive_plan *plan) {
    dnnl_primitive_destroy(plan->primitive);
    for (int i = 0; i < plan->argument_count; i++)
        dnnl_memory_destroy(plan->memory[i]);
    *plan = (primitive_plan){};
}

static dnnl_status_t compile_plan(primitive_plan *plan, const onednn_state *state) {
    dnnl_status_t status = kd_has_headroom(0) ? dnnl_success : dnnl_out_of_memory;
    for (int i = 0; i < plan->argument_count && !status; i++)
        status = wrap_argument(&plan->memory[i], state->engine, plan->arguments[i]);
    if (status)
        return status;
    dnnl_primitive_desc_t description = nullptr;
    layout out = get_memory_layout(plan->memory[0]), a = get_memory_layout(plan->memory[1]);
    const_dnnl_primitive_attr_t attributes = plan->accumulate ? state->accumulate_attributes : nullptr;
    if (plan->argument_count == 2)
        status = dnnl_reorder_primitive_desc_create(&description, a, state->engine, out, state->engine, nullptr);
    else
        status = describe_product(&description, state->engine, a, get_memory_layout(plan->memory[2]), out, attributes);
    if (!status)
        status = dnnl_primitive_create(&plan->primitive, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

static bool have_same_shapes(const primitive_plan *plan, const primitive_plan *other) {
    bool is_same = plan->argument_count == other->argument_count && plan->accumulate == other->accumulate;
    for (int i = 0; is_same && i < plan->argument_count; i++) {
        const argument *left = &plan->arguments[i], *right = &other->arguments[i];
        is_same = !left->packed == !right->packed && left->transposed == right->transposed &&
                  left->matrix.row_count == right->matrix.row_count &&
                  left->matrix.column_count == right->matrix.column_count &&
                  left->matrix.stride == right->matrix.stride && left->matrix.type == right->matrix.type;
    }
    return is_same;
}

static void execute_plan(kd_device *device, primitive_plan request) {
    static const int roles[] = {DNNL_ARG_DST, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS};
    onednn_state *state = device->backend_state;
    primitive_plan *plan = state->plans;
    while (plan < state->plans + PLAN_CACHE_SIZE && !have_same_shapes(plan, &request))
        plan++;
    if (plan == state->plans + PLAN_CACHE_SIZE) {
        plan = &state->plans[state->compiled_count++ % PLAN_CACHE_SIZE];
        destroy_plan(plan);
        *plan = request;
        if (record_failure(device, compile_plan(plan, state))) {
            destroy_plan(plan);
            return;
        }
    }
    dnnl_exec_arg_t arguments[3];
    for (int i = 0; i < plan->argument_count; i++) {
        const argument *source = &request.arguments[i];
        arguments[i] = (dnnl_exec_arg_t){roles[i], plan->memory[i]};
        if (record_failure(device, dnnl_memory_set_data_handle(plan->memory[i], source->matrix.data)))
            return;
    }
    if (!record_failure(device,
                        dnnl_primitive_execute(plan->primitive, state->stream, plan->argument_count, arguments)))
        record_failure(device, dnnl_stream_wait(state->stream));
}

/* Queries oneDNN's preferred layout for `weights`, and allocates weights->packed in it. */
static void allocate_packed_weights(kd_device *device, kd_weights *weights) {
    onednn_state *state = device->backend_state;
    dnnl_dim_t inputs = (dnnl_dim_t)weights->input_count, outputs = (dnnl_dim_t)weights->output_count;
    bool is_int8 = weights->type == KD_INT8;
    dnnl_data_type_t type = get_onednn_type(weights->type);
    dnnl_memory_desc_t x = {}, any_layout = {}, out = {};
    dnnl_primitive_desc_t description = nullptr;
    if (!kd_reserve(&state->packed, &state->packed_capacity, state->packed_count + 1, sizeof(dnnl_memory_t)))
        record_failure(device, dnnl_out_of_memory);
    else if (!record_failure(device, DESCRIBE_TAGGED(&x, 2, (dnnl_dims_t){TYPICAL_ROW_COUNT, inputs},
                                                     is_int8 ? dnnl_u8 : type, dnnl_ab)) &&
             !record_failure(
                 device, DESCRIBE_TAGGED(&any_layout, 2, (dnnl_dims_t){inputs, outputs}, type, dnnl_format_tag_any)) &&
             !record_failure(device, DESCRIBE_TAGGED(&out, 2, (dnnl_dims_t){TYPICAL_ROW_COUNT, outputs},
                                                     is_int8 ? dnnl_s32 : dnnl_f32, dnnl_ab)) &&
             !record_failure(device, describe_product(&description, state->engine, GET_LAYOUT(x),
                                                      GET_LAYOUT(any_layout), GET_LAYOUT(out), nullptr))) {
        layout preferred_layout = dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0);
        void *data = device->ops.allocate(device, dnnl_memory_desc_get_size(preferred_layout));
        if (data && !record_failure(device, dnnl_memory_create(&state->packed[state->packed_count], preferred_layout,
                                                               state->engine, data)))
            weights->packed = state->packed[state->packed_count++];
    }
    dnnl_primitive_desc_destroy(description);
    DESTROY_DESCRIPTION(x);
    DESTROY_DESCRIPTION(any_layout);
    DESTROY_DESCRIPTION(out);
}

static argument make_weights_argument(const kd_weights *weights) {
    argument source = {.matrix = {nullptr, weights->input_count, weights->output_count, 0, weights->type},
                       .packed = weights->packed};
    dnnl_memory_get_data_handle(source.packed, &source.matrix.data);
    return source;
}

void kd_onednn_pack_weights(kd_device *device, kd_weights *weights, kd_matrix values, bool transposed) {
    if (!weights->packed)
        allocate_packed_weights(device, weights);
    if (weights->packed)
        execute_plan(device, (primitive_plan){.arguments = {make_weights_argument(weights),
                                                            {.matrix = values, .transposed = !transposed}},
                                              .argument_count = 2});
}

void kd_onednn_apply_linear(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate) {

    execute_plan(device, (primitive_plan){.arguments = {{.matrix = out}, {.matrix = x}, make_weights_argument(weights)},
                                          .argument_count = 3,
                                          .accumulate = accumulate});
}

static void add_outer_product(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b) {
    assert(a.type == b.type && a.row_count == b.row_count);
    assert(out.row_count == a.column_count && out.column_count == b.column_count);
    execute_plan(device,
                 (primitive_plan){.arguments = {{.matrix = out}, {.matrix = a, .transposed = true}, {.matrix = b}},
                                  .argument_count = 3,
                                  .accumulate = true});
    device->flop += 2 * (double)out.row_count * (double)out.column_count * (double)a.row_count;
}

static void close_onednn(kd_device *device) {
    onednn_state *state = device->backend_state;
    for (size_t i = 0; i < PLAN_CACHE_SIZE; i++)
        destroy_plan(&state->plans[i]);
    for (size_t i = 0; i < state->packed_count; i++)
        dnnl_memory_destroy(state->packed[i]);
    free(state->packed);
    dnnl_primitive_attr_destroy(state->accumulate_attributes);
    dnnl_post_ops_destroy(state->sum);
    if (state->stream)
        dnnl_stream_destroy(state->stream);
    if (state->engine)
        dnnl_engine_destroy(state->engine);
}

void kd_install_matmul(kd_device *device) {
    onednn_state *state = device->backend_state = device->ops.allocate(device, sizeof *state);
    if (!state)
        return;

    device->ops.add_outer_product = add_outer_product;
    device->ops.close = close_onednn;
    if (!record_failure(device, dnnl_engine_create(&state->engine, dnnl_cpu, 0)) &&
        !record_failure(device, dnnl_stream_create(&state->stream, state->engine, dnnl_stream_default_flags)) &&
        !record_failure(device, dnnl_post_ops_create(&state->sum)) && !record_failure(device, APPEND_SUM(state->sum)) &&
        !record_failure(device, dnnl_primitive_attr_create(&state->accumulate_attributes)))
        record_failure(device, dnnl_primitive_attr_set_post_ops(state->accumulate_attributes, state->sum));
}
