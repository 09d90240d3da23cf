/* Serialising a kd_result as JSON and CSV. */
#include "formats/coded_table.h"
#include "formats/result_json.h"

#include <assert.h>
#include <math.h>

typedef struct json_writer {
    const kd_result *result;
    json_t *root;
    json_t **objects; /* of each row that has its own, borrowed from the root */
    bool has_failed;
} json_writer;

/* Takes ownership of `value`, and returns it, or NULL on failure. */
static json_t *set_member(json_writer *writer, json_t *object, const char *key, json_t *value) {
    bool has_failed = json_object_set_new_nocheck(object, key, value) != 0;
    writer->has_failed |= has_failed;
    return has_failed ? nullptr : value;
}

/* Returns the member `key`, which is created by `create` if it is absent. */
static json_t *get_container(json_writer *writer, json_t *object, const char *key, json_t *(*create)()) {
    json_t *container = json_object_get(object, key);
    return container ? container : set_member(writer, object, key, create());
}

/* Takes ownership of `value`, and returns it, or NULL on failure. */
static json_t *append_item(json_writer *writer, json_t *object, const char *key, json_t *value) {
    bool has_failed = json_array_append_new(get_container(writer, object, key, json_array), value) != 0;
    writer->has_failed |= has_failed;
    return has_failed ? nullptr : value;
}

static json_t *encode_value(const kd_field *field) {
    switch (field->type) {
    case KD_FIELD_COUNT:
        return kd_json_from_count((size_t)field->value);
    case KD_FIELD_FLAG:
        return json_boolean(field->value != 0);
    case KD_FIELD_TEXT:
        return kd_json_from_text(field->text);
    default:
        return kd_json_from_number(field->value);
    }
}

static json_t *encode_interval(const kd_field *field) {
    return isnan(field->low) ? json_null() : json_pack("[f, f]", field->low, field->high);
}

/* A row at one trial appends to the lists NAME_by_trial. Any other sets NAME. Estimates add KEY_interval. */
static void write_fields(json_writer *writer, json_t *object, const kd_result_row *row) {
    bool is_by_trial = row->coordinates.trial > 0;
    for (size_t i = 0; i < row->field_count; i++) {
        const kd_field *field = &row->fields[i];
        char key[128];
        snprintf(key, sizeof key, "%s%s", field->name, is_by_trial ? "_by_trial" : "");
        (is_by_trial ? append_item : set_member)(writer, object, key, encode_value(field));
        snprintf(key, sizeof key, "%s%s_interval", field->name, is_by_trial ? "_by_trial" : "");
        if (field->type == KD_FIELD_ESTIMATE)
            (is_by_trial ? append_item : set_member)(writer, object, key, encode_interval(field));
    }
}

/* Returns the object of a row that was added before the rows nested in it. */
static json_t *get_parent_object(const json_writer *writer, kd_coordinates coordinates) {
    uint32_t index = kd_result_find_row(writer->result, coordinates);
    assert(index != KD_NONE);
    return writer->objects[index];
}

/* A representation's score in each ROI is a member of "rois", and its interval one of "rois_interval". */
static void write_roi_score(json_writer *writer, const kd_result_row *row) {
    assert(row->field_count == 1);
    kd_coordinates parent = row->coordinates;
    parent.roi = nullptr;
    json_t *object = get_parent_object(writer, parent), *roi = kd_json_from_text(row->coordinates.roi);
    set_member(writer, get_container(writer, object, "rois", json_object), json_string_value(roi),
               encode_value(row->fields));
    set_member(writer, get_container(writer, object, "rois_interval", json_object), json_string_value(roi),
               encode_interval(row->fields));
    json_decref(roi);
}

/* Appends an object that starts with the member `key`: `name` to the list `list_key` of `parent`. */
static json_t *append_entry(json_writer *writer, json_t *parent, const char *list_key, const char *key,
                            const char *name) {
    return append_item(writer, parent, list_key, json_pack("{s:o}", key, kd_json_from_text(name)));
}

