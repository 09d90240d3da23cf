/* Reading the ROIs, noise ceilings and coordinates in the table of voxels. */
#include "data/fmri_ceilings.h"
#include "data/fmri_tables.h"

#include <strings.h>

enum { ID_COLUMN, ROI_COLUMN, CEILING_COLUMN, HEMISPHERE_COLUMN, X_COLUMN, Y_COLUMN, Z_COLUMN, COLUMN_COUNT };

#define INDEX_NAMES "row;voxel_id|voxel"
#define ID_NAMES INDEX_NAMES ";voxel_index;voxel_idx;vertex_id;vertex_index;vertex;index;id"

typedef struct voxel_table {
    const kd_coded_table *cells;
    const uint32_t *voxels; /* of each row; KD_NONE if the row is excluded */
} voxel_table;

/* Selects the rows whose level of a column has its level_values set and, unless it is KD_NONE, one level of the
 * hemisphere's column. */
typedef struct row_filter {
    const kd_coded_column *column;
    uint32_t hemisphere;
} row_filter;

static bool is_row_selected(const voxel_table *table, row_filter filter, size_t row) {
    return filter.column->level_values[filter.column->codes[row]] && table->voxels[row] != KD_NONE &&
           (filter.hemisphere == KD_NONE || table->cells->columns[HEMISPHERE_COLUMN].codes[row] == filter.hemisphere);
}

static kd_status add_filtered_roi(kd_fmri_data *data, const voxel_table *table, const char *region, row_filter filter,
                                  kd_error *error) {
    const kd_coded_table *cells = table->cells;
    size_t voxel_count = 0;
    for (size_t row = 0; row < cells->row_count; row++)
        voxel_count += is_row_selected(table, filter, row);
    if (voxel_count == 0)
        return KD_OK;
    char name[KD_ROI_NAME_SIZE];
    if (filter.hemisphere == KD_NONE)
        snprintf(name, sizeof name, "%s", region);
    else
        snprintf(name, sizeof name, "%.1sh_%s", kd_ids_get(cells->columns[HEMISPHERE_COLUMN].levels, filter.hemisphere),
                 region);
    kd_voxel_list *list;
    KD_CHECK(kd_fmri_add_roi(&list, data, name, voxel_count, error));
    for (size_t row = 0; row < cells->row_count; row++)
        if (is_row_selected(table, filter, row))
            list->voxels[list->voxel_count++] = table->voxels[row];
    return KD_OK;
}

/* Sets the level_values of a column of flags, and returns false for any other column. As in a mask, -1 is false. */
static bool parse_flags(const kd_coded_column *column) {
    if (kd_match_column_name(kd_view_string(column->name),
                             "|unnamed0|subject_id|participant_id|participant|subject|session"))
        return false;
    for (uint32_t level = 0; level < kd_ids_count(column->levels); level++) {
        const char *cell = kd_ids_get(column->levels, level);
        double value;
        bool is_background = kd_cell_is_missing(cell) || (kd_parse_number(&value, cell) && value == -1);
        int flag = is_background ? 0 : kd_parse_flag(cell);
        if (flag < 0)
            return false;
        column->level_values[level] = (uint32_t)flag;
    }
    return true;
}

static bool are_left_and_right(const kd_ids *hemispheres) {
    if (!hemispheres || kd_ids_count(hemispheres) != 2)
        return false;
    const char initials[] = {*kd_ids_get(hemispheres, 0), *kd_ids_get(hemispheres, 1), '\0'};
    return strcasecmp(initials, "lr") == 0 || strcasecmp(initials, "rl") == 0;
}

static kd_status read_table_rois(kd_fmri_data *data, const voxel_table *table, kd_error *error) {
    const kd_coded_column *columns = table->cells->columns, *rois = &columns[ROI_COLUMN];
    size_t name_count = rois->levels ? kd_ids_count(rois->levels) : 0;
    bool has_hemispheres = are_left_and_right(columns[HEMISPHERE_COLUMN].levels);
    const uint32_t *order = kd_ids_argsort(&data->arena, rois->levels, name_count);
    KD_CHECK(KD_ALLOCATED(order, error));
    for (size_t i = 0; i < name_count; i++) {
        const char *name = kd_ids_get(rois->levels, order[i]);
        rois->level_values[order[i]] = !kd_cell_is_missing(name);
        for (uint32_t hemisphere = 0; hemisphere <= has_hemispheres; hemisphere++)
            KD_CHECK(
                add_filtered_roi(data, table, name, (row_filter){rois, has_hemispheres ? hemisphere : KD_NONE}, error));
        rois->level_values[order[i]] = 0;
    }
    for (const kd_coded_column *column = columns + COLUMN_COUNT; column < columns + table->cells->column_count;
         column++)
        if (parse_flags(column))
            KD_CHECK(add_filtered_roi(data, table, column->name, (row_filter){column, KD_NONE}, error));
    return KD_OK;
}

