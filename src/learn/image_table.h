/* Computes the learner's two largest products once for each distinct image of a batch, instead of once for each
 * trial.
 *
 * Everything before the first attention is linear in the image and the feedback, except for one scale for each
 * trial. The table therefore holds each image's embedding and its product with the qkv weight, plus one such row for
 * the feedback. The `expand_tokens` operation combines the two rows into a trial's token. */
#ifndef KD_LEARN_IMAGE_TABLE_H
#define KD_LEARN_IMAGE_TABLE_H

#include "compute/device.h"
#include "tasks/episodes.h"

typedef struct kd_image_table {
    kd_slots values, gradients;
    size_t slot_count; /* in use for the current batch */

    kd_device *device;
    kd_matrix images;
    kd_matrix rows, gathered, conversion_buffer, d_product;
    kd_weights embed, project, project_back, embed_f32;
} kd_image_table;

/* images: [row_count, input_count + 2], in the compute dtype. An image's row is (0, its features, 1), and row
 * KD_FEEDBACK_ROW is (1, 0, ..., 0). */
void kd_image_table_new(kd_image_table *table, kd_device *device, kd_matrix images, size_t width,
                        size_t projected_width, size_t max_slot_count);

/* Fills the values from embedding: [width, inputs + 2] and qkv: [projected, width], which for an LSTM is its input
 * weight. */
void kd_image_table_forward(kd_image_table *table, const kd_batch *batch, kd_matrix embedding, kd_matrix qkv);

/* Zeroes the gradients. */
void kd_image_table_clear(kd_image_table *table);

/* Accumulates into d_embedding and d_qkv from the table's gradients, which it overwrites. */
void kd_image_table_backward(kd_image_table *table, kd_matrix d_embedding, kd_matrix d_qkv, kd_matrix embedding,
                             kd_matrix qkv);

#endif
