#include "formats/yaml_file.h"

#include "formats/file.h"
#include "formats/settings.h"

#include <yaml.h>

enum { MAX_FILE_SIZE = 1 << 20, MAX_DEPTH = 16, MAX_ENTRY_COUNT = 1000, MAX_ANCHOR_COUNT = 1000 };

typedef struct level {
    kd_node *node, *last;
    const char *key; /* a key whose value has not been read yet */
    size_t key_line;
    const char *anchor;
} level;

typedef struct tree_builder {
    kd_arena *arena;
    const char *path;
    kd_error *error;
    level levels[MAX_DEPTH];
    size_t depth, anchor_count;
    struct anchor {
        const char *name;
        kd_node node;
    } anchors[MAX_ANCHOR_COUNT];
} tree_builder;

#define FAIL_AT_LINE(builder, line, format, ...)                                                                       \
    KD_FAIL((builder)->error, KD_ERROR_INPUT, "%s, line %zu: " format, (builder)->path, (line), __VA_ARGS__)

static const char *copy_text(tree_builder *builder, const yaml_char_t *text) {
    return text ? kd_arena_format(builder->arena, "%s", (const char *)text) : nullptr;
}

static kd_status add_anchor(tree_builder *builder, const char *anchor, const kd_node *node) {
    if (anchor && builder->anchor_count == MAX_ANCHOR_COUNT)
        return FAIL_AT_LINE(builder, node->line, "exceeds the limit of %d anchors", MAX_ANCHOR_COUNT);
    if (anchor)
        builder->anchors[builder->anchor_count++] = (struct anchor){anchor, *node};
    return KD_OK;
}

/* Makes `node` the next key or value of the innermost list or mapping. */
static kd_status attach_node(tree_builder *builder, kd_node *node) {
    level *parent = &builder->levels[builder->depth];
    if (parent->node->kind == KD_MAPPING && !parent->key) {
        if (node->kind != KD_SCALAR)
            return FAIL_AT_LINE(builder, node->line, "%s", "a key must be a scalar");
        KD_EACH_NODE (other, parent->node) {
            if (strcmp(other->key, node->text) == 0)
                return FAIL_AT_LINE(builder, node->line, "\"%.200s\" is given twice, first on line %zu", node->text,
                                    other->line);
        }
        parent->key = node->text;
        parent->key_line = node->line;
        return KD_OK;
    }
    if (parent->node->child_count++ == MAX_ENTRY_COUNT)
        return FAIL_AT_LINE(builder, node->line, "exceeds the limit of %d entries", MAX_ENTRY_COUNT);
    node->key = parent->key;
    node->line = parent->key ? parent->key_line : node->line;
    if (parent->last)
        parent->last->next = node;
    else
        parent->node->first_child = node;
    parent->last = node;
    parent->key = nullptr;
    return KD_OK;
}

static kd_status add_scalar(tree_builder *builder, kd_node *node, const yaml_event_t *event) {
    const char *anchor = copy_text(builder, event->data.scalar.anchor);
    node->text = copy_text(builder, event->data.scalar.value);
    KD_CHECK(KD_ARENA_STATUS(builder->arena, builder->error));
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->kind =
        is_plain && kd_find_choice("|~|null|Null|NULL", kd_view_string(node->text)) >= 0 ? KD_NULL_NODE : KD_SCALAR;
    KD_CHECK(add_anchor(builder, anchor, node));
    return attach_node(builder, node);
}

/* An alias shares the children of a node that is complete, so the tree has no cycles and does not grow. */
static kd_status add_alias(tree_builder *builder, kd_node *node, const char *name) {
    for (size_t i = builder->anchor_count; i-- > 0;)
        if (strcmp(builder->anchors[i].name, name) == 0) {
            const kd_node *target = &builder->anchors[i].node;
            *node = (kd_node){target->kind, node->line,         nullptr, target->text, target->first_child,
                              nullptr,      target->child_count};
            return attach_node(builder, node);
        }
    return FAIL_AT_LINE(builder, node->line, "there is no anchor \"%.200s\" before this", name);
}

