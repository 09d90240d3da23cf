/* The only file outside an architecture's directory that refers to it. */
#include "encoders/architectures.h"

#include "encoders/vit/encoder.h"

/* The ViT is the only architecture. Its config reader rejects the checkpoints of any other, and names the setting. */
kd_status kd_load_encoder(kd_encoder **out, const kd_encoder_request *request, const kd_context *context,
                          kd_error *error) {
    return kd_vit_load_encoder(out, request, context, error);
}
