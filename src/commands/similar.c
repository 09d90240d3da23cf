/* The command `similar`. */
#include "commands/inputs.h"

static kd_status run_job(kd_call *call) {
    const char *query = call->operands[1].name;
    kd_call_slot *projected;
    size_t query_row;
    KD_CHECK(kd_load_projected(&projected, call, kd_get_operands(call, kd_is_image_file(query) ? 1 : 2),
                               (kd_feature_request){.keeps_paths_as_ids = true}));
    const kd_features *features = projected->features;
    KD_CHECK(kd_features_find(&query_row, features, query, call->error));
    size_t neighbour_count = kd_min(kd_get_count_option(call->options, "top", 10), kd_features_rows(features) - 1);
    kd_neighbour *neighbours = KD_NEW(&call->arena, kd_neighbour, neighbour_count);
    KD_CHECK(KD_ALLOCATED(neighbours, call->error));
    KD_CHECK(kd_features_nearest(neighbours, neighbour_count, features, query_row, call->error));
    json_t *list = json_array();
    for (size_t i = 0; i < neighbour_count; i++)
        list = kd_json_append(list, json_pack("{s:o, s:f}", "id",
                                              kd_json_from_text(kd_features_id(features, neighbours[i].row)),
                                              "similarity", neighbours[i].similarity));
    return kd_call_add_json(call, json_pack("{s:o, s:o}", "query", kd_json_from_text(query), "similar", list));
}

static const kd_option options[] = {KD_COUNT_OPTION("top", "how many to list (default 10)"),
                                    KD_ALLOW_MISMATCH_OPTION,
                                    KD_ITEMS_OPTION,
                                    KD_IMAGE_OPTIONS,
                                    KD_ENCODER_PRECISION_OPTION,
                                    {}};

const kd_job kd_similar_job = {
    .name = "similar",
    .operands = "MODEL QUERY INPUT...",
    .summary = "list the images most like one",
    .description =
        "Ranks images, or the rows of feature files, by cosine similarity to QUERY in a model's representation.\n"
        "QUERY is an image, or the id of one of the inputs. MODEL may be `default`.",
    .example = "kindred similar default otter.jpg photos/",
    .fewest_operands = 3,
    .most_operands = SIZE_MAX,
    .options = options,
    .run = run_job};
