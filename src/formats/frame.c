#include "formats/frame.h"

#include "formats/cell.h"
#include "formats/pickle_arrays.h"
#include "formats/table_labels.h"

static const char *get_name(const kd_container *container, size_t index) {
    return kd_ids_get(container->names, index);
}

static void mark_parts(kd_container *container, const char *group) {
    for (size_t i = 0; i < kd_ids_count(container->names); i++) {
        const char *name = get_name(container, i);
        if (kd_starts_with(kd_view_string(name), group) && name[strlen(group)] == '/')
            container->entries[i].kind = KD_FRAME_PART_ENTRY;
    }
}

/* Returns the entry `field` of bdpy's metadata, whose name has two spellings, or KD_NONE. */
static uint32_t find_bdpy_metadata(const kd_container *container, const char *field) {
    uint32_t index = kd_container_find(container, "metadata/%s", field);
    return index != KD_NONE ? index : kd_container_find(container, "metaData/%s", field);
}

static bool is_bdpy_matrix(const kd_container *container, size_t index) {
    return kd_match_column_name(kd_view_string(get_name(container, index)), "dataset") &&
           find_bdpy_metadata(container, "key") != KD_NONE && find_bdpy_metadata(container, "value") != KD_NONE;
}

kd_status kd_list_frames(kd_container *container, kd_error *error) {
    for (size_t i = 0, entry_count = kd_ids_count(container->names); i < entry_count; i++) {
        const char *name = get_name(container, i), *leaf = strrchr(name, '/');
        if (container->entries[i].kind == KD_ARRAY_ENTRY && is_bdpy_matrix(container, i)) {
            container->entries[i].kind = KD_FRAME_ENTRY;
            mark_parts(container, "metadata");
            mark_parts(container, "metaData");
        }
        if (!container->hdf5 || !leaf || kd_find_choice("block0_values|table", kd_view_string(leaf + 1)) < 0)
            continue;
        const char *group = kd_arena_format(&container->arena, "%.*s", (int)(leaf - name), name);
        KD_CHECK(KD_ALLOCATED(group, error));
        if (*kd_hdf5_get_attribute(container->hdf5, group, "pandas_type").text) {
            mark_parts(container, group);
            KD_CHECK(kd_container_add(container, group, (kd_entry){.kind = KD_FRAME_ENTRY}, error));
        }
    }
    return KD_OK;
}

/* Each key of the metadata has a row of values, which is 1 in the columns that the key describes. */
static kd_status open_bdpy(kd_frame *frame, size_t index, kd_error *error) {
    kd_container *container = frame->container;
    kd_array keys, values, matrix = container->entries[index].array;
    KD_CHECK(kd_container_read(&keys, &container->arena, container, find_bdpy_metadata(container, "key"), error));
    KD_CHECK(kd_container_read(&values, &container->arena, container, find_bdpy_metadata(container, "value"), error));
    size_t key_count = kd_shape_count_elements(keys.shape), width = matrix.shape.dimensions[1];
    if (matrix.shape.rank != 2 || values.shape.rank != 2 || kd_array_is_text(&values) || kd_array_is_text(&matrix) ||
        values.shape.dimensions[0] != key_count || values.shape.dimensions[1] != width || key_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: bdpy's metadata does not have a value for each column of \"%s\"",
                       container->path, get_name(container, index));
    char *buffer = KD_NEW(&container->arena, char, keys.item_size + KD_NUMBER_TEXT_SIZE);
    frame->columns = KD_NEW(&container->arena, kd_frame_column, width);
    KD_CHECK(KD_ALLOCATED(buffer && frame->columns, error));
    frame->row_count = matrix.shape.dimensions[0];
    for (size_t key = 0; key < key_count && frame->column_count == 0; key++) {
        if (!kd_match_column_name(kd_array_get_text(buffer, &keys, key), "VoxelData|VertexData"))
            continue;
        for (uint32_t column = 0; column < width; column++)
            if (kd_array_get_cell(&values, key, column) == 1)
                frame->columns[frame->column_count++] = (kd_frame_column){(uint32_t)index, column};
    }
    if (frame->column_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: bdpy's metadata marks no column as VoxelData or VertexData",
                       container->path);
    return KD_OK;
}

