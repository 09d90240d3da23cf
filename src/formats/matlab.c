#include "formats/matlab.h"

#include <matio.h>
#include <unistr.h>

const char *kd_matlab_name_element(kd_arena *arena, const char *name, kd_shape shape, size_t index) {
    if (kd_shape_count_long_axes(shape) < 2)
        return kd_arena_format(arena, "%s/%zu", name, index + 1);
    for (size_t axis = 0; name && axis < shape.rank; index /= shape.dimensions[axis++])
        name = kd_arena_format(arena, "%s%c%zu", name, axis ? ',' : '/', index % shape.dimensions[axis] + 1);
    return name;
}

kd_string_view *kd_matlab_decode_rows(kd_arena *arena, const kd_array *characters) {
    constexpr int MAX_CHARACTER_SIZE = 4;
    size_t row_count = characters->shape.dimensions[0], unit_count = kd_shape_count_elements(characters->shape);
    kd_string_view *rows = KD_NEW(arena, kd_string_view, row_count);
    uint8_t *cursor = kd_arena_alloc(arena, unit_count, MAX_CHARACTER_SIZE);
    if (!rows || !cursor)
        return nullptr;
    for (size_t row = 0; row < row_count; row++) {
        const uint8_t *start = cursor;
        for (size_t i = row; i < unit_count; i += row_count) {
            int size = u8_uctomb(cursor, (ucs4_t)kd_array_get_element(characters, i), MAX_CHARACTER_SIZE);
            cursor += size > 0 ? size : u8_uctomb(cursor, '?', 1);
        }
        rows[row] = (kd_string_view){(const char *)start, (size_t)(cursor - start)};
    }
    return rows;
}

/* Checks that the variables' length prefixes add up to the file size. matio would read a truncated version 5 file as
 * one with fewer variables. */
static bool is_complete(kd_string_view contents) {
    constexpr size_t HEADER_SIZE = 128;
    constexpr size_t TAG_SIZE = 8;
    size_t offset = HEADER_SIZE;
    while (offset + TAG_SIZE <= contents.length) {
        uint32_t length;
        memcpy(&length, contents.start + offset + 4, sizeof length);
        bool is_little_endian = contents.start[HEADER_SIZE - 1] == 'M';
        offset += TAG_SIZE + (is_little_endian ? length : __builtin_bswap32(length));
    }
    return offset == contents.length;
}

static bool has_shape(const matvar_t *variable) {
    return variable && variable->dims && variable->rank >= 2 && variable->rank <= KD_MAX_RANK;
}

static kd_shape get_shape(const matvar_t *variable) {
    kd_shape shape = {.rank = (size_t)variable->rank};
    memcpy(shape.dimensions, variable->dims, shape.rank * sizeof *shape.dimensions);
    return shape;
}

/* Returns false unless `variable` is a real numeric array. */
static bool describe_numbers(kd_array *out, const matvar_t *variable) {
    if (!has_shape(variable) || variable->class_type < MAT_C_DOUBLE || variable->class_type > MAT_C_UINT64 ||
        variable->isComplex)
        return false;
    kd_kind integer_kind = (variable->class_type - MAT_C_INT8) % 2 ? KD_UNSIGNED : KD_SIGNED;
    *out = (kd_array){.kind = variable->class_type <= MAT_C_SINGLE ? KD_FLOAT : integer_kind,
                      .item_size = Mat_SizeOfClass(variable->class_type),
                      .is_column_major = true,
                      .shape = get_shape(variable)};
    return true;
}

/* Moves the data of `variable` to `arena`. Returns false unless it is complete. */
static bool take_numbers(kd_array *out, kd_arena *arena, matvar_t *variable) {
    if (!describe_numbers(out, variable) || !variable->data ||
        variable->nbytes != kd_multiply_saturating(kd_shape_count_elements(out->shape), out->item_size))
        return false;
    out->data = kd_arena_adopt(arena, variable->data);
    variable->data = nullptr;
    return true;
}

