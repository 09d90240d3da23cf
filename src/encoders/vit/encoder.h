/* The vision transformer as a kd_encoder. */
#ifndef KD_ENCODERS_VIT_ENCODER_H
#define KD_ENCODERS_VIT_ENCODER_H

#include "encoders/encoder.h"

/* kd_load_encoder() for a ViT checkpoint of transformers, timm or OpenCLIP. */
[[nodiscard]] kd_status kd_vit_load_encoder(kd_encoder **out, const kd_encoder_request *request,
                                            const kd_context *context, kd_error *error);

#endif
