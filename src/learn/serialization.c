#include "learn/serialization.h"

#include <stdio.h>

kd_learner_shape kd_infer_learner_shape(const kd_tensors *tensors) {
    const kd_array *norm = kd_tensors_find(tensors, "ln_f.weight"),
                   *mlp = kd_tensors_find(tensors, "layers.0.mlp.fc1.weight");
    kd_learner_shape shape = {.width = norm ? norm->shape.dimensions[0] : 0,
                              .mlp_width = mlp ? mlp->shape.dimensions[0] : 0,
                              .is_lstm = kd_tensors_find(tensors, "lstm.weight_ih_l0"),
                              .no_embedding = kd_tensors_find(tensors, "mag_proj.weight")};
    for (char name[64];; shape.layer_count++) {
        snprintf(name, sizeof name, "layers.%zu.ln1.weight", shape.layer_count);
        if (!kd_tensors_find(tensors, name))
            return shape;
    }
}

kd_shape kd_get_parameter_shape(const kd_parameter *parameter) {
    kd_block part = parameter->part;
    return parameter->is_vector ? (kd_shape){1, {part.row_count * part.column_count}}
                                : (kd_shape){2, {part.row_count, part.column_count}};
}

kd_status kd_layout_export(kd_tensors *tensors, const kd_layout *layout, const float *values, kd_error *error) {
    for (const kd_parameter *parameter = layout->parameters; parameter < layout->parameters + layout->parameter_count;
         parameter++) {
        float *out;
        KD_CHECK(kd_tensors_write(&out, tensors, parameter->name, kd_get_parameter_shape(parameter), error));
        for (size_t i = 0; i < parameter->part.row_count * parameter->part.column_count; i++)
            out[i] = values[kd_get_parameter_index(parameter, i)];
    }
    return KD_OK;
}

kd_status kd_layout_import(float *values, const kd_layout *layout, const kd_tensors *tensors, kd_error *error) {
    kd_status status = KD_OK;
    kd_layout_fill_fixed(values, layout);
    for (const kd_parameter *parameter = layout->parameters;
         !status && parameter < layout->parameters + layout->parameter_count; parameter++) {
        size_t element_count = parameter->part.row_count * parameter->part.column_count;
        float *stored = kd_alloc(element_count, sizeof *stored);
        KD_CHECK(KD_ALLOCATED(stored, error));
        status = kd_tensors_read(stored, tensors, parameter->name, kd_get_parameter_shape(parameter), error);
        for (size_t i = 0; i < element_count; i++)
            values[kd_get_parameter_index(parameter, i)] = stored[i];
        free(stored);
    }
    return status;
}