static bool is_character_matrix(const matvar_t *variable) {
    return has_shape(variable) && variable->rank == 2 && variable->class_type == MAT_C_CHAR;
}

/* Returns the rows of a character matrix, or NULL if it is incomplete or when out of memory. */
static kd_string_view *read_rows(kd_arena *arena, const matvar_t *variable) {
    kd_array characters = {KD_UNSIGNED, (size_t)variable->data_size, .shape = get_shape(variable),
                           .data = variable->data};
    size_t character_count = kd_shape_count_elements(characters.shape);
    if (character_count == 0)
        return KD_NEW(arena, kd_string_view, 1);
    if (!variable->data || (characters.item_size != 1 && characters.item_size != 2) ||
        character_count > variable->nbytes / characters.item_size)
        return nullptr;
    if (variable->data_type == MAT_T_UTF8) {
        uint32_t *code_points = KD_NEW(arena, uint32_t, character_count);
        const uint8_t *bytes = variable->data;
        for (size_t i = 0, offset = 0; code_points && i < character_count && offset < variable->nbytes; i++)
            offset += (size_t)u8_mbtouc(&code_points[i], bytes + offset, variable->nbytes - offset);
        characters.item_size = sizeof *code_points;
        characters.data = (const char *)code_points;
    }
    return characters.data ? kd_matlab_decode_rows(arena, &characters) : nullptr;
}

/* Returns the number of variables directly inside a cell or struct array, which variable->data points to. */
static size_t count_children(const matvar_t *variable) {
    bool is_nested = has_shape(variable) && variable->data &&
                     (variable->class_type == MAT_C_CELL || variable->class_type == MAT_C_STRUCT);
    return is_nested ? variable->nbytes / sizeof(matvar_t *) : 0;
}

static matvar_t *get_child(const matvar_t *variable, size_t index) {
    return ((matvar_t *const *)variable->data)[index];
}

/* Sets *out to the strings of a character matrix or a cell array, or to NULL if `variable` is anything else.
 * Returns their number. */
static size_t read_strings(kd_string_view **out, kd_arena *arena, const matvar_t *variable) {
    *out = nullptr;
    if (is_character_matrix(variable)) {
        *out = read_rows(arena, variable);
        return variable->dims[1] ? variable->dims[0] : 0;
    }
    size_t cell_count = has_shape(variable) && variable->class_type == MAT_C_CELL ? count_children(variable) : 0;
    kd_string_view *strings = cell_count ? KD_NEW(arena, kd_string_view, cell_count) : nullptr;
    for (size_t i = 0; strings && i < cell_count; i++) {
        const matvar_t *cell = get_child(variable, i);
        const kd_string_view *rows = is_character_matrix(cell) && cell->dims[0] <= 1 ? read_rows(arena, cell) : nullptr;
        if (!rows)
            return 0;
        strings[i] = *rows;
    }
    *out = strings;
    return cell_count;
}