/* Returns the object that receives the fields of a row of scores or differences. */
static json_t *create_subject_object(json_writer *writer, kd_coordinates coordinates) {
    kd_coordinates parent = coordinates;
    const char *name = kd_get_subject_name(coordinates);
    bool is_score = coordinates.section == KD_SECTION_SCORES;
    if (coordinates.trial > 0) {
        parent.trial = 0;
        return get_parent_object(writer, parent);
    }
    if (coordinates.participant) {
        parent.participant = nullptr;
        return append_entry(writer, get_parent_object(writer, parent), "participants", "participant",
                            coordinates.participant);
    }
    if (coordinates.roi) {
        parent.roi = nullptr;
        return append_entry(writer, get_parent_object(writer, parent), "rois", "roi", coordinates.roi);
    }
    if (coordinates.group) {
        json_t *entry = append_entry(writer, writer->root, is_score ? "groups" : "group_comparisons", "name", name);
        set_member(writer, entry, "group", kd_json_from_text(coordinates.group));
        return entry;
    }
    if (is_score)
        return append_entry(writer, writer->root, coordinates.condition ? "conditions" : "representations", "name",
                            name);
    const char *list_key = coordinates.section == KD_SECTION_PAIRS ? "pairs" : "comparisons";
    json_t *entry = append_entry(writer, writer->root, list_key, "baseline", coordinates.baseline);
    set_member(writer, entry, "name", kd_json_from_text(name));
    return entry;
}

static json_t *create_row_object(json_writer *writer, const kd_result_row *row) {
    switch (row->coordinates.section) {
    case KD_SECTION_DIAGNOSTICS:
        return writer->root;
    case KD_SECTION_EXCLUSIONS:
        return json_object_get(writer->root, "left_out");
    case KD_SECTION_CEILING:
        return set_member(writer, writer->root, "noise_ceiling", row->field_count ? json_object() : json_null());
    case KD_SECTION_DATA:
        return append_entry(writer, writer->root, "data", "participant", row->coordinates.participant);
    default:
        return create_subject_object(writer, row->coordinates);
    }
}

static void write_strings(json_writer *writer, const char *key, kd_string_list list) {
    for (size_t i = 0; i < list.count; i++)
        append_item(writer, writer->root, key, kd_json_from_text(list.strings[i]));
}

json_t *kd_result_to_json(const kd_result *result) {
    json_writer writer = {result, json_pack("{s:o, s:{}}", "summary", kd_json_from_text(result->summary), "left_out"),
                          kd_alloc(result->row_count, sizeof(json_t *)), false};
    writer.has_failed = !writer.root || !writer.objects;
    for (size_t i = 0; !writer.has_failed && i < result->row_count; i++) {
        const kd_result_row *row = kd_result_get_row(result, i);
        if (row->coordinates.section == KD_SECTION_SCORES && row->coordinates.roi)
            write_roi_score(&writer, row);
        else
            write_fields(&writer, writer.objects[i] = create_row_object(&writer, row), row);
    }
    /* Scores of voxels have these members even without any ROI. */
    size_t index;
    json_t *entry, *voxel_scores =
                       json_object_get(writer.root, "data") ? json_object_get(writer.root, "representations") : nullptr;
    json_array_foreach(voxel_scores, index, entry) {
        get_container(&writer, entry, "rois", json_object);
        get_container(&writer, entry, "rois_interval", json_object);
    }
    get_container(&writer, writer.root, "comparisons", json_array);
    write_strings(&writer, "ranking", result->ranking);
    write_strings(&writer, "notes", result->notes);
    free(writer.objects);
    if (!writer.has_failed)
        return writer.root;
    json_decref(writer.root);
    return nullptr;
}

kd_status kd_result_describe(char **json, const kd_result *result, kd_error *error) {
    return kd_json_dump(json, kd_result_to_json(result), error);
}

kd_status kd_result_save(const kd_result *result, const char *path, kd_error *error) {
    return kd_table_save(&result->table, path, nullptr, error);
}
