/* The default model is embedded in the library, so that every kind of installation has it. ccache does not track
 * #embed, so rebuild with CCACHE_RECACHE=1 after changing the model. */
#include "learn/model.h"

kd_string_view kd_get_bundled_model(void) {
    alignas(16) static const unsigned char bytes[] = {
#embed "default.safetensors"
    };
    return (kd_string_view){(const char *)bytes, sizeof bytes};
}
