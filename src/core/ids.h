/* An insertion-ordered set of strings, such as the ids of rows or the distinct values of a column. */
#ifndef KD_CORE_IDS_H
#define KD_CORE_IDS_H

#include "core/memory.h"
#include "core/string_view.h"

#include <kindred/features.h>

/* Indices are 32-bit, and this value means "not found". */
#define KD_NONE UINT32_MAX

kd_ids *kd_ids_new(void);
kd_ids *kd_ids_copy(const kd_ids *ids);

/* kd_ids_free() for [[gnu::cleanup]]. */
static inline void kd_ids_release(kd_ids *const *ids) {
    kd_ids_free(*ids);
}

uint32_t kd_ids_find(const kd_ids *ids, kd_string_view name);

/* Returns the index of `name`, which is appended if it is new, or KD_NONE when out of memory. Invalidates the strings
 * that kd_ids_get() has returned. */
uint32_t kd_ids_add(kd_ids *ids, kd_string_view name);

/* Validates and appends the id of an image. Messages name the list as `list_name`, and the origin of the id as
 * `source`. */
kd_status kd_ids_append_unique(kd_ids *ids, const char *id, const char *source, const char *list_name, kd_error *error);

/* Returns the indices 0 .. count - 1 in the byte order of their names, or unsorted if `ids` is NULL. Work done in this
 * order does not depend on the order of a file's rows. Returns NULL when out of memory. */
uint32_t *kd_ids_argsort(kd_arena *arena, const kd_ids *ids, size_t count);

#endif
