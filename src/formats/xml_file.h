/* XML documents, parsed into a tree of elements. */
#ifndef KD_FORMATS_XML_FILE_H
#define KD_FORMATS_XML_FILE_H

#include "core/memory.h"
#include "core/string_view.h"

typedef struct kd_xml_element {
    const char *name;
    const char **attributes; /* alternating names and values, followed by NULL */
    char *text;              /* the character data of an element without children, and otherwise "" */
    struct kd_xml_element *parent, *first_child, *last_child, *next_sibling;
} kd_xml_element;

/* Sets *out to the root element of `document`. `arena` owns the tree. Entity declarations are an error, and no DTD is
 * loaded. `path` names the document in error messages. */
kd_status kd_xml_parse(const kd_xml_element **out, kd_arena *arena, kd_string_view document, const char *path,
                       kd_error *error);

/* The remaining functions accept a NULL element. These return the first child or next sibling called `name`, or NULL.
 */
const kd_xml_element *kd_xml_find_child(const kd_xml_element *parent, const char *name);
const kd_xml_element *kd_xml_find_next(const kd_xml_element *element, const char *name);

size_t kd_xml_count_children(const kd_xml_element *parent, const char *name);

/* These return "" if the child or the attribute is absent. */
const char *kd_xml_get_child_text(const kd_xml_element *parent, const char *name);
const char *kd_xml_get_attribute(const kd_xml_element *element, const char *name);

static inline bool kd_xml_has_attribute_value(const kd_xml_element *element, const char *name, const char *value) {
    return strcmp(kd_xml_get_attribute(element, name), value) == 0;
}

/* Parses exactly `value_count` numbers, separated by white space or commas, into `out`. Returns false if `text` has
 * another count, or anything else. */
bool kd_xml_parse_numbers(double *out, size_t value_count, const char *text);

#define KD_EACH_XML_CHILD(child, parent, name)                                                                         \
    for (const kd_xml_element *(child) = kd_xml_find_child(parent, name); (child);                                     \
         (child) = kd_xml_find_next(child, name))

#endif
