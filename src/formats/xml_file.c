#include "formats/xml_file.h"

#include "formats/cell.h"

#include <expat.h>

typedef struct tree_builder {
    XML_Parser parser;
    kd_arena *arena;
    kd_xml_element *current;
    char *text; /* the character data since the last start tag */
    size_t text_length, text_capacity;
} tree_builder;

static void XMLCALL start_element(void *state, const char *name, const char **attributes) {
    tree_builder *builder = state;
    size_t string_count = 0;
    while (attributes[string_count])
        string_count++;
    kd_xml_element *element = KD_NEW(builder->arena, kd_xml_element, 1), *parent = builder->current;
    const char **copies = KD_NEW(builder->arena, const char *, string_count + 1);
    if (builder->arena->has_failed)
        return;
    for (size_t i = 0; i < string_count; i++)
        copies[i] = kd_arena_format(builder->arena, "%s", attributes[i]);
    *element = (kd_xml_element){.name = kd_arena_format(builder->arena, "%s", name), copies, .parent = parent};
    *(parent->last_child ? &parent->last_child->next_sibling : &parent->first_child) = element;
    builder->current = parent->last_child = element;
    builder->text_length = 0;
}

static void XMLCALL append_text(void *state, const char *text, int length) {
    tree_builder *builder = state;
    if (!kd_reserve(&builder->text, &builder->text_capacity, builder->text_length + (size_t)length + 1, 1)) {
        builder->arena->has_failed = true;
        return;
    }
    memcpy(builder->text + builder->text_length, text, (size_t)length);
    builder->text_length += (size_t)length;
}

static void XMLCALL end_element(void *state, const char *) {
    tree_builder *builder = state;
    kd_xml_element *element = builder->current;
    kd_string_view text = {"", 0};
    if (!element->first_child && builder->text_length > 0)
        text = kd_trim_string((kd_string_view){builder->text, builder->text_length});
    char *copy = KD_NEW(builder->arena, char, text.length + 1);
    if (builder->arena->has_failed)
        return;
    element->text = memcpy(copy, text.start, text.length);
    builder->current = element->parent;
}

static void XMLCALL reject_entity(void *state, const char *, int, const char *, int, const char *, const char *,
                                  const char *, const char *) {
    XML_StopParser(((tree_builder *)state)->parser, XML_FALSE);
}

kd_status kd_xml_parse(const kd_xml_element **out, kd_arena *arena, kd_string_view document, const char *path,
                       kd_error *error) {
    constexpr size_t CHUNK_SIZE = 1 << 20;
    kd_xml_element *container = KD_NEW(arena, kd_xml_element, 1);
    KD_CHECK(KD_ALLOCATED(container, error));
    tree_builder builder = {.parser = XML_ParserCreate(nullptr), arena, container};
    KD_CHECK(KD_ALLOCATED(builder.parser, error));
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, start_element, end_element);
    XML_SetCharacterDataHandler(builder.parser, append_text);
    XML_SetEntityDeclHandler(builder.parser, reject_entity);
    bool is_valid = true;
    for (size_t offset = 0; is_valid && offset <= document.length; offset += CHUNK_SIZE) {
        size_t length = kd_min(CHUNK_SIZE, document.length - offset);
        is_valid =
            XML_Parse(builder.parser, document.start + offset, (int)length, length < CHUNK_SIZE) == XML_STATUS_OK;
    }
    kd_status status = KD_ARENA_STATUS(arena, error);
    if (status == KD_OK && !is_valid)
        status =
            KD_FAIL(error, KD_ERROR_INPUT, "%s: the XML is truncated, corrupt or declares entities (line %lu: %s)",
                    path, XML_GetCurrentLineNumber(builder.parser), XML_ErrorString(XML_GetErrorCode(builder.parser)));
    XML_ParserFree(builder.parser);
    free(builder.text);
    *out = container->first_child;
    return status;
}

static const kd_xml_element *skip_to_name(const kd_xml_element *element, const char *name) {
    while (element && strcmp(element->name, name) != 0)
        element = element->next_sibling;
    return element;
}

const kd_xml_element *kd_xml_find_child(const kd_xml_element *parent, const char *name) {
    return parent ? skip_to_name(parent->first_child, name) : nullptr;
}

const kd_xml_element *kd_xml_find_next(const kd_xml_element *element, const char *name) {
    return element ? skip_to_name(element->next_sibling, name) : nullptr;
}

size_t kd_xml_count_children(const kd_xml_element *parent, const char *name) {
    size_t child_count = 0;
    KD_EACH_XML_CHILD (child, parent, name)
        child_count++;
    return child_count;
}

const char *kd_xml_get_child_text(const kd_xml_element *parent, const char *name) {
    const kd_xml_element *child = kd_xml_find_child(parent, name);
    return child ? child->text : "";
}

const char *kd_xml_get_attribute(const kd_xml_element *element, const char *name) {
    for (size_t i = 0; element && element->attributes[i]; i += 2)
        if (strcmp(element->attributes[i], name) == 0)
            return element->attributes[i + 1];
    return "";
}

bool kd_xml_parse_numbers(double *out, size_t value_count, const char *text) {
    static const char separators[] = " \t\r\n,";
    for (size_t i = 0; i < value_count; i++) {
        char number[400]; /* holds any float64 in fixed-point notation */
        text += strspn(text, separators);
        size_t length = strcspn(text, separators);
        if (length == 0 || length >= sizeof number)
            return false;
        *(char *)mempcpy(number, text, length) = '\0';
        if (!kd_parse_number(&out[i], number))
            return false;
        text += length;
    }
    return text[strspn(text, separators)] == '\0';
}
