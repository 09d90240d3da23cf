/* Restoring a kd_result from its JSON. */
#include "formats/json.h"
#include "formats/result_json.h"

#include <math.h>

static json_t *get_interval(json_t *object, const char *key) {
    char interval_key[160];
    snprintf(interval_key, sizeof interval_key, "%s_interval", key);
    return json_object_get(object, interval_key);
}

/* `interval` is NULL for a field that is not an estimate. */
static void read_field(kd_result *result, kd_coordinates coordinates, const char *name, json_t *value,
                       json_t *interval) {
    kd_estimate estimate = {kd_json_to_number(value), kd_json_to_number(json_array_get(interval, 0)),
                            kd_json_to_number(json_array_get(interval, 1)), NAN};
    if (interval)
        kd_result_set_estimate(result, coordinates, name, estimate);
    else if (json_is_string(value))
        kd_result_set_text(result, coordinates, name, json_string_value(value));
    else if (json_is_boolean(value))
        kd_result_set_flag(result, coordinates, name, json_is_true(value));
    else if (json_is_integer(value) && json_integer_value(value) >= 0)
        kd_result_set_count(result, coordinates, name, (size_t)json_integer_value(value));
    else
        kd_result_set_number(result, coordinates, name, estimate.value);
}

static void read_trial_fields(kd_result *result, kd_coordinates coordinates, const char *key, json_t *object) {
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)(strlen(key) - strlen("_by_trial")), key);
    size_t index;
    json_t *value;
    json_array_foreach(json_object_get(object, key), index, value) {
        coordinates.trial = index + 1;
        read_field(result, coordinates, name, value, json_array_get(get_interval(object, key), index));
    }
}

/* Reads an object's scalars as the fields of a row, and its nested lists as rows along further axes. */
static void read_fields(kd_result *result, kd_coordinates coordinates, json_t *object) {
    static const char reserved_keys[] = "name|baseline|group|roi|participant|summary|noise_ceiling";
    const char *key;
    json_t *value;
    kd_result_add_row(result, coordinates);
    json_object_foreach(object, key, value) {
        if (kd_ends_with(key, "_by_trial"))
            read_trial_fields(result, coordinates, key, object);
        else if (!json_is_array(value) && !json_is_object(value) && !kd_ends_with(key, "_interval") &&
                 kd_find_choice(reserved_keys, kd_view_string(key)) < 0)
            read_field(result, coordinates, key, value, get_interval(object, key));
    }
}

static void read_participants(kd_result *result, kd_coordinates coordinates, json_t *entries) {
    size_t index;
    json_t *entry;
    json_array_foreach(entries, index, entry) {
        coordinates.participant = kd_get_json_string(entry, "participant");
        read_fields(result, coordinates, entry);
    }
}

/* "rois" maps names to scores in a representation's entry, and is a list of entries in a comparison's. */
static void read_rois(kd_result *result, kd_coordinates coordinates, json_t *parent) {
    size_t index;
    json_t *rois = json_object_get(parent, "rois"), *value;
    json_object_foreach(rois, coordinates.roi, value) {
        read_field(result, coordinates, "score", value, json_object_get(get_interval(parent, "rois"), coordinates.roi));
    }
    json_array_foreach(rois, index, value) {
        coordinates.roi = kd_get_json_string(value, "roi");
        read_fields(result, coordinates, value);
        read_participants(result, coordinates, json_object_get(value, "participants"));
    }
}

static void read_entries(kd_result *result, kd_section section, json_t *root, const char *list_key) {
    bool has_conditions = json_object_get(root, "conditions");
    size_t index;
    json_t *entry;
    json_array_foreach(json_object_get(root, list_key), index, entry) {
        kd_coordinates coordinates = {.section = section, .group = json_string_value(json_object_get(entry, "group"))};
        *(has_conditions ? &coordinates.condition : &coordinates.representation) = kd_get_json_string(entry, "name");
        if (section != KD_SECTION_SCORES)
            coordinates.baseline =
                coordinates.group ? kd_result_get_representation(result, 0) : kd_get_json_string(entry, "baseline");
        else if (!has_conditions && !coordinates.group)
            kd_result_add_representation(result, coordinates.representation);
        read_fields(result, coordinates, entry);
        read_participants(result, coordinates, json_object_get(entry, "participants"));
        read_rois(result, coordinates, entry);
    }
}

static void read_strings(kd_result *result, kd_string_list *list, json_t *strings) {
    size_t index;
    json_t *string;
    json_array_foreach(strings, index, string) {
        if (json_is_string(string))
            kd_result_append_string(result, list, json_string_value(string));
    }
}

kd_status kd_result_from_json(kd_result **out, json_t *json, kd_error *error) {
    kd_result *result;
    KD_CHECK(kd_result_new(&result, error));
    kd_result_set_summary(result, "%s", kd_get_json_string(json, "summary"));
    read_fields(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), json);
    read_fields(result, kd_make_coordinates(KD_SECTION_EXCLUSIONS), json_object_get(json, "left_out"));
    if (json_object_get(json, "noise_ceiling"))
        read_fields(result, kd_make_coordinates(KD_SECTION_CEILING), json_object_get(json, "noise_ceiling"));
    read_participants(result, kd_make_coordinates(KD_SECTION_DATA), json_object_get(json, "data"));
    read_entries(result, KD_SECTION_SCORES, json, "representations");
    read_entries(result, KD_SECTION_SCORES, json, "conditions");
    read_entries(result, KD_SECTION_SCORES, json, "groups");
    read_entries(result, KD_SECTION_COMPARISONS, json, "comparisons");
    read_entries(result, KD_SECTION_COMPARISONS, json, "group_comparisons");
    read_entries(result, KD_SECTION_PAIRS, json, "pairs");
    read_strings(result, &result->ranking, json_object_get(json, "ranking"));
    read_strings(result, &result->notes, json_object_get(json, "notes"));
    if (result->arena.has_failed) {
        kd_result_free(result);
        return KD_NO_MEMORY(error);
    }
    *out = result;
    return KD_OK;
}
