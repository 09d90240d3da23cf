/* The arrays of a file that holds several: .npz, HDF5, MATLAB, safetensors, torch or a pickle. */
#ifndef KD_FORMATS_CONTAINER_H
#define KD_FORMATS_CONTAINER_H

#include "formats/hdf5_file.h"

typedef enum kd_entry_kind {
    KD_ARRAY_ENTRY,
    KD_UNREADABLE_ENTRY, /* of an unsupported type or rank; reading it reports why */
    KD_FRAME_ENTRY,      /* a matrix that frame.h assembles from other entries */
    KD_FRAME_PART_ENTRY  /* one of those other entries */
} kd_entry_kind;

typedef struct kd_entry {
    kd_entry_kind kind;
    kd_array array;   /* `data` is NULL unless it was read with the listing */
    uint64_t address; /* for the format's own use */
} kd_entry;

typedef struct kd_container kd_container;
struct kd_container {
    const char *path;
    kd_ids *names;     /* slashes separate the levels of groups, structs, cells and dicts */
    kd_entry *entries; /* in the order of `names` */
    size_t entry_capacity;
    size_t budget;            /* the bytes that kd_container_allocate() may still return */
    const char *kindred_kind; /* such as "model", if Kindred wrote the file as that; or NULL */
    kd_arena arena;

    void *file;
    kd_hdf5 *hdf5; /* instead of `file`, if the entries are plain HDF5 datasets */
    kd_status (*read)(kd_array *out, kd_arena *arena, kd_container *container, size_t index, kd_error *error);
    void (*close)(void *file);
};

/* The deepest nesting of structs, cells and dicts that is listed. */
enum { KD_MAX_NESTING_DEPTH = 8 };

bool kd_is_container(kd_string_view contents);

/* Lists the arrays in `contents`, the bytes of the file at `path`. Both must outlive the container. Close it whether or
 * not this succeeds. */
kd_status kd_container_open(kd_container *container, kd_string_view contents, const char *path, kd_error *error);
void kd_container_close(kd_container *container);

/* Reads the entry at `index`, which is not a frame. The data belongs to `arena` or to the container. */
kd_status kd_container_read(kd_array *out, kd_arena *arena, kd_container *container, size_t index, kd_error *error);

/* Returns the index of the entry with the formatted name, or KD_NONE. */
__attribute__((format(printf, 2, 3))) uint32_t kd_container_find(const kd_container *container, const char *format,
                                                                 ...);

/* For the formats' listers: adds or replaces the entry `name`. */
kd_status kd_container_add(kd_container *container, const char *name, kd_entry entry, kd_error *error);

/* For the formats' listers: deducts `size` bytes from the budget, and fails if the file could not hold that many. */
kd_status kd_container_charge(kd_container *container, size_t size, kd_error *error);

/* For the formats' listers: allocates array->data, zeroed, within the budget, and sets *data to it. */
kd_status kd_container_allocate(char **data, kd_array *array, kd_container *container, kd_error *error);

/* For the formats' listers: makes a text array of the given `shape` from `strings`, in row-major order. */
kd_status kd_container_pack_strings(kd_array *out, kd_container *container, const kd_string_view *strings,
                                    kd_shape shape, kd_error *error);

#endif