/* Reads a dataset of a pandas frame. PyTables stores an array of Python objects as one pickle. */
static kd_status read_part(kd_array *out, kd_container *container, uint32_t index, kd_error *error) {
    const char *name = get_name(container, index);
    if (!*kd_hdf5_get_attribute(container->hdf5, name, "PSEUDOATOM").text)
        return kd_container_read(out, &container->arena, container, index, error);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_string_view pickle;
    const kd_py *root;
    KD_CHECK(kd_hdf5_read_bytes(&pickle, &container->arena, container->hdf5, name, error));
    KD_CHECK(kd_pickle_parse(&root, &arena, &pickle, container->path, error));
    KD_CHECK(kd_pickle_decode_array(out, container, root, error));
    container->entries[index].array = *out;
    return out->data ? KD_OK
                     : KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" holds objects other than text and numbers",
                               container->path, name);
}

static kd_status report_layout(const kd_frame *frame, const char *group, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: the pandas frame \"%.200s\" needs unique column names, and one level on each axis",
                   frame->container->path, group);
}

/* `labels` are the frame's column labels, and `columns` receives the position of each one that the block has. */
static kd_status locate_block(kd_frame_column *columns, const kd_frame *frame, const kd_ids *labels, const char *group,
                              size_t block_number, kd_error *error) {
    kd_container *container = frame->container;
    uint32_t block = kd_container_find(container, "%s/block%zu_values", group, block_number);
    uint32_t items_index = kd_container_find(container, "%s/block%zu_items", group, block_number);
    if (items_index == KD_NONE)
        return report_layout(frame, group, error);
    kd_array items, values = container->entries[block].array;
    KD_CHECK(read_part(&items, container, items_index, error));
    if (values.shape.rank == 0) /* the listing could not describe it */
        KD_CHECK(read_part(&values, container, block, error));
    size_t item_count = kd_shape_count_elements(items.shape);
    if (values.shape.rank == 1 && item_count == 1) /* a column of an extension dtype */
        container->entries[block].array.shape = values.shape = (kd_shape){2, {values.shape.dimensions[0], 1}};
    if (values.shape.rank != 2 || values.shape.dimensions[0] != frame->row_count ||
        values.shape.dimensions[1] != item_count)
        return report_layout(frame, group, error);
    char *buffer = KD_NEW(&container->arena, char, items.item_size + KD_NUMBER_TEXT_SIZE);
    KD_CHECK(KD_ALLOCATED(buffer, error));
    for (uint32_t i = 0; i < item_count; i++) {
        uint32_t column = kd_ids_find(labels, kd_trim_string(kd_array_get_text(buffer, &items, i)));
        if (column == KD_NONE)
            return report_layout(frame, group, error);
        columns[column] = (kd_frame_column){block, i};
    }
    return KD_OK;
}

/* A text column is not part of the matrix. It names the rows if it is called like ids and the index is not text. */
static kd_status use_text_column(kd_frame *frame, kd_frame_column column, const char *label, kd_error *error) {
    kd_container *container = frame->container;
    bool is_id = kd_match_column_name(kd_view_string(label), KD_ID_COLUMN_NAMES);
    if (!is_id && !kd_is_label_name(kd_view_string(label)))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column \"%.200s\" holds text; remove it, or make it the index if it holds the ids",
                       container->path, label);
    if (!is_id || kd_array_is_text(&frame->row_names))
        return KD_OK;
    kd_array block;
    char *names;
    KD_CHECK(kd_container_read(&block, &container->arena, container, column.block, error));
    block.shape = container->entries[column.block].array.shape;
    frame->row_names = block;
    frame->row_names.shape = (kd_shape){1, {frame->row_count}};
    KD_CHECK(kd_container_allocate(&names, &frame->row_names, container, error));
    for (size_t row = 0; row < frame->row_count; row++)
        memcpy(names + row * block.item_size,
               block.data + kd_array_get_cell_index(&block, row, column.index) * block.item_size, block.item_size);
    return KD_OK;
}