/* A missing ceiling is read as 0. */
static kd_status read_ceilings(kd_fmri_data *data, const voxel_table *table, kd_error *error) {
    const kd_coded_column *column = &table->cells->columns[CEILING_COLUMN];
    KD_CHECK(KD_ALLOCATED(data->ceilings = KD_NEW(&data->arena, double, data->stored_voxel_count), error));
    for (size_t row = 0; row < table->cells->row_count; row++)
        if (table->voxels[row] != KD_NONE && !kd_cell_is_missing(kd_get_cell(column, row)))
            KD_CHECK(kd_coded_table_get_number(&data->ceilings[table->voxels[row]], table->cells, CEILING_COLUMN, row,
                                               error));
    return kd_convert_ceilings(data, column->name, error);
}

static kd_status read_coordinates(kd_fmri_data *data, const voxel_table *table, kd_error *error) {
    const kd_coded_table *cells = table->cells;
    KD_CHECK(KD_ALLOCATED(data->grid_indices = KD_NEW(&data->arena, uint32_t, data->stored_voxel_count), error));
    for (size_t row = 0; row < cells->row_count; row++) {
        if (table->voxels[row] == KD_NONE)
            continue;
        double coordinates[3];
        for (size_t axis = 0; axis < 3; axis++)
            KD_CHECK(kd_coded_table_get_number(&coordinates[axis], cells, X_COLUMN + axis, row, error));
        size_t grid_index = kd_nifti_get_voxel_index(data->grid, coordinates);
        if (grid_index == SIZE_MAX)
            return KD_TABLE_FAIL(cells, row, error, "the voxel lies outside the grid of %s", data->space.path);
        data->grid_indices[table->voxels[row]] = (uint32_t)grid_index;
    }
    return KD_OK;
}

kd_status kd_fmri_load_voxel_table(kd_axis_table *table, const kd_fmri_data *data, kd_error *error) {
    static const kd_column_request requests[COLUMN_COUNT] = {
        {ID_NAMES, true, "Name the one with the indices of the responses \"row\"."},
        {"roi|region|area", true, nullptr},
        {"nc_singletrial;noise_ceiling|ceiling|nc|ceiling_fraction|ceiling_percent", true, nullptr},
        {"hemisphere|hemi", true, nullptr},
        {"voxel_x;i", true, nullptr},
        {"voxel_y;j", true, nullptr},
        {"voxel_z;k", true, nullptr}};
    *table = (kd_axis_table){.noun = "voxel", .id_names = ID_NAMES, .index_names = INDEX_NAMES};
    KD_CHECK(kd_coded_table_load(&table->cells, data->sources->voxels, requests, COLUMN_COUNT, true, error));
    return kd_coded_table_check_spellings(&table->cells, ROI_COLUMN, error);
}

kd_status kd_fmri_assign_voxels(kd_fmri_data *data, const kd_axis_table *table, kd_response_axis axis,
                                kd_result *result, kd_error *error) {
    const kd_coded_table *cells = &table->cells;
    uint32_t *voxels = KD_NEW(&data->arena, uint32_t, cells->row_count);
    KD_CHECK(KD_ALLOCATED(voxels, error));
    KD_CHECK(kd_align_rows(voxels, table, axis, data->sources->responses.name, result, error));
    memset(data->kept_indices, 0xff, axis.length * sizeof *data->kept_indices);
    size_t excluded_count = kd_max(axis.length, cells->row_count);
    for (size_t row = 0; row < cells->row_count; row++) {
        if (kd_is_row_marked(cells, row)) {
            voxels[row] = KD_NONE;
            continue;
        }
        data->kept_indices[voxels[row]] = 0;
        excluded_count--;
    }
    kd_result_count_exclusion(result, "excluded_voxels", excluded_count,
                              "voxels that the table lacks, or excludes by a column such as \"include\"");
    const voxel_table rows = {cells, voxels};
    const kd_coded_column *columns = cells->columns;
    KD_CHECK(read_table_rois(data, &rows, error));
    if (columns[CEILING_COLUMN].levels)
        KD_CHECK(read_ceilings(data, &rows, error));
    bool has_coordinates = columns[X_COLUMN].levels && columns[Y_COLUMN].levels && columns[Z_COLUMN].levels;
    return data->grid && has_coordinates ? read_coordinates(data, &rows, error) : KD_OK;
}