/* Charges the budget for the data of `variable`, before matio allocates it. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by KD_MAX_NESTING_DEPTH
static kd_status charge_variable(kd_container *container, const matvar_t *variable, int depth, kd_error *error) {
    if (has_shape(variable) && variable->class_type != MAT_C_SPARSE)
        KD_CHECK(kd_container_charge(container, kd_shape_count_elements(get_shape(variable)), error));
    for (size_t i = 0; depth < KD_MAX_NESTING_DEPTH && i < count_children(variable); i++)
        KD_CHECK(charge_variable(container, get_child(variable, i), depth + 1, error));
    return KD_OK;
}

static const char *name_child(kd_arena *arena, const char *name, matvar_t *variable, size_t index) {
    kd_shape shape = get_shape(variable);
    if (variable->class_type == MAT_C_CELL)
        return kd_matlab_name_element(arena, name, shape, index);
    size_t field_count = Mat_VarGetNumberOfFields(variable);
    char *const *fields = Mat_VarGetStructFieldnames(variable);
    const char *field = fields && field_count ? fields[index % field_count] : nullptr;
    if (field && kd_shape_count_elements(shape) > 1)
        name = kd_matlab_name_element(arena, name, shape, index / field_count);
    return name ? kd_arena_format(arena, "%s/%s", name, field ? field : "") : nullptr;
}

/* Adds a variable whose data has been read. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by KD_MAX_NESTING_DEPTH
static kd_status add_variable(kd_container *container, matvar_t *variable, const char *name, int depth,
                              kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_entry entry = {};
    kd_string_view *strings;
    size_t string_count = read_strings(&strings, &arena, variable);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    if (strings) {
        KD_CHECK(kd_container_pack_strings(&entry.array, container, strings, (kd_shape){1, {string_count}}, error));
    } else if (count_children(variable) > 0 && depth < KD_MAX_NESTING_DEPTH) {
        for (size_t i = 0; i < count_children(variable); i++) {
            const char *child_name = name_child(&arena, name, variable, i);
            KD_CHECK(KD_ALLOCATED(child_name, error));
            KD_CHECK(add_variable(container, get_child(variable, i), child_name, depth + 1, error));
        }
        return KD_OK;
    } else if (!take_numbers(&entry.array, &container->arena, variable)) {
        entry = (kd_entry){.kind = KD_UNREADABLE_ENTRY};
    }
    KD_CHECK(KD_ARENA_STATUS(&container->arena, error));
    return kd_container_add(container, name, entry, error);
}

/* A search by name scans the file, so only matrices, which are large and few, are left to be read on demand. */
static kd_status list_variable(kd_container *container, matvar_t *variable, kd_error *error) {
    kd_entry entry = {};
    KD_CHECK(charge_variable(container, variable, 0, error));
    bool is_numeric = describe_numbers(&entry.array, variable);
    if (is_numeric && kd_shape_count_long_axes(entry.array.shape) >= 2)
        return kd_container_add(container, variable->name, entry, error);
    bool is_supported = is_numeric || is_character_matrix(variable) || count_children(variable) > 0;
    if (!is_supported || Mat_VarReadDataAll(container->file, variable) != 0)
        return kd_container_add(container, variable->name, (kd_entry){.kind = KD_UNREADABLE_ENTRY}, error);
    return add_variable(container, variable, variable->name, 0, error);
}

static kd_status read_entry(kd_array *out, kd_arena *arena, kd_container *container, size_t index, kd_error *error) {
    const char *name = kd_ids_get(container->names, index);
    if (container->entries[index].kind == KD_UNREADABLE_ENTRY)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: variable \"%.200s\" " KD_UNSUPPORTED_VARIABLE, container->path,
                       name);
    matvar_t *variable = Mat_VarRead(container->file, name);
    bool is_valid = take_numbers(out, arena, variable);
    Mat_VarFree(variable);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    return is_valid ? KD_OK
                    : KD_FAIL(error, KD_ERROR_INPUT, "%s: variable \"%.200s\" is corrupt", container->path, name);
}

static void close_file(void *file) {
    if (file)
        Mat_Close(file);
}

kd_status kd_matlab_list(kd_container *container, kd_string_view contents, kd_error *error) {
    container->file = is_complete(contents) ? Mat_Open(container->path, MAT_ACC_RDONLY) : nullptr;
    container->read = read_entry;
    container->close = close_file;
    for (matvar_t *variable; container->file && (variable = Mat_VarReadNextInfo(container->file));) {
        kd_status status = variable->name && *variable->name ? list_variable(container, variable, error) : KD_OK;
        Mat_VarFree(variable);
        KD_CHECK(status);
    }
    return kd_ids_count(container->names)
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_INPUT, "%s: the MATLAB file is empty, truncated or corrupt", container->path);
}