static kd_status handle_event(tree_builder *builder, const yaml_event_t *event) {
    bool is_list = event->type == YAML_SEQUENCE_START_EVENT,
         is_collection_start = is_list || event->type == YAML_MAPPING_START_EVENT;
    if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT) {
        const level *closed = &builder->levels[builder->depth--];
        return closed->node ? add_anchor(builder, closed->anchor, closed->node) : KD_OK;
    }
    if (!is_collection_start && event->type != YAML_SCALAR_EVENT && event->type != YAML_ALIAS_EVENT)
        return KD_OK;
    kd_node *node = KD_NEW(builder->arena, kd_node, 1);
    KD_CHECK(KD_ALLOCATED(node, builder->error));
    node->line = event->start_mark.line + 1;
    if (!is_collection_start)
        return event->type == YAML_SCALAR_EVENT ? add_scalar(builder, node, event)
                                                : add_alias(builder, node, (const char *)event->data.alias.anchor);
    if (builder->depth + 1 == MAX_DEPTH)
        return FAIL_AT_LINE(builder, node->line, "exceeds the limit of %d levels of nesting", MAX_DEPTH - 1);
    node->kind = is_list ? KD_LIST : KD_MAPPING;
    KD_CHECK(attach_node(builder, node));
    builder->levels[++builder->depth] = (level){
        .node = node,
        .anchor = copy_text(builder, is_list ? event->data.sequence_start.anchor : event->data.mapping_start.anchor)};
    return KD_OK;
}

static kd_status report_parse_error(const tree_builder *builder, const yaml_parser_t *parser, kd_string_view text) {
    if (!parser->problem)
        return KD_NO_MEMORY(builder->error);
    if (parser->error == YAML_READER_ERROR)
        return KD_FAIL(builder->error, KD_ERROR_INPUT, "%s: %s at byte %zu; save the file as UTF-8", builder->path,
                       parser->problem, parser->problem_offset);
    return FAIL_AT_LINE(builder, parser->problem_mark.line + 1, "not YAML: %s%s", parser->problem,
                        memmem(text.start, text.length, "\n\t", 2) ? ". Indent with spaces, not tabs." : "");
}

kd_status kd_yaml_load(const kd_node **root, const char **text, kd_arena *arena, const char *path, kd_error *error) {
    kd_status status;
    kd_string_view contents = {}, source;
    kd_node documents = {.kind = KD_LIST};
    tree_builder builder = {arena, path, error, .levels = {{.node = &documents}}};
    yaml_parser_t parser;
    KD_CHECK(KD_ALLOCATED(yaml_parser_initialize(&parser), error));
    KD_TRY(kd_file_map(&contents, path, error));
    if (contents.length > MAX_FILE_SIZE)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: exceeds the limit of %d bytes for a YAML file", path, MAX_FILE_SIZE);
    KD_TRY(kd_decode_text(&source, contents, path, error));
    yaml_parser_set_input_string(&parser, (const unsigned char *)source.start, source.length);
    for (bool has_ended = false; !has_ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event))
            KD_TRY(report_parse_error(&builder, &parser, source));
        status = handle_event(&builder, &event);
        has_ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        KD_TRY(status);
    }
    if (!documents.first_child)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the file is empty", path);
    for (const kd_node *document = documents.first_child->next; document; document = document->next) {
        if (document->kind != KD_NULL_NODE)
            KD_TRY(FAIL_AT_LINE(&builder, document->line, "%s",
                                "a second document begins here; remove the --- before it"));
    }
    *root = documents.first_child;
    *text = kd_arena_format(arena, "%.*s", (int)source.length, source.start);
    status = KD_ARENA_STATUS(arena, error);
done:
    yaml_parser_delete(&parser);
    kd_file_unmap(contents);
    return status;
}
