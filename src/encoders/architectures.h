/* The architectures that implement kd_encoder. */
#ifndef KD_ENCODERS_ARCHITECTURES_H
#define KD_ENCODERS_ARCHITECTURES_H

#include "encoders/encoder.h"

/* Loads the checkpoint of `request` with the architecture that implements it.
 *
 * out: receives the encoder on success; free it with kd_encoder_free(). */
[[nodiscard]] kd_status kd_load_encoder(kd_encoder **out, const kd_encoder_request *request, const kd_context *context,
                                        kd_error *error);

#endif
