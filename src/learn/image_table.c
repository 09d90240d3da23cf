#include "learn/image_table.h"

#include <assert.h>

/* The slot count is rounded up, so that the products have few distinct shapes. The padding slots get no gradient. */
static constexpr int SLOT_MULTIPLE = 64;
static constexpr int BLOCK_ELEMENT_COUNT = 4 << 20;

static kd_slots allocate_slots(kd_device *device, size_t slot_count, size_t width, size_t projected_width,
                               kd_type type) {
    return (kd_slots){kd_device_allocate_matrix(device, slot_count, width, type),
                      kd_device_allocate_matrix(device, slot_count, projected_width, type)};
}

void kd_image_table_new(kd_image_table *table, kd_device *device, kd_matrix images, size_t width,
                        size_t projected_width, size_t max_slot_count) {
    size_t slot_count = kd_round_up(max_slot_count, SLOT_MULTIPLE), input_count = images.column_count;
    size_t block_size =
        kd_min(slot_count,
               kd_round_up(device->batch_multiplier * BLOCK_ELEMENT_COUNT / (width + projected_width + input_count) + 1,
                           SLOT_MULTIPLE));
    *table = (kd_image_table){
        .device = device,
        .images = images,
        .embed = {.output_count = width, .input_count = input_count, .type = device->compute_dtype},
        .project = {.output_count = projected_width, .input_count = width, .type = device->compute_dtype},
        .project_back = {.output_count = width, .input_count = projected_width, .type = device->compute_dtype},
        .embed_f32 = {.output_count = width, .input_count = input_count, .type = KD_F32}};
    table->values = allocate_slots(device, slot_count, width, projected_width, device->compute_dtype);
    table->gradients = allocate_slots(device, slot_count, width, projected_width, KD_F32);
    table->rows = kd_device_allocate_matrix(device, slot_count, 1, KD_WORD);
    table->gathered = kd_device_allocate_matrix(device, block_size, input_count, device->compute_dtype);
    table->conversion_buffer = kd_device_allocate_conversion_buffer(device, block_size, projected_width);
    table->d_product = kd_device_allocate_matrix(device, projected_width, input_count, KD_F32);
}

/* A block of slots, with its images gathered. */
typedef struct slot_block {
    kd_matrix images, embedded, projected, d_embedded, d_projected;
} slot_block;

static slot_block get_block(kd_image_table *table, size_t first, bool should_gather) {
    size_t slot_count = kd_min(table->gathered.row_count, table->slot_count - first);
    slot_block block = {kd_slice_rows(table->gathered, 0, slot_count),
                        kd_slice_rows(table->values.embedded, first, slot_count),
                        kd_slice_rows(table->values.projected, first, slot_count),
                        kd_slice_rows(table->gradients.embedded, first, slot_count),
                        kd_slice_rows(table->gradients.projected, first, slot_count)};
    if (should_gather)
        KD_RUN(table->device, gather_rows, block.images, table->images, kd_slice_rows(table->rows, first, slot_count),
               (kd_matrix){});
    return block;
}

void kd_image_table_forward(kd_image_table *table, const kd_batch *batch, kd_matrix embedding, kd_matrix qkv) {
    kd_device *device = table->device;
    table->slot_count = kd_round_up(batch->slot_count, SLOT_MULTIPLE);
    assert(table->slot_count <= table->rows.row_count);
    KD_RUN(device, upload, kd_slice_rows(table->rows, 0, batch->slot_count), batch->rows);
    KD_RUN(device, pack_weights, &table->embed, embedding, false);
    KD_RUN(device, pack_weights, &table->project, qkv, false);
    for (size_t first = 0; first < table->slot_count; first += table->gathered.row_count) {
        slot_block block = get_block(table, first, true);
        KD_RUN(device, apply_linear, block.embedded, block.images, &table->embed, false);
        KD_RUN(device, apply_linear, block.projected, block.embedded, &table->project, false);
    }
}

void kd_image_table_clear(kd_image_table *table) {
    KD_RUN(table->device, zero_matrix, kd_slice_rows(table->gradients.embedded, 0, table->slot_count));
    KD_RUN(table->device, zero_matrix, kd_slice_rows(table->gradients.projected, 0, table->slot_count));
}

/* The backward pass can go through the two layers separately, or through their product, whose gradient is then split
 * between them once. Returns whether the second takes fewer operations, as it does for many images and a wide
 * embedding. */
static bool is_folding_cheaper(const kd_image_table *table) {
    size_t slot_count = table->slot_count, width = table->embed.output_count, input_count = table->embed.input_count;
    return slot_count * input_count + 2 * width * input_count < 2 * slot_count * width;
}

void kd_image_table_backward(kd_image_table *table, kd_matrix d_embedding, kd_matrix d_qkv, kd_matrix embedding,
                             kd_matrix qkv) {
    kd_device *device = table->device;
    bool fold = is_folding_cheaper(table), is_gathered = table->slot_count <= table->gathered.row_count;
    if (fold)
        KD_RUN(device, zero_matrix, table->d_product);
    else
        KD_RUN(device, pack_weights, &table->project_back, qkv, true);
    for (size_t first = 0; first < table->slot_count; first += table->gathered.row_count) {
        slot_block block = get_block(table, first, !is_gathered);
        kd_matrix d_projected = kd_device_convert_matrix(device, block.d_projected, table->conversion_buffer);
        if (fold) {
            KD_RUN(device, add_outer_product, table->d_product, d_projected, block.images);
        } else {
            KD_RUN(device, add_outer_product, d_qkv, d_projected, block.embedded);
            KD_RUN(device, apply_linear, block.d_embedded, d_projected, &table->project_back, true);
        }
        KD_RUN(device, add_outer_product, d_embedding,
               kd_device_convert_matrix(device, block.d_embedded, table->conversion_buffer), block.images);
    }
    if (fold) {
        KD_RUN(device, add_outer_product, d_embedding, qkv, table->d_product);
        KD_RUN(device, pack_weights, &table->embed_f32, embedding, false);
        KD_RUN(device, apply_linear, d_qkv, table->d_product, &table->embed_f32, true);
    }
}
