#include "core/ids.h"

struct kd_ids {
    char *text;      /* the names, each ending in a NUL */
    size_t *starts;  /* count + 1 offsets into the text */
    uint32_t *slots; /* an open-addressed hash table of positions */
    size_t count, text_capacity, starts_capacity, slot_count;
};

static kd_string_view get_name(const kd_ids *ids, size_t position) {
    return (kd_string_view){ids->text + ids->starts[position], ids->starts[position + 1] - ids->starts[position] - 1};
}

/* Returns the slot that holds `name`, or the empty slot in which to insert it. */
static uint32_t *find_slot(const kd_ids *ids, kd_string_view name) {
    for (size_t probe = (size_t)kd_hash_string(name);; probe++) {
        uint32_t *slot = &ids->slots[probe & (ids->slot_count - 1)];
        if (*slot == KD_NONE || kd_are_strings_equal(get_name(ids, *slot), name))
            return slot;
    }
}

static bool rehash(kd_ids *ids, size_t slot_count) {
    uint32_t *slots = kd_alloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(ids->slots);
    ids->slots = memset(slots, 0xff, slot_count * sizeof *slots);
    ids->slot_count = slot_count;
    for (uint32_t i = 0; i < ids->count; i++)
        *find_slot(ids, get_name(ids, i)) = i;
    return true;
}

kd_ids *kd_ids_new(void) {
    kd_ids *ids = kd_alloc(1, sizeof *ids);
    if (!ids || !rehash(ids, 64) || !kd_reserve(&ids->starts, &ids->starts_capacity, 1, sizeof *ids->starts)) {
        kd_ids_free(ids);
        return nullptr;
    }
    ids->starts[0] = 0;
    return ids;
}

static void *copy_array(const void *array, size_t count, size_t size) {
    void *copy = kd_alloc(count, size);
    return copy && count ? memcpy(copy, array, count * size) : copy;
}

kd_ids *kd_ids_copy(const kd_ids *ids) {
    kd_ids *copy = kd_alloc(1, sizeof *copy);
    size_t length = ids->starts[ids->count];
    if (copy)
        *copy = (kd_ids){copy_array(ids->text, length, 1),
                         copy_array(ids->starts, ids->count + 1, sizeof *ids->starts),
                         copy_array(ids->slots, ids->slot_count, sizeof *ids->slots),
                         ids->count,
                         length,
                         ids->count + 1,
                         ids->slot_count};
    if (copy && copy->text && copy->starts && copy->slots)
        return copy;
    kd_ids_free(copy);
    return nullptr;
}

void kd_ids_free(kd_ids *ids) {
    if (!ids)
        return;
    free(ids->text);
    free(ids->starts);
    free(ids->slots);
    free(ids);
}

size_t kd_ids_count(const kd_ids *ids) {
    return ids->count;
}

const char *kd_ids_get(const kd_ids *ids, size_t position) {
    return ids->text + ids->starts[position];
}

uint32_t kd_ids_find(const kd_ids *ids, kd_string_view name) {
    return *find_slot(ids, name);
}

uint32_t kd_ids_add(kd_ids *ids, kd_string_view name) {
    uint32_t found = kd_ids_find(ids, name);
    if (found != KD_NONE)
        return found;
    size_t start = ids->starts[ids->count], end = start + name.length + 1;
    if (ids->count == KD_NONE - 1 || !kd_reserve(&ids->text, &ids->text_capacity, end, 1) ||
        !kd_reserve(&ids->starts, &ids->starts_capacity, ids->count + 2, sizeof *ids->starts) ||
        (ids->count * 4 >= ids->slot_count && !rehash(ids, ids->slot_count * 2)))
        return KD_NONE;
    memcpy(ids->text + start, name.start, name.length);
    ids->text[end - 1] = '\0';
    ids->starts[ids->count + 1] = end;
    uint32_t index = (uint32_t)ids->count++;
    *find_slot(ids, name) = index;
    return index;
}

static int compare_names(const void *first, const void *second, void *ids) {
    return strcmp(kd_ids_get(ids, *(const uint32_t *)first), kd_ids_get(ids, *(const uint32_t *)second));
}

uint32_t *kd_ids_argsort(kd_arena *arena, const kd_ids *ids, size_t count) {
    uint32_t *order = KD_NEW(arena, uint32_t, count);
    if (!order)
        return nullptr;
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    if (ids)
        qsort_r(order, count, sizeof *order, compare_names, (void *)ids);
    return order;
}

kd_status kd_ids_append_unique(kd_ids *ids, const char *id, const char *source, const char *list_name,
                               kd_error *error) {
    kd_string_view name = kd_trim_string(kd_view_string(id));
    if (name.length == 0 || strpbrk(id, "\r\n"))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: an id is empty or holds a line break", source);
    size_t previous_count = kd_ids_count(ids);
    uint32_t index = kd_ids_add(ids, name);
    if (index < previous_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: duplicate id \"%.200s\" in %s; each image may occur only once",
                       source, id, list_name);
    return KD_ALLOCATED(index != KD_NONE, error);
}

kd_status kd_ids_create(kd_ids **out, const char *const *ids, size_t count, const char *name, kd_error *error) {
    kd_ids *created = kd_ids_new();
    kd_status status =
        count > 0 ? KD_ALLOCATED(created, error) : KD_FAIL(error, KD_ERROR_INPUT, "%s: the list of ids is empty", name);
    for (size_t i = 0; status == KD_OK && i < count; i++)
        status = kd_ids_append_unique(created, ids[i], name, "the list", error);
    if (status == KD_OK)
        *out = created;
    else
        kd_ids_free(created);
    return status;
}