static kd_status open_pandas(kd_frame *frame, const char *group, kd_error *error) {
    kd_container *container = frame->container;
    if (kd_container_find(container, "%s/table", group) != KD_NONE)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the pandas frame \"%.200s\" is in the table format; save it with to_hdf(format=\"fixed\")",
                       container->path, group);
    uint32_t columns_index = kd_container_find(container, "%s/axis0", group);
    uint32_t rows_index = kd_container_find(container, "%s/axis1", group);
    if (columns_index == KD_NONE || rows_index == KD_NONE)
        return report_layout(frame, group, error);
    [[gnu::cleanup(kd_ids_release)]] kd_ids *labels = nullptr;
    kd_array label_array;
    KD_CHECK(read_part(&label_array, container, columns_index, error));
    KD_CHECK(read_part(&frame->row_names, container, rows_index, error));
    KD_CHECK(kd_array_to_names(&labels, &label_array, error));
    if (!labels)
        return report_layout(frame, group, error);
    frame->row_count = kd_shape_count_elements(frame->row_names.shape);
    frame->columns = KD_NEW(&container->arena, kd_frame_column, kd_ids_count(labels));
    KD_CHECK(KD_ALLOCATED(frame->columns && (frame->column_names = kd_ids_new()), error));
    memset(frame->columns, 0xff, kd_ids_count(labels) * sizeof *frame->columns);
    for (size_t i = 0; kd_container_find(container, "%s/block%zu_values", group, i) != KD_NONE; i++)
        KD_CHECK(locate_block(frame->columns, frame, labels, group, i, error));
    for (size_t i = 0; i < kd_ids_count(labels); i++) {
        kd_frame_column column = frame->columns[i];
        if (column.block == KD_NONE)
            return report_layout(frame, group, error);
        if (kd_array_is_text(&container->entries[column.block].array)) {
            KD_CHECK(use_text_column(frame, column, kd_ids_get(labels, i), error));
            continue;
        }
        KD_CHECK(
            KD_ALLOCATED(kd_ids_add(frame->column_names, kd_view_string(kd_ids_get(labels, i))) != KD_NONE, error));
        frame->columns[frame->column_count++] = column;
    }
    return KD_OK;
}

kd_status kd_frame_open(kd_frame *frame, kd_container *container, size_t index, kd_error *error) {
    *frame = (kd_frame){.container = container};
    if (is_bdpy_matrix(container, index))
        return open_bdpy(frame, index, error);
    return open_pandas(frame, get_name(container, index), error);
}

static bool uses_block(const kd_frame *frame, uint32_t block) {
    for (size_t column = 0; column < frame->column_count; column++)
        if (frame->columns[column].block == block)
            return true;
    return false;
}

kd_status kd_frame_read(kd_array *out, kd_arena *arena, const kd_frame *frame, kd_error *error) {
    kd_container *container = frame->container;
    size_t width = frame->column_count, item_size = sizeof(float);
    for (size_t column = 0; column < width; column++) {
        const kd_array *block = &container->entries[frame->columns[column].block].array;
        item_size = block->kind == KD_FLOAT && block->item_size <= sizeof(float) ? item_size : sizeof(double);
    }
    void *values = kd_arena_alloc(arena, kd_multiply_saturating(frame->row_count, width), item_size);
    KD_CHECK(KD_ALLOCATED(values, error));
    *out = (kd_array){KD_FLOAT, item_size, .shape = {2, {frame->row_count, width}}, .data = values};
    for (uint32_t index = 0; index < kd_ids_count(container->names); index++) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena block_arena = {};
        kd_array block;
        if (!uses_block(frame, index))
            continue;
        KD_CHECK(kd_container_read(&block, &block_arena, container, index, error));
        block.shape = container->entries[index].array.shape;
#pragma omp parallel for schedule(static) if (frame->row_count * width > 1 << 20)
        for (size_t row = 0; row < frame->row_count; row++)
            for (size_t column = 0; column < width; column++) {
                if (frame->columns[column].block != index)
                    continue;
                double value = kd_array_get_cell(&block, row, frame->columns[column].index);
                if (item_size == sizeof(float))
                    ((float *)values)[row * width + column] = (float)value;
                else
                    ((double *)values)[row * width + column] = value;
            }
    }
    return KD_OK;
}

kd_status kd_frame_gather(float *out, const kd_frame *frame, const kd_selection *selection, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_container *container = frame->container;
    uint32_t *columns = KD_NEW(&arena, uint32_t, selection->width);
    KD_CHECK(KD_ALLOCATED(columns, error));
    kd_selection in_block = {selection->rows, columns, selection->row_count, selection->width};
    for (uint32_t index = 0; index < kd_ids_count(container->names); index++) {
        bool is_needed = false;
        for (size_t i = 0; i < selection->width; i++) {
            kd_frame_column column = frame->columns[selection->columns ? selection->columns[i] : i];
            columns[i] = column.block == index ? column.index : KD_NONE;
            is_needed |= column.block == index;
        }
        if (is_needed && container->entries[index].array.data)
            kd_array_gather(out, &container->entries[index].array, &in_block);
        else if (is_needed)
            KD_CHECK(kd_hdf5_gather(out, container->hdf5, get_name(container, index), &in_block, error));
    }
    return KD_OK;
}
